//! Keeps what a client has read from private sources from going elsewhere without consent.

mod readers;

pub(crate) use self::readers::Readers;
use super::{Call, Stop};

/// Finds the private data that the call could carry out. `consent` asks about it.
pub(crate) async fn check(call: &mut Call<'_>) -> Result<(), Stop> {
    let readers = &call.guard.readers;
    let reader = readers.reader(call.cx);
    readers.greet(&reader, call.cx);
    let Some(destination) = call.target.source().filter(|_| call.can_carry_data_out()) else { return Ok(()) };
    let identity = &destination.identity().exact;
    let mut read = readers.read_by(&reader, identity).await?;
    read.retain(|(source, _)| source.identity != *identity);
    for (source, is_agreed) in &mut read {
        *is_agreed |= call.view.policy.allows_flow(&source.name, destination);
    }
    call.carries = read;
    Ok(())
}
