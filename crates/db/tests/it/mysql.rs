//! MariaDB or MySQL, with every privilege.

use testkit::{Engine, SqlServer, assert_has};

use crate::Tools;

#[tokio::test]
async fn every_case_passes_and_leaves_nothing_behind() {
    let server = SqlServer::start(Engine::Mysql);
    let tools = Tools::open(&server.url(), |it| it.pool_size = 1).await;
    tools.pass_cases("mysql").await;
    assert_eq!(server.sql("SELECT n, IS_FREE_LOCK('a'), IS_FREE_LOCK('fixture_a') FROM tally"), "0\t1\t1");
    assert!(tools.query("SELECT remember()").await.is_ok());
    assert_eq!(tools.query("SELECT @kept AS a").await.unwrap(), "a\nNULL");
    for case in testkit::cases("sql").iter().filter(|case| case["engine"] == "mysql" && case["kind"] == "refuse") {
        assert_has!(tools.query(case["sql"].as_str().unwrap()).await.unwrap_err(), "Refused");
    }
}

#[tokio::test]
async fn the_guard_follows_the_server_s_sql_mode() {
    let server = SqlServer::start(Engine::Mysql);
    server.sql("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES,ONLY_FULL_GROUP_BY'");
    let tools = Tools::open(&server.url(), |it| it.allowed_functions = vec!["claim".into()]).await;
    for sql in [r"SELECT 'a\', GET_LOCK('a', 0) -- '", r#"SELECT "get_lock"('a', 0)"#] {
        assert_has!(tools.query(sql).await.unwrap_err(), "--allow-function get_lock");
    }
    assert_eq!(tools.query(r#"SELECT 'a\' AS "b", claim('a') AS c"#).await.unwrap(), "b,c\na\\,1");
    assert_eq!(server.sql("SELECT IS_FREE_LOCK('a')"), "1");
    assert_has!(
        tools.call("describe_table", mcp_ferrule::prelude::json!({"table": "mysql.db"})).await.unwrap(),
        "Select_priv"
    );
}
