//! The Model Context Protocol as data: messages, revisions, raw JSON and framing. No I/O happens here.
//!
//! Programs use this crate through `mcp-ferrule`, which re-exports it.

mod boundary;
mod error;
mod json;
mod lines;
mod message;
mod method;
pub mod model;
mod revision;
mod shown;
mod uri_template;

pub use boundary::Boundary;
pub use error::{Error, ErrorKind, code};
pub use json::{Json, MAX_DEPTH, Object};
pub use lines::{Line, LineBuffer};
pub use message::{Frame, Id, Malformed, Message, Request, meta, write_response};
pub use method::Method;
pub use revision::Revision;
pub use shown::{MAX_NAME_LENGTH, excerpt, is_invisible, is_name_character, portable_name, visible};
pub use uri_template::UriTemplate;
