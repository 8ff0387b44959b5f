//! Every test runs on both engines, with two handles to one store as two processes would have.

use futures_util::future::join_all;
use mcp_ferrule::{Json, TaskRecord, TaskStore};
use mcp_ferrule_dburl::Address;
use mcp_ferrule_store::{
    Approval, ApprovalState, Call, Ending, Exposure, Filter, Kept, Outcome, Pin, Reader, Rule, Store, Subject, now_ms,
};
use testkit::{Engine, SqlServer, assert_has};

fn postgres(url: &str) -> Store {
    Store::postgres(Address::parse(url).unwrap().unwrap())
}

async fn all(a: &Store, b: &Store) {
    let secrets = tokio::join!(a.secret("seal"), b.secret("seal"));
    assert_eq!(secrets.0.unwrap(), secrets.1.unwrap());
    records_and_their_figures(a, b).await;
    an_approval_is_taken_once(a, b).await;
    pins_change_on_acceptance(a, b).await;
    results_are_kept_for_their_owner(a, b).await;
    tasks_and_vectors(a, b).await;
    rates_and_exposures(a, b).await;
}

#[tokio::test]
async fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    all(&Store::open(folder.path()), &Store::open(folder.path())).await;
}

#[tokio::test]
async fn postgresql_also_through_a_pooler_and_a_restart() {
    let mut server = SqlServer::start(Engine::Postgres);
    let (_bouncer, pooled) = server.bouncer();
    let store = postgres(&server.url());
    all(&store, &postgres(&pooled)).await;

    // This name is too long for PostgreSQL's index.
    let tool = (0..200).map(|_| mcp_ferrule::random_id()).collect();
    let odd = Pin { identity: "i".into(), tool, server: "s".into(), definition: "{}".into(), ..Pin::default() };
    let (_, odd, other) = tokio::join!(store.check(), store.sight(&odd, "4"), store.record(call(1).0, call(1).1));
    assert!(odd.is_err() && other.is_ok());
    server.sql("CREATE DATABASE old ENCODING 'SQL_ASCII' TEMPLATE template0");
    assert_has!(postgres(&server.url().replace("/shop", "/old")).check().await.unwrap_err(), "not UTF8");

    server.stop();
    server.resume();
    store.check().await.unwrap();
    server.stop();
    let error = store.check().await.unwrap_err().to_string();
    assert!(error.contains("Cannot use the store postgres://") && !error.contains("s3cret"), "{error}");
    server.resume();
    server.sql("UPDATE ferrule.version SET number = 999");
    assert_has!(store.check().await.unwrap_err(), "later version");
}

#[tokio::test]
async fn a_postgresql_store_of_version_1_opens_whole() {
    let server = SqlServer::start(Engine::Postgres);
    server.sql(&std::fs::read_to_string(testkit::repo("tests/cases/store/postgres-1.sql")).unwrap());
    let store = postgres(&server.url());
    let records = store.records(&Filter::default(), 0, 10).await.unwrap();
    assert_has!(records[1].ending.result.as_ref().unwrap(), r"\u7af9");
    assert_eq!((store.rules().await.unwrap().len(), store.pins(None).await.unwrap().len()), (1, 13));
}

#[tokio::test]
async fn a_value_of_an_unexpected_type_is_an_error() {
    let server = SqlServer::start(Engine::Postgres);
    let store = postgres(&server.url());
    store.record(call(1).0, call(1).1).await.unwrap();
    server.sql("ALTER TABLE ferrule.audit ALTER tokens TYPE numeric");
    assert_has!(postgres(&server.url()).records(&Filter::default(), 0, 10).await.err().unwrap(), "numeric");
}

