//! Read-only MCP tools for SQL databases: `list_tables`, `describe_table` and `query`.

mod advice;
mod engine;
mod rows;
mod schema;
mod tools;

use std::{sync::Arc, time::Duration};

use serde::Serialize;

use crate::engine::Engine;
pub use crate::{engine::Dialect, tools::mount};

/// The limits on each query.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Settings {
    /// The most rows in a result. Default: 200.
    pub max_rows: usize,
    /// The most bytes of one value. Default: 8 KiB.
    pub max_cell_bytes: usize,
    /// The most bytes in a result. Default: 64 KiB.
    pub max_bytes: usize,
    /// How long a query may run. Default: 5 seconds.
    #[serde(rename = "timeout_seconds", serialize_with = "as_seconds")]
    pub timeout: Duration,
    /// The most connections to one database. Default: 5.
    pub pool_size: usize,
}

fn as_seconds<S: serde::Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(time.as_secs_f64())
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            max_rows: 200,
            max_cell_bytes: 8 << 10,
            max_bytes: 64 << 10,
            timeout: Duration::from_secs(5),
            pool_size: 5,
        }
    }
}

/// A database, and the connections to it. Clones share them.
#[derive(Clone)]
pub struct Database {
    name: String,
    engine: Arc<dyn Engine>,
    settings: Arc<Settings>,
}

impl Database {
    /// Opens what `--db` names: the path of a SQLite file, or a `sqlite:` URL.
    pub fn open(source: &str, settings: &Settings) -> Result<Self, String> {
        let settings = Arc::new(settings.clone());
        let engine = engine::open(source, &settings)?;
        Ok(Database { name: engine.database().to_owned(), engine, settings })
    }

    /// What the tools call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which SQL it speaks.
    pub fn dialect(&self) -> Dialect {
        self.engine.dialect()
    }

    /// Where it is, without any password.
    pub fn location(&self) -> String {
        self.engine.location()
    }
}
