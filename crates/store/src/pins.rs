//! Each tool's definition, as it was first seen or last accepted.

use mcp_ferrule::Error;

use crate::{Row, Store, now_ms, text};

/// The definition of one tool.
#[derive(Clone, Debug, Default)]
pub struct Pin {
    /// The server.
    pub identity: String,
    /// The server's own name for the tool.
    pub tool: String,
    /// The server's name.
    pub server: String,
    /// The folder that the server was used for.
    pub project: Option<String>,
    /// The identity that the server last ran under, secrets included. Standing rules belong to that.
    pub last_run: Option<String>,
    /// When the tool was first seen.
    pub created_ms: i64,
    /// As canonical JSON.
    pub definition: String,
    /// An id and a new definition, if one waits for a person.
    pub change: Option<(String, String)>,
    /// Whether a person has turned that change down.
    pub is_refused: bool,
}

fn read(row: &mut Row) -> Result<Pin, Error> {
    let mut pin = Pin {
        identity: row.text()?,
        tool: row.text()?,
        server: row.text()?,
        project: row.optional(Row::text)?,
        last_run: row.optional(Row::text)?,
        created_ms: row.number()?,
        definition: row.text()?,
        change: row.optional(Row::text)?.zip(row.optional(Row::text)?),
        is_refused: false,
    };
    let refused_id = row.optional(Row::text)?;
    pin.is_refused = pin.change.as_ref().is_some_and(|(id, _)| Some(id) == refused_id.as_ref());
    Ok(pin)
}

macro_rules! columns {
    () => {
        " identity, tool, server, project, last_run, created, definition, change_id, changed_definition, refused_id "
    };
}

impl Store {
    /// The pins of one server, or of all.
    pub async fn pins(&self, identity: Option<&str>) -> Result<Vec<Pin>, Error> {
        let found = match identity {
            Some(identity) => {
                self.read(concat!("SELECT", columns!(), "FROM pins WHERE identity = ?1"), [text(identity)]).await
            }
            None => self.read(concat!("SELECT", columns!(), "FROM pins ORDER BY server, tool"), []).await,
        };
        found?.all(read)
    }

    /// Hands the pins of the server `from` to `to`, unless that has some of its own.
    pub async fn move_pins(&self, from: &str, to: &str, project: &str) -> Result<(), Error> {
        let sql = "UPDATE pins SET identity = ?2, project = ?3
                   WHERE identity = ?1 AND tool NOT IN (SELECT tool FROM pins WHERE identity = ?2)";
        self.write(sql, [text(from), text(to), text(project)]).await.map(drop)
    }

    /// Notes that the server `identity` now runs as `exact`.
    pub async fn note_run(&self, identity: &str, exact: &str) -> Result<(), Error> {
        self.write("UPDATE pins SET last_run = ?2 WHERE identity = ?1", [text(identity), text(exact)]).await.map(drop)
    }

    /// The pins whose tool has changed, and waits for a person.
    pub async fn changed_pins(&self) -> Result<Vec<Pin>, Error> {
        let sql = concat!(
            "SELECT",
            columns!(),
            "FROM pins WHERE change_id <> coalesce(refused_id, '') ORDER BY server, tool"
        );
        self.read(sql, []).await?.all(read)
    }

    /// Notes a definition: it is pinned if the tool is new, and otherwise waits under `change_id` if it differs.
    /// Returns the pin as it then stands.
    pub fn sight(&self, seen: &Pin, change_id: &str) -> impl Future<Output = Result<Pin, Error>> + use<> {
        let sql = concat!(
            "INSERT INTO pins (identity, tool, server, project, created, definition, last_run) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?8)
             ON CONFLICT (identity, tool) DO UPDATE SET
               change_id = CASE WHEN pins.definition <> ?6 THEN ?7 END, changed_definition = CASE WHEN pins.definition <> ?6 THEN ?6 END
             RETURNING", columns!()
        );
        let values = [
            text(&seen.identity),
            text(&seen.tool),
            text(&seen.server),
            seen.project.clone().into(),
            now_ms().into(),
            text(&seen.definition),
            text(change_id),
            seen.last_run.clone().into(),
        ];
        let written = self.write(sql, values);
        async { written.await?.one(read) }
    }

    /// Turns a change down: it no longer waits, and its tool stays hidden. False if none waits under this id.
    pub async fn refuse_change(&self, change_id: &str) -> Result<bool, Error> {
        let sql = "UPDATE pins SET refused_id = change_id WHERE change_id = ?1";
        Ok(self.write(sql, [text(change_id)]).await?.changes == 1)
    }

    /// Pins a changed definition. False if no change waits under this id.
    pub async fn accept_change(&self, change_id: &str) -> Result<bool, Error> {
        let sql = "UPDATE pins SET definition = changed_definition, change_id = NULL, changed_definition = NULL WHERE change_id = ?1";
        Ok(self.write(sql, [text(change_id)]).await?.changes == 1)
    }
}
