//! The bounds on what one peer can make us hold.

use std::time::Duration;

/// Limits for one connection or session. Nesting is limited too, by [`MAX_DEPTH`](crate::MAX_DEPTH).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The largest message that is read. Default: 64 MiB.
    pub message_bytes: usize,
    /// Calls in flight. Default: 1,024.
    pub calls: usize,
    /// Output that the peer has not read. Past this, input waits and notifications are refused. Default: 16 MiB.
    pub queued_bytes: usize,
    /// How many times one call may come back with questions. Default: 32.
    pub rounds: usize,
    /// How long a question waits for its answer. Default: 10 minutes.
    pub answer_time: Duration,
    /// How long open calls may go on after end of input or shutdown. Default: 30 seconds.
    pub drain_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            message_bytes: 64 << 20,
            calls: 1024,
            queued_bytes: 16 << 20,
            rounds: 32,
            answer_time: Duration::from_secs(600),
            drain_time: Duration::from_secs(30),
        }
    }
}
