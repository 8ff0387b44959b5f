//! SQLite's memory is limited for the whole process, so this test has one of its own.

use mcp_ferrule::prelude::*;
use mcp_ferrule_db::{Database, Settings};
use testkit::assert_has;

#[tokio::test]
async fn a_query_that_takes_too_much_memory_is_stopped_and_gives_it_back() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("shop.db");
    let other = rusqlite::Connection::open(&path).unwrap();
    other.execute_batch("CREATE TABLE t (a)").unwrap();
    let mut settings = Settings::default();
    settings.timeout = testkit::PATIENCE;
    let database = Database::open(path.to_str().unwrap(), &settings).unwrap();
    let server = mcp_ferrule_db::mount(Server::new("test", "1"), vec![database]).unwrap();
    let client = Client::local(server).connect().await.unwrap();
    let query = async |sql: &str| client.call("query", json!({"sql": sql})).await.unwrap().text();

    let large = "printf('%.*c', 100000000, 'x')";
    assert_has!(query(&format!("SELECT {}", [large; 6].join(", "))).await, "384 MiB of memory");
    // This one would fit under the limit of the process, but in the part that is left to other connections.
    let hoards: Vec<_> = (0..43).map(|n| format!("max(CAST(zeroblob(10000000 + {n} + i) AS text)) IS NULL")).collect();
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20)";
    assert_has!(query(&format!("{rows} SELECT {} FROM n", hoards.join(", "))).await, "384 MiB of memory");

    other.execute_batch("INSERT INTO t VALUES (randomblob(10000000))").unwrap();
    assert_eq!(query(&format!("SELECT length({large}) AS a")).await, "a\n100000000");
}
