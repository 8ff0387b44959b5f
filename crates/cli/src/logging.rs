//! The log, on stderr. It repeats what servers say, so it is kept free of our secrets and of control characters.

use std::io::Write;

use mcp_ferrule_gateway::Audit;
use parking_lot::RwLock;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::terminal::harmless;

static RECORDS: RwLock<Vec<Audit>> = RwLock::new(Vec::new());

/// From now on, what `audit` keeps out of the record stays out of the log too.
pub fn redact_like(audit: &Audit) {
    RECORDS.write().push(audit.clone());
}

pub fn safe(text: &str) -> String {
    harmless(&RECORDS.read().iter().fold(text.to_owned(), |text, audit| audit.without_secrets(&text)))
}

/// Each write is one whole event.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(safe(&String::from_utf8_lossy(event)).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// `FERRULE_LOG` takes a level, or a list such as `warn,mcp_ferrule=debug`.
pub fn start(default: &str) {
    let wanted = std::env::var("FERRULE_LOG").ok().and_then(|text| text.parse::<Targets>().ok());
    let filter = wanted.unwrap_or_else(|| default.parse().expect("the default is valid"));
    let format = tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false).without_time();
    tracing_subscriber::registry().with(format).with(filter).init();
}
