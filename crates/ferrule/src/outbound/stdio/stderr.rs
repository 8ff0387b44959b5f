//! A child's stderr: drained so that it never blocks, logged, and its end kept for error messages.

use std::collections::VecDeque;

use mcp_ferrule_secrets::Secrets;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
};

const LINES_KEPT: usize = 20;
const LINE_BYTES: u64 = 16 << 10;

/// The last lines that a child wrote to stderr.
#[derive(Default)]
pub(in crate::outbound) struct StderrTail(Mutex<VecDeque<String>>);

impl StderrTail {
    pub(super) async fn follow(&self, stderr: ChildStderr, name: &str, secrets: &Secrets) {
        let (mut stderr, mut bytes) = (BufReader::new(stderr), Vec::new());
        while (&mut stderr).take(LINE_BYTES).read_until(b'\n', &mut bytes).await.is_ok_and(|count| count > 0) {
            let line = secrets.text(&String::from_utf8_lossy(&bytes));
            let line: String = line.trim_end().chars().filter(|c| *c == '\t' || !c.is_control()).take(500).collect();
            bytes.clear();
            if !line.is_empty() {
                tracing::info!(target: "mcp_ferrule::child", "{name}: {line}");
                let mut lines = self.0.lock();
                lines.truncate(LINES_KEPT - 1);
                lines.push_front(line);
            }
        }
    }

    /// The lines, to append to a message; nothing if there are none.
    pub fn quote(&self) -> String {
        let lines: String = self.0.lock().iter().rev().map(|line| format!("\n  {line}")).collect();
        if lines.is_empty() { lines } else { format!(" Its stderr ends with:{lines}") }
    }
}
