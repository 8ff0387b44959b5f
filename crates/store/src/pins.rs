//! Each tool's definition, as it was first seen or last accepted.

use mcp_ferrule::Error;

use crate::{Row, Store, now_ms, text};

/// The definition of one tool.
#[derive(Clone, Debug)]
pub struct Pin {
    /// The server.
    pub identity: String,
    /// The server's own name for the tool.
    pub tool: String,
    /// The server's name.
    pub server: String,
    /// When the tool was first seen.
    pub created_ms: i64,
    /// As canonical JSON.
    pub definition: String,
    /// An id and a new definition, if one waits for a person.
    pub change: Option<(String, String)>,
}

fn read(row: &mut Row) -> Pin {
    Pin {
        identity: row.text(),
        tool: row.text(),
        server: row.text(),
        created_ms: row.number(),
        definition: row.text(),
        change: row.maybe_text().zip(row.maybe_text()),
    }
}

macro_rules! columns {
    () => {
        " identity, tool, server, created, definition, change_id, changed_definition "
    };
}

impl Store {
    /// The pins of one server, or of all.
    pub async fn pins(&self, identity: Option<&str>) -> Result<Vec<Pin>, Error> {
        let found = match identity {
            Some(identity) => {
                self.run(concat!("SELECT", columns!(), "FROM pins WHERE identity = ?1"), [text(identity)]).await
            }
            None => self.run(concat!("SELECT", columns!(), "FROM pins ORDER BY server, tool"), []).await,
        };
        Ok(found?.all(read))
    }

    /// The pins whose tool has changed, and waits for a person.
    pub async fn changed_pins(&self) -> Result<Vec<Pin>, Error> {
        let sql = concat!(
            "SELECT",
            columns!(),
            "FROM pins WHERE change_id <> coalesce(refused_id, '') ORDER BY server, tool"
        );
        Ok(self.run(sql, []).await?.all(read))
    }

    /// Notes a definition: it is pinned if the tool is new, and otherwise waits under `change_id` if it differs.
    /// Returns the pin as it then stands.
    pub fn sight(&self, seen: &Pin, change_id: &str) -> impl Future<Output = Result<Option<Pin>, Error>> + use<> {
        let sql = concat!(
            "INSERT INTO pins (identity, tool, server, created, definition) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (identity, tool) DO UPDATE SET
               change_id = CASE WHEN pins.definition <> ?5 THEN ?6 END, changed_definition = CASE WHEN pins.definition <> ?5 THEN ?5 END
             RETURNING", columns!()
        );
        let written = self.run(
            sql,
            [
                text(&seen.identity),
                text(&seen.tool),
                text(&seen.server),
                now_ms().into(),
                text(&seen.definition),
                text(change_id),
            ],
        );
        async { Ok(written.await?.all(read).pop()) }
    }

    /// Turns a change down: it no longer waits, and its tool stays hidden. False if none waits under this id.
    pub async fn refuse_change(&self, change_id: &str) -> Result<bool, Error> {
        let sql = "UPDATE pins SET refused_id = change_id WHERE change_id = ?1";
        Ok(self.run(sql, [text(change_id)]).await?.changes == 1)
    }

    /// Pins a changed definition. False if no change waits under this id.
    pub async fn accept_change(&self, change_id: &str) -> Result<bool, Error> {
        let sql = "UPDATE pins SET definition = changed_definition, change_id = NULL, changed_definition = NULL WHERE change_id = ?1";
        Ok(self.run(sql, [text(change_id)]).await?.changes == 1)
    }
}
