//! A cache of the vectors of tools.

use std::collections::HashMap;

use mcp_ferrule::{Error, Json};

use crate::{Row, Store, now_ms, text};

/// After this long a vector is worked out again, so that those of tools that have gone do not pile up.
const KEPT_MS: i64 = 90 * 24 * 3600 * 1000;

impl Store {
    /// The vectors that are known for `keys`.
    pub async fn vectors(&self, keys: &[String]) -> Result<HashMap<String, Vec<f32>>, Error> {
        self.write("DELETE FROM vectors WHERE created < ?1", [(now_ms() - KEPT_MS).into()]).await?;
        let read = |row: &mut Row| {
            Ok((row.text()?, row.bytes()?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()))
        };
        let found = self.read(
            "SELECT key, vector FROM vectors WHERE key IN (SELECT value FROM json_each(?1))",
            [text(Json::of(keys).text())],
        );
        Ok(found.await?.all(read)?.into_iter().collect())
    }

    /// Adds a vector, in the background.
    pub fn cache_vector(&self, key: &str, vector: &[f32]) {
        let bytes: Vec<u8> = vector.iter().flat_map(|number| number.to_le_bytes()).collect();
        drop(self.write(
            "INSERT INTO vectors VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
            [text(key), now_ms().into(), bytes.into()],
        ));
    }
}
