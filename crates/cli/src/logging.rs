//! The log, on stderr. It repeats what servers say, so it is kept free of our secrets and of control characters.

use std::{
    io::Write,
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc::{Sender, channel},
    },
    time::{Duration, Instant},
};

use mcp_ferrule_gateway::Audit;
use parking_lot::RwLock;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::terminal::harmless;

/// While so much waits for whoever reads stderr, further lines are dropped.
const MAX_WAITING_BYTES: usize = 1 << 20;
const FLUSH_TIME: Duration = Duration::from_millis(300);

static RECORDS: RwLock<Vec<Audit>> = RwLock::new(Vec::new());
static WAITING_BYTES: AtomicUsize = AtomicUsize::new(0);
static DROPPED_LINES: AtomicUsize = AtomicUsize::new(0);

/// A thread of its own writes, since some clients never read our stderr, and no call may wait for that.
static WRITER: LazyLock<Sender<String>> = LazyLock::new(|| {
    let (sender, lines) = channel::<String>();
    std::thread::spawn(move || {
        for line in lines {
            let _ = std::io::stderr().write_all(line.as_bytes());
            if let dropped @ 1.. = DROPPED_LINES.swap(0, SeqCst) {
                let _ = writeln!(
                    std::io::stderr(),
                    " WARN {dropped} lines of the log were dropped, as stderr was not read"
                );
            }
            WAITING_BYTES.fetch_sub(line.len(), SeqCst);
        }
    });
    sender
});

/// From now on, what `audit` keeps out of the record stays out of the log too.
pub fn redact_like(audit: &Audit) {
    RECORDS.write().push(audit.clone());
}

pub fn safe(text: &str) -> String {
    harmless(&RECORDS.read().iter().fold(text.to_owned(), |text, audit| audit.secrets().text(&text)))
}

/// Queues whole lines for stderr.
pub fn write(text: &str) {
    if WAITING_BYTES.load(SeqCst) >= MAX_WAITING_BYTES {
        DROPPED_LINES.fetch_add(1, SeqCst);
        return;
    }
    let text = safe(text);
    WAITING_BYTES.fetch_add(text.len(), SeqCst);
    let _ = WRITER.send(text);
}

/// Waits until all is written, unless stderr stops taking it.
pub fn flush() {
    let (mut waiting, mut since) = (WAITING_BYTES.load(SeqCst), Instant::now());
    while waiting > 0 && since.elapsed() < FLUSH_TIME {
        std::thread::sleep(Duration::from_micros(200));
        if std::mem::replace(&mut waiting, WAITING_BYTES.load(SeqCst)) != waiting {
            since = Instant::now();
        }
    }
}

/// Each write is one whole event.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        write(&String::from_utf8_lossy(event));
        Ok(event.len())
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