fn call(number: i64) -> (Call, Ending) {
    let has_failed = number % 10 == 0;
    let call = Call {
        time_ms: number,
        caller: ["ada", "bob"][number as usize % 2].into(),
        conversation: (number % 2 == 1).then(|| format!("c{}", number % 8)),
        method: "tools/call".into(),
        tool: "shop_query".into(),
        arguments: Some(format!(r#"{{"n":"N{number}%"}}"#)),
        ..Call::default()
    };
    let ending = Ending {
        outcome: if has_failed { Outcome::Failed } else { Outcome::Ok },
        duration_us: number * 1000,
        tokens: 4,
        saved: 1,
        result: Some(r#"{"content":[{"type":"text","text":"No such table"}]}"#.into()),
    };
    (call, ending)
}

async fn records_and_their_figures(a: &Store, b: &Store) {
    assert_eq!(a.stats(0, None, None).await.unwrap().total.calls, 0);
    let open = a.record(call(1).0, Ending::default()).await.unwrap();
    let others = (2..=10_000).map(call).map(|(call, ending)| a.record(call, ending));
    for outcome in join_all(others).await {
        outcome.unwrap();
    }
    assert_eq!(b.stats(0, None, None).await.unwrap().total.calls, 9999);
    assert!(a.conclude(open, 1, call(1).1).await.unwrap());

    let stats = b.stats(0, None, Some(5000)).await.unwrap();
    let (total, ada, bob) = (&stats.total, &stats.callers[0], &stats.callers[1]);
    assert_eq!((total.calls, total.success_rate, total.flagged), (10_000, Some(0.9), false));
    assert_eq!((total.p50_ms, total.p95_ms, total.tokens_saved), (Some(5000.0), Some(9500.0), 10_000));
    assert_eq!((ada.flagged, &*ada.errors[0].message, ada.errors[0].count), (true, "No such table", 1000));
    assert_eq!((ada.tokens_per_conversation, bob.tokens_per_conversation), (20_000, 5000));
    assert_eq!(stats.timeline.iter().map(|span| span.calls).collect::<Vec<_>>(), [4999, 5000, 1]);
    assert_eq!(b.stats(9001, Some("bob"), None).await.unwrap().total.calls, 500);

    let found = b.find_records("n77%", 1..=10_000, 50).await.unwrap();
    assert_eq!(found.iter().map(|record| record.call.time_ms).collect::<Vec<_>>(), [77]);
    for (glob, count) in [("shop_q*", 3), ("s?op*", 3), ("sho__query", 0), ("%", 0)] {
        let filter = Filter { tool: Some(glob.into()), ..Filter::default() };
        assert_eq!(b.records(&filter, 0, 3).await.unwrap().len(), count, "{glob}");
    }
    // Whole blocks of older records are passed over.
    assert!((4096..9000).contains(&b.id_before(9001).await.unwrap()));
    assert_eq!(a.prune(5001).await.unwrap(), 5000);
    assert_eq!(b.stats(0, None, None).await.unwrap().total.calls, 5000);

    let large = Ending { result: Some("竹".repeat(3 << 20)), ..Ending::default() };
    let id = a.record(Call { tool: "a\0b".into(), ..Call::default() }, large.clone()).await.unwrap();
    assert!(b.record_by_id(id).await.unwrap().unwrap().ending.result == large.result);

    assert_eq!((a.prune(i64::MAX).await.unwrap(), a.prune(i64::MAX).await.unwrap()), (5001, 0));
    assert!(
        b.records(&Filter::default(), 0, 9).await.unwrap().is_empty()
            && b.stats(-1, None, None).await.unwrap().pairs.is_empty()
    );
    assert!(a.record(call(1).0, call(1).1).await.unwrap() > id, "no id is used twice");
    assert_eq!((b.find_records("", 0..=i64::MAX, 9).await.unwrap().len(), a.prune(i64::MAX).await.unwrap()), (1, 1));
}

async fn an_approval_is_taken_once(a: &Store, b: &Store) {
    let rule = Rule {
        caller: "ada".into(),
        identity: "s_1".into(),
        project: Some("/shop".into()),
        subject: Subject::Tool("x".into()),
        label: String::new(),
        created_ms: 0,
        created_by: String::new(),
    };
    let approval = |id: &str, state| Approval {
        id: id.into(),
        call_digest: "d".into(),
        state,
        expires_ms: now_ms() + 60_000,
        rules: vec![rule.clone()],
        ..Approval::default()
    };
    let (held, approved) = (approval("1", ApprovalState::Held), approval("1", ApprovalState::Approved));
    assert!(a.open_approval(&held, 1).await.unwrap());
    assert!(!b.open_approval(&approval("2", ApprovalState::Held), 1).await.unwrap());
    assert_eq!(b.held().await.unwrap()[0].rules, std::slice::from_ref(&rule));
    assert!(b.move_approval(&held, ApprovalState::Approved, "bob", now_ms() + 60_000).await.unwrap());
    let takers = [a, b].repeat(20).into_iter().map(|it| it.take_approval(&approved));
    assert_eq!(join_all(takers).await.into_iter().filter(|taken| *taken == Ok(true)).count(), 1);

    a.add_rule(&rule, "bob").await.unwrap();
    b.add_rule(&rule, "eve").await.unwrap();
    assert_eq!(b.rules_for("s_1", "ada").await.unwrap()[0].created_by, "bob");
    a.open_approval(&approved, 9).await.unwrap();
    assert!(b.revoke(&rule.id()).await.unwrap() && a.rules().await.unwrap().is_empty());
    assert!(a.approvals_of("d").await.unwrap().is_empty());
}

async fn pins_change_on_acceptance(a: &Store, b: &Store) {
    let pin = |definition: &str| {
        let (identity, tool, server, definition) = ("i".into(), "t".into(), "s".into(), definition.into());
        Pin { identity, tool, server, definition, ..Pin::default() }
    };
    assert!(a.sight(&pin("old"), "1").await.unwrap().change.is_none());
    assert_eq!(b.sight(&pin("new"), "2").await.unwrap().definition, "old");
    assert!(a.refuse_change("2").await.unwrap() && b.changed_pins().await.unwrap().is_empty());
    b.sight(&pin("newer"), "3").await.unwrap();
    assert_eq!(a.changed_pins().await.unwrap().len(), 1);
    assert!(!a.accept_change("2").await.unwrap() && a.accept_change("3").await.unwrap());
    assert_eq!(b.pins(Some("i")).await.unwrap()[0].definition, "newer");
}

async fn results_are_kept_for_their_owner(a: &Store, b: &Store) {
    let bytes: Vec<u8> = (0..700_000).map(|number: u32| (number % 251) as u8).collect();
    let kept =
        |id: &str| Kept { id: id.into(), owner: "ada".into(), expires_ms: now_ms() + 60_000, origin: "o".into() };
    for _ in 0..2 {
        a.keep(&kept("1"), &bytes, 1 << 20).await.unwrap();
    }
    for range in [0..9, 300_000..650_000, 699_990..700_000] {
        let read = b.read_kept("1", "ada", range.clone()).await.unwrap();
        assert!(read == Some(("o".into(), 700_000, bytes[range.clone()].to_vec())));
        assert!(b.read_kept("1", "bob", range).await.unwrap().is_none());
    }
    a.keep(&kept("2"), &bytes, 1 << 20).await.unwrap();
    assert!(b.read_kept("1", "ada", 0..9).await.unwrap().is_none(), "the quota is kept to");
    assert_eq!(b.read_kept("2", "ada", 0..usize::MAX).await.unwrap().unwrap().2.len(), 700_000);
}

async fn tasks_and_vectors(a: &Store, b: &Store) {
    let task = |version| TaskRecord { id: "t".into(), version, expires_at_ms: u64::MAX, body: Json::of(&version) };
    assert!(a.put(task(0)).await.unwrap() && !b.put(task(0)).await.unwrap());
    assert!(b.put(task(1)).await.unwrap() && !a.put(task(1)).await.unwrap());
    assert_eq!(a.get("t").await.unwrap().unwrap().body.text(), "1");
    a.cache_vector("k", &[0.5, -1.0]);
    a.flush().await;
    assert_eq!(b.vectors(&["k".into(), "other".into()]).await.unwrap()["k"], [0.5, -1.0]);
}

async fn rates_and_exposures(a: &Store, b: &Store) {
    let waits = join_all([a, b].repeat(3).into_iter().map(|store| store.count_call("ada", 4))).await;
    let waits: Vec<_> = waits.into_iter().filter_map(Result::unwrap).collect();
    assert!(waits.len() == 2 && waits.iter().all(|wait| (10..=15).contains(&wait.as_secs())), "{waits:?}");
    let reader = |client: &str| Reader { caller: "ada".into(), client: client.into() };
    let read = Exposure { source: "identity".into(), name: "db".into(), destination: None };
    a.expose(&reader("codex"), &read, now_ms() + 60_000).await.unwrap();
    a.expose(&reader("opencode"), &read, now_ms()).await.unwrap();
    a.forget_lapsed().await.unwrap();
    for (client, count) in [("codex", 1), ("", 1), ("opencode", 0)] {
        assert_eq!(b.exposures(&reader(client)).await.unwrap(), vec![read.clone(); count], "{client}");
    }
}
