//! One thread owns the connection. Statements that arrive while it is busy share the next commit.
//!
//! Both engines run the same statements, with parameters written `?1`, and in both one writer goes at a time.

pub(crate) mod postgres;
pub(crate) mod sqlite;
mod worker;

use std::{fmt::Display, time::Duration};

use rusqlite::types::Value;

pub(crate) use self::worker::Worker;
use crate::Done;

/// How long we wait for another process to finish writing.
const LOCK_TIME: Duration = Duration::from_secs(10);
const LATER_VERSION: &str = "it was written by a later version of Ferrule; upgrade";

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// What a statement does to the store.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Read,
    Write,
    /// It adds one row, whose `id` is wanted.
    Insert,
}

pub(crate) struct Job {
    pub sql: &'static str,
    pub effect: Effect,
    pub values: Vec<Value>,
}

impl Job {
    fn writes(&self) -> bool {
        self.effect != Effect::Read
    }
}

/// The engine has turned a statement down, and has kept nothing of its batch.
#[derive(Debug)]
struct Refused(String);

impl Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refused {}

/// It shows as where it is. The methods about space have nothing to do where a database server looks after that.
pub(crate) trait Engine: Display + Send + 'static {
    /// Runs all the jobs or none, after connecting if need be.
    fn run(&mut self, batch: &[Job]) -> Fallible<Vec<Done>>;

    /// Runs one job if that takes no waiting for another process or the network. Otherwise it does nothing.
    fn run_at_once(&mut self, _: &Job) -> Option<Done> {
        None
    }

    /// Fails if the disk is all but full.
    fn check_room(&mut self) -> Fallible<()> {
        Ok(())
    }

    /// On a full disk, frees what deleting needs.
    fn make_room(&mut self) -> Fallible<()> {
        Ok(())
    }

    /// Hands some unused space back to the system. True if there is more.
    fn return_free_space(&mut self) -> Fallible<bool> {
        Ok(false)
    }

    /// See [`Store::compact`](crate::Store::compact).
    fn compact(&mut self) -> Fallible<bool> {
        Ok(true)
    }

    /// Disconnects in good order.
    fn close(&mut self) -> Fallible<()>;
}
