//! Database URLs as people paste them, and the socket and TLS that they ask for.
//!
//! The database tools and the store both connect through this, so that a URL means the same to each.

mod address;
pub mod tls;

use std::io;

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

pub use crate::address::{Address, Protocol, split_name, without_driver};

/// A connection to a server, of any kind.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

impl Address {
    /// Opens the socket. TLS starts later, as each protocol asks for it in its own way.
    pub async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        match &self.socket {
            #[cfg(unix)]
            Some(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Some(_) => Err(io::Error::other("this system has no Unix sockets")),
            None => {
                let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
        }
    }
}
