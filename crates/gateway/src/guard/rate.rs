//! Rate limits, for each caller. The store counts, so that they hold across replicas.

use mcp_ferrule::{Caller, Error};
use mcp_ferrule_store::Store;

use super::access::Grant;
use crate::{Source, config::Config};

/// Counts a call, which may be to `source`. The inner error says how long to wait.
pub(crate) async fn admit(
    store: &Store,
    config: &Config,
    caller: &Caller,
    source: Option<&Source>,
) -> Result<Result<(), Error>, Error> {
    let general = config.policy.grant.as_ref().and_then(Grant::calls_per_minute).or(config.rules.calls_per_minute);
    let of_source = source.and_then(|source| Some((source.backend.identity.as_str(), source.traits.calls_per_minute?)));
    for (scope, limit) in general.map(|limit| ("", limit)).into_iter().chain(of_source) {
        if let Some(wait) = Box::pin(store.count_call(&format!("{limit} {scope} {}", caller.key()), limit)).await? {
            let seconds = wait.as_secs() + 1;
            let why =
                format!("Not run: the rate limit of {limit} calls a minute is reached. Try again in {seconds} s.");
            return Ok(Err(Error::rate_limited(why, wait)));
        }
    }
    Ok(Ok(()))
}
