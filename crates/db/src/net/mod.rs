//! What the engines that are reached over a socket share.

pub(crate) mod pool;

use std::io;

use bytes::{Buf, BytesMut};
use mcp_ferrule_dburl::{Address, Stream, tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rows::{Cell, Sink};

/// After the cap, this much is read and dropped to keep the connection. Past it, the query is stopped instead.
pub(crate) const DRAIN_BYTES: usize = 256 << 10;

/// A connection to a server, from which messages are read in parts, so that none need be held whole.
pub(crate) struct Socket {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
    /// The server's certificate, once TLS is on.
    pub certificate: Option<Vec<u8>>,
}

impl Socket {
    pub async fn connect(address: &Address) -> io::Result<Self> {
        let stream = address.connect().await?;
        Ok(Socket { stream, buffer: BytesMut::new(), certificate: None })
    }

    pub async fn start_tls(self, address: &Address) -> io::Result<Self> {
        // Anything that came early would be taken for the server's encrypted word.
        if !self.buffer.is_empty() {
            return Err(io::Error::other("unencrypted data came before TLS began"));
        }
        let stream = tls::connect(address, self.stream).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|it| it.to_vec());
        Ok(Socket { stream: Box::new(stream), buffer: self.buffer, certificate })
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Reads at least one more byte.
    async fn fill(&mut self) -> io::Result<()> {
        self.buffer.reserve(32 << 10);
        match self.stream.read_buf(&mut self.buffer).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed it")),
            _ => Ok(()),
        }
    }

    /// The next `count` bytes, if they have arrived.
    pub fn buffered(&self, count: usize) -> Option<&[u8]> {
        self.buffer.get(..count)
    }

    /// Passes over bytes that are [`Socket::buffered`].
    pub fn skip(&mut self, count: usize) {
        self.buffer.advance(count);
    }

    /// The next `N` bytes, which stay unread.
    pub async fn peek<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        loop {
            match self.buffer.first_chunk() {
                Some(bytes) => return Ok(*bytes),
                None => self.fill().await?,
            }
        }
    }

    pub async fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.peek().await.inspect(|_| self.buffer.advance(N))
    }

    /// Reads `count` bytes, and appends the first `keep` of them to `out`.
    pub async fn read(&mut self, mut count: usize, mut keep: usize, out: &mut Vec<u8>) -> io::Result<()> {
        loop {
            let here = count.min(self.buffer.len());
            out.extend_from_slice(&self.buffer[..here.min(keep)]);
            self.buffer.advance(here);
            (count, keep) = (count - here, keep.saturating_sub(here));
            if count == 0 {
                return Ok(());
            }
            self.fill().await?;
        }
    }
}

/// The starts of the values of one row.
#[derive(Default)]
pub(crate) struct Row {
    pub bytes: Vec<u8>,
    /// For each value that is not NULL: where it ends in `bytes`, its full length, and whether it is binary.
    values: Vec<Option<(usize, usize, bool)>>,
}

impl Row {
    /// Ends a value, whose start has been appended to `bytes`. NULL has no length.
    pub fn end_value(&mut self, length: Option<usize>, is_binary: bool) {
        self.values.push(length.map(|length| (self.bytes.len(), length, is_binary)));
    }

    /// Gives the row to `sink`, and empties it.
    pub fn hand_to(&mut self, sink: &mut dyn Sink) -> bool {
        let mut start = 0;
        let is_wanted = sink.row(&mut self.values.iter().map(|value| {
            let Some((end, length, is_binary)) = *value else { return Cell::Null };
            let bytes = &self.bytes[std::mem::replace(&mut start, end)..end];
            if is_binary { Cell::Binary(bytes, length - bytes.len()) } else { Cell::Text(bytes, length - bytes.len()) }
        }));
        self.bytes.clear();
        self.values.clear();
        is_wanted
    }
}
