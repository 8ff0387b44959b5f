//! How a command fails.

use std::process::ExitCode;

use mcp_ferrule::{Error, ErrorKind};

use crate::{logging, platform::terminated};

pub const HELP: &str = "\
Exit codes: 0 success, 1 the tool failed, 2 wrong usage, 3 the server refused the request,
4 a source cannot be opened or reached, 5 timeout, 6 not authorized, 130 interrupted.";

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    ToolFailed = 1,
    Usage = 2,
    Refused = 3,
    Unavailable = 4,
    Timeout = 5,
    Unauthorized = 6,
    Interrupted = 130,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Exit {
    pub fn because(self, message: impl ToString) -> Failure {
        Failure { exit: self, message: message.to_string() }
    }
}

impl Failure {
    pub fn report(self) -> ExitCode {
        if !self.message.is_empty() {
            logging::write(&format!("ferrule: {}\n", self.message));
            logging::flush();
        }
        ExitCode::from(self.exit as u8)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error.kind() {
            ErrorKind::Tool => Exit::ToolFailed,
            ErrorKind::Connection => Exit::Unavailable,
            ErrorKind::Timeout => Exit::Timeout,
            ErrorKind::Unauthorized => Exit::Unauthorized,
            _ => Exit::Refused,
        };
        exit.because(error)
    }
}

/// Waits for Ctrl-C, or the system's request to stop.
pub async fn interrupted() {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        () = terminated() => {}
    }
}

/// A failure that the command line or the settings have caused.
pub fn usage(why: impl ToString) -> Failure {
    Exit::Usage.because(why)
}
