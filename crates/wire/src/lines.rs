//! Cuts a byte stream into lines of bounded size.

use bytes::Bytes;

use crate::{
    Error, Id, Malformed,
    message::{id_in_head, id_in_tail},
};

const INITIAL_SIZE: usize = 64 << 10;
/// A buffer that grew past this is given back once it is empty.
const KEPT_SIZE: usize = 4 << 20;
/// How much of each end of an oversized line is searched for its id.
const EDGE: usize = 512;

/// One line of input. Blank lines are skipped.
#[derive(Debug)]
pub enum Line {
    /// The text, without its line ending.
    Text(Bytes),
    /// A line over the limit. Its text is gone.
    TooLong(Malformed),
}

/// Read into [`space`](Self::space), report the count to [`filled`](Self::filled), then take lines with
/// [`next_line`](Self::next_line) until there are none.
pub struct LineBuffer {
    bytes: Vec<u8>,
    /// Unread input is `start..end`, and `start..searched` has no newline.
    start: usize,
    searched: usize,
    end: usize,
    limit: usize,
    discarding: Option<Discarding>,
}

struct Discarding {
    bytes: usize,
    is_request: bool,
    reported: bool,
}

impl LineBuffer {
    /// A buffer for lines of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        LineBuffer { bytes: vec![0; INITIAL_SIZE], start: 0, searched: 0, end: 0, limit, discarding: None }
    }

    /// Where the next read goes. It is never empty.
    pub fn space(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.searched, self.end, self.start) = (self.searched - self.start, self.end - self.start, 0);
        }
        if self.end == self.bytes.len() {
            self.bytes.resize(self.end + self.end.min(KEPT_SIZE), 0);
        } else if self.end == 0 && self.bytes.len() > KEPT_SIZE {
            self.bytes = vec![0; INITIAL_SIZE];
        }
        &mut self.bytes[self.end..]
    }

    /// Records that `count` bytes were read. Zero means end of input, which also ends the last line.
    pub fn filled(&mut self, count: usize) {
        if count == 0 {
            self.space()[0] = b'\n';
        }
        self.end += count.max(1);
    }

    /// The next complete line.
    pub fn next_line(&mut self) -> Option<Line> {
        loop {
            let newline = memchr::memchr(b'\n', &self.bytes[self.searched..self.end]).map(|at| self.searched + at);
            let line = self.start..newline.unwrap_or(self.end);
            self.searched = newline.map_or(self.end, |at| at + 1);
            if self.discarding.is_some() || line.len() > self.limit {
                let refusal = self.discard(line, newline.is_some());
                if refusal.is_some() || newline.is_none() {
                    return refusal.map(Line::TooLong);
                }
                continue;
            }
            self.start = newline? + 1;
            let text = self.bytes[line].trim_ascii_end();
            if !text.is_empty() {
                return Some(Line::Text(Bytes::copy_from_slice(text)));
            }
        }
    }

    /// Whether a line has gone on for so long that it is unlikely ever to end.
    pub fn has_endless_line(&self) -> bool {
        self.discarding.as_ref().is_some_and(|state| state.bytes / 8 > self.limit)
    }

    /// Drops part of an oversized line. It is refused once, and as soon as its id is known, so that the
    /// call it belongs to fails instead of waiting.
    fn discard(&mut self, part: std::ops::Range<usize>, is_last: bool) -> Option<Malformed> {
        let text = &self.bytes[part.clone()];
        let mut id: Option<Id> = None;
        let mut state = self.discarding.take().unwrap_or_else(|| {
            let (head_id, is_request) = id_in_head(&text[..text.len().min(EDGE)]);
            id = head_id;
            Discarding { bytes: 0, is_request, reported: false }
        });
        let tail = text.len().saturating_sub(EDGE);
        state.bytes += tail;
        if is_last && id.is_none() {
            id = id_in_tail(&text[tail..]);
        }
        let is_due = !state.reported && (id.is_some() || is_last || state.bytes / 4 > self.limit);
        state.reported |= is_due;
        let wants_reply = state.is_request || id.is_none();
        self.start = if is_last { part.end + 1 } else { part.start + tail };
        self.discarding = (!is_last).then_some(state);
        is_due.then(|| Malformed { id, error: Error::too_large(self.limit), wants_reply })
    }
}
