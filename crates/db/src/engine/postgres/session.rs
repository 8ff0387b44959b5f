//! An unguarded connection for a program's own statements, with the same URLs, TLS and sign-in as the tools.

use std::{fmt, io};

use bytes::{Buf, BytesMut};
use postgres_protocol::{IsNull, message::frontend};
use rusqlite::types::Value;

use super::wire::{ServerError, Wire, columns, malformed};
use crate::{Dialect, address::Address};

/// So much always fits in the sockets' buffers. With more, we could wait to write while the server does too.
const PIPELINE_BYTES: usize = 32 << 10;
const BYTEA: u32 = 17;
const BIGINT: u32 = 20;
const INTEGER: u32 = 23;
const TEXT: u32 = 25;

/// Where a PostgreSQL database is. It shows without its password.
pub struct PostgresServer(Address);

impl PostgresServer {
    /// Reads a `postgres://` URL.
    pub fn parse(url: &str) -> Result<Self, String> {
        let address = Address::parse(url)?.filter(|address| address.dialect == Dialect::Postgres);
        address.map(PostgresServer).ok_or_else(|| "Give a URL such as postgres://USER:PASSWORD@HOST/DATABASE".into())
    }

    /// The password, decoded; empty if there is none.
    pub fn password(&self) -> &str {
        &self.0.password
    }

    /// Signs in.
    pub async fn connect(&self) -> Result<PostgresSession, String> {
        Wire::connect(&self.0).await.map(PostgresSession).map_err(|failure| failure.message)
    }
}

impl fmt::Display for PostgresServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A connection on which anything may be run.
pub struct PostgresSession(Wire);

/// What a statement gave. SQLite's values are the form that both engines share; there are no floats.
#[derive(Default)]
pub struct Outcome {
    /// Its rows.
    pub rows: Vec<Vec<Value>>,
    /// How many rows it wrote or read.
    pub changes: u64,
}

impl PostgresSession {
    /// Runs statements with their parameters, in few round trips. The inner error is the server's, at which it stopped.
    /// After the outer one the session is of no more use.
    pub async fn run<'a>(
        &mut self,
        statements: impl IntoIterator<Item = (&'a str, &'a [Value])>,
    ) -> io::Result<Result<Vec<Outcome>, String>> {
        let mut outcomes = Vec::new();
        for (sql, values) in statements {
            let earlier = self.0.out.len();
            write(sql, values, &mut self.0.out)?;
            if earlier > 0 && self.0.out.len() > PIPELINE_BYTES {
                let latest = self.0.out.split_off(earlier);
                if let Err(why) = self.exchange(&mut outcomes).await? {
                    return Ok(Err(why));
                }
                self.0.out = latest;
            }
        }
        Ok(self.exchange(&mut outcomes).await?.map(|()| outcomes))
    }

    async fn exchange(&mut self, outcomes: &mut Vec<Outcome>) -> io::Result<Result<(), String>> {
        frontend::sync(&mut self.0.out);
        self.0.flush().await?;
        let (mut types, mut rows, mut verdict) = (Vec::new(), Vec::new(), Ok(()));
        loop {
            match self.0.whole_message().await? {
                (b'T', body) => types = columns(&body).map(|(_, kind)| kind).collect(),
                (b'D', body) => rows.push(read_row(&body, &types).ok_or_else(malformed)?),
                (b'C', tag) => {
                    let count = String::from_utf8_lossy(&tag).trim_end_matches('\0').rsplit(' ').next().map(str::parse);
                    outcomes.push(Outcome {
                        rows: std::mem::take(&mut rows),
                        changes: count.and_then(Result::ok).unwrap_or(0),
                    });
                }
                (b'E', body) => match ServerError::read(&body).failure {
                    failure if failure.is_fatal => return Err(io::Error::other(failure.message)),
                    failure => verdict = Err(failure.message),
                },
                (b'Z', _) => return Ok(verdict),
                _ => {}
            }
        }
    }
}

fn write(sql: &str, values: &[Value], out: &mut BytesMut) -> io::Result<()> {
    const BINARY: Option<i16> = Some(1);
    let type_of = |value: &Value| match value {
        Value::Integer(_) => BIGINT,
        Value::Blob(_) => BYTEA,
        _ => TEXT,
    };
    let encode = |value: &Value, out: &mut BytesMut| {
        match value {
            Value::Integer(number) => out.extend_from_slice(&number.to_be_bytes()),
            Value::Blob(bytes) => out.extend_from_slice(bytes),
            // PostgreSQL's text cannot hold NUL, and so gets the symbol for it.
            Value::Text(text) => out.extend_from_slice(text.replace('\0', "\u{2400}").as_bytes()),
            Value::Null | Value::Real(_) => return Ok(IsNull::Yes),
        }
        Ok(IsNull::No)
    };
    frontend::parse("", sql, values.iter().map(type_of), out)?;
    frontend::bind("", "", BINARY, values, encode, BINARY, out).map_err(|_| malformed())?;
    frontend::describe(b'P', "", out)?;
    frontend::execute("", 0, out)
}

fn read_row(body: &[u8], types: &[u32]) -> Option<Vec<Value>> {
    let mut rest = body.get(2..)?;
    let read = |kind: &u32| {
        let Ok(length) = usize::try_from(rest.try_get_i32().ok()?) else { return Some(Value::Null) };
        let mut bytes = rest.split_off(..length)?;
        Some(match *kind {
            BIGINT | INTEGER => Value::Integer(bytes.try_get_int(length.min(8)).ok()?),
            BYTEA => Value::Blob(bytes.to_vec()),
            _ => Value::Text(String::from_utf8_lossy(bytes).into_owned()),
        })
    };
    types.iter().map(read).collect()
}
