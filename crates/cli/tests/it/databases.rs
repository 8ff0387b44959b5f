//! `--db` with servers.

use serde_json::json;
use testkit::{Engine, SqlServer, Wire, assert_has, eventually, modern};

use crate::{Run, ferrule};

#[test]
fn several_databases_share_the_tools_and_no_password_shows() {
    let (postgres, mysql) = (SqlServer::start(Engine::Postgres), SqlServer::start(Engine::Mysql));
    let sources =
        [format!("--db=pg={}", postgres.url()), format!("--db=my={}", mysql.url()), "--db=examples/shop.db".into()];
    let run = |args: &[&str]| {
        let ran = ferrule(args).args(&sources).env("TZ", "America/Chicago").env("FERRULE_LOG", "trace").run();
        let output = ran.stdout + &ran.stderr;
        assert!(!output.contains("s3cret"), "{output}");
        output
    };
    assert_has!(
        run(&["tools"]),
        r#"database=<"pg" | "my" | "shop">  pg (PostgreSQL), my (MySQL/MariaDB), shop (SQLite)"#
    );
    assert_has!(
        run(&["call", "query", "database=pg", "sql=SELECT ts FROM odd WHERE id = 1"]),
        "2024-03-10 02:30:00.123456"
    );
    assert_has!(
        run(&["call", "query", "database=my", "sql=SELECT dt FROM odd WHERE id = 1"]),
        "2024-03-10 02:30:00.123456"
    );
    assert_has!(run(&["call", "query", "sql=SELECT 1"]), "`database` is missing");
    assert_has!(run(&["read", "config://app/settings"]), "postgres://admin@127.0.0.1");
    assert_has!(run(&["read", "sqlite://shop/main/orders/schema"]), "rows: 8");
    assert_has!(run(&["prompt", "explore_database", "question=Who?"]), "Who?", "pg (PostgreSQL)");
    assert_has!(
        run(&["doctor"]),
        "superuser",
        "CREATE ROLE ferrule_reader",
        "GRANT SELECT, SHOW VIEW ON `shop`.*",
        "opened read-only"
    );
    assert_has!(ferrule(&["tools", "--db", &postgres.url(), "--db", &mysql.url()]).fails(4), "--db NAME=URL");
    assert_has!(
        ferrule(&["doctor", "--db", &postgres.url().replace("s3cret", "wrong")]).run().stdout,
        "failed: ",
        "password authentication"
    );
}

#[test]
fn our_exit_stops_the_query_on_the_server() {
    for (engine, signals) in [(Engine::Postgres, &["-TERM", "-KILL"][..]), (Engine::Mysql, &["-TERM"])] {
        let server = SqlServer::start(engine);
        for signal in signals {
            let mut wire = Wire::spawn(&mut ferrule(&["serve", "--query-timeout", "600", "--db", &server.url()]));
            let work = "SELECT count(*) FROM ".to_owned()
                + &(0..20).map(|n| format!("notes n{n}")).collect::<Vec<_>>().join(", ")
                + " WHERE n0.id + n19.id > 0";
            wire.send(modern(1, "tools/call", json!({"name": "query", "arguments": {"sql": work}})));
            eventually("the query runs", || server.connections().1 == 1);
            std::thread::sleep(std::time::Duration::from_millis(300));
            std::process::Command::new("kill").args([signal, &*wire.child.as_ref().unwrap().id().to_string()]).ok();
            eventually("the query has stopped", || server.connections() == (0, 0));
        }
    }
}
