//! The scripted server that has one target of each kind.

use serde_json::{Value, json};
use testkit::{peer, python, repo};

use super::{Agent, Office};

pub const TOKEN: &str = "sk-4711-hunter2";

/// Its table in `ferrule.toml`. It is public, unless `more` says otherwise.
pub fn notes(name: &str, mode: &str, more: &str) -> String {
    let args: Vec<_> =
        [&*peer("notes_server.py"), ".", mode].into_iter().filter(|it| !it.is_empty()).map(String::from).collect();
    let privacy = if more.contains("private") { "" } else { "private = false\n" };
    format!("[servers.{name}]\ncommand = {:?}\nargs = {args:?}\nenv.API_TOKEN = {TOKEN:?}\n{privacy}{more}\n", python())
}

pub fn shop() -> String {
    format!("databases.shop = {:?}\n", repo("examples/shop.db"))
}

impl Office {
    /// With `settings` alone.
    pub fn with(settings: &str) -> Self {
        let office = Office::new("");
        office.configure(settings);
        office
    }

    /// The requests that the server has had, and that have `text` in them.
    pub fn heard(&self, text: &str) -> usize {
        std::fs::read_to_string(self.path("heard"))
            .unwrap_or_default()
            .lines()
            .filter(|line| line.contains(text))
            .count()
    }

    pub fn sql(&self, statements: &str) {
        let store = rusqlite::Connection::open(self.path("state/ferrule.db")).unwrap();
        store.busy_timeout(std::time::Duration::from_secs(10)).and_then(|()| store.execute_batch(statements)).unwrap();
    }
}

impl Agent {
    pub fn read_private_data(&mut self) {
        testkit::assert_has!(self.call("query", json!({"sql": "SELECT name FROM customers"})), "Harbour");
    }

    pub fn read(&mut self, uri: &str) -> Value {
        self.request("resources/read", json!({"uri": uri}))
    }
}
