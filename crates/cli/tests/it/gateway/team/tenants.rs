//! What each caller may use, and that none reaches anything of another's.

use testkit::{assert_has, eventually, repo};

use super::*;
use crate::{
    Run,
    gateway::{approval_id, text},
    unmarked,
};

#[test]
fn rules_give_each_their_servers_databases_and_tools() {
    let shop = repo("examples/shop.db");
    let rules = format!(
        "databases = {{ shop = {shop:?}, staff = {shop:?} }}
         [[access]]\ngroups = ['analysts']\ndatabases = ['shop']\nservers = ['jobs']
         [[access]]\ngroups = ['sales']\ndatabases = ['*']\ntools = ['list_tables']
         [[access]]\nsubjects = ['bob']\ndatabases = ['shop']
         [[access]]\nsubjects = ['bob']\ntools = ['office__say', 'jobs__greet']
         [[access]]\nscopes = ['mcp:write']\nservers = ['office']
         {}",
        jobs()
    );
    let (issuer, office) = (Issuer::start(), Office::new(&rules));
    let server = office.serve_http(&["--issuer", &issuer.url()]);
    let [ada, bob, eve] = ["ada", "bob", "eve"].map(|name| issuer.member(name, "mcp:read", &server.url()));

    let seen_by_ada = ["tools/list", "resources/templates/list", "resources/list", "server/discover"]
        .map(|it| ada.request(it, json!({})));
    assert!(!json!(seen_by_ada).to_string().contains("staff") && !json!(seen_by_ada).to_string().contains("office"));
    assert_has!(ada.request("resources/read", json!({"uri": "config://app/settings"})), "not found");
    assert_has!(ada.call("query", json!({"sql": "SELECT count(*) AS n FROM customers"})), "n\\n");
    assert_eq!(ada.call("query", json!({"database": "staff", "sql": "SELECT 1"}))["isError"], true);
    assert!(!ada.call("search_tools", json!({"query": "office__say"})).to_string().contains("office__"));
    assert_has!(ada.request("resources/read", json!({"uri": "test://static-text"})), "contents");

    // `query` is given for one of his databases, and so would open the other.
    assert_eq!(bob.tools(), ["list_tables", "jobs__greet", "office__say", "read_result"]);
    assert_has!(bob.call("jobs__slow_compute", json!({})), "Unknown tool");
    assert_has!(bob.call("call_tool", json!({"name": "query", "arguments": {"sql": "SELECT 1"}})), "Unknown tool");
    assert_has!(bob.request("resources/read", json!({"uri": "test://static-text"})), "not found");
    assert_has!(bob.request("prompts/get", json!({"name": "jobs__test_simple_prompt"})), "Unknown prompt");
    for list in ["prompts/list", "resources/list", "resources/templates/list"] {
        assert_has!(bob.request(list, json!({})), "[]");
    }

    assert_eq!(eve.exchange("tools/list", json!({})).status, 403);
    assert_eq!(eve.exchange("tools/call", json!({"name": "office__say"})).status, 403);
    assert_eq!(office.records().last().unwrap()["decision"], "no access");

    // A session follows the token of each request.
    let (session, say) = (ada.open_session(), json!({"name": "office__say"}));
    let wants_more = ada.in_session(&session, "tools/call", say.clone());
    assert_eq!(wants_more.status, 403);
    assert_has!(
        wants_more.header("www-authenticate"),
        r#"error="insufficient_scope", scope="mcp:write", resource_metadata="#
    );
    let stepped_up = issuer.member("ada", "mcp:write", &server.url());
    assert_eq!(unmarked(text(&stepped_up.in_session(&session, "tools/call", say.clone()).outcome())), "say");
    assert_eq!((ada.in_session(&session, "tools/call", say).status, office.runs("say")), (403, 1));
}

#[test]
fn one_caller_reaches_nothing_of_another_s() {
    let issuer = Issuer::start();
    let office = Office::new(&format!("rules.allow = ['jobs__*']\n{}", jobs()));
    let server = office.serve_http(&["--issuer", &issuer.url()]);
    let [ada, bob] = ["ada", "bob"].map(|name| issuer.member(name, "mcp:read", &server.url()).with(with_tasks()));

    let session = ada.open_session();
    assert_eq!(bob.in_session(&session, "tools/list", json!({})).status, 404);
    for request in [HTTP.get(server.url()), HTTP.delete(server.url())] {
        assert_eq!(send(request.bearer_auth(&bob.token).header("mcp-session-id", &session)).status, 404);
    }
    assert_eq!(ada.in_session(&session, "tools/list", json!({})).status, 200);

    let task =
        json!({"taskId": ada.call("jobs__slow_compute", json!({"seconds": 60}))["taskId"], "inputResponses": {}});
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        assert_has!(bob.request(method, task.clone()), "Unknown or expired task");
    }
    assert_eq!(ada.request("tasks/get", task)["status"], "working");

    let large = ada.call("office__say", json!({"text": "confidential ".repeat(20_000)}));
    let uri = json!({"uri": large["content"][2]["uri"]});
    assert_has!(ada.call("read_result", uri.clone()), "confidential");
    assert_has!(bob.call("read_result", uri.clone()), "No result is kept");
    assert_has!(bob.request("resources/read", uri), "No result is kept");

    let asked = ada.call("office__write", json!({}));
    assert_has!(bob.request("tools/call", agreeing("office__write", &asked)), "is from another call");
    let [ada, bob] = [ada, bob].map(|member| member.with(json!({})));
    office.ferrule(&["approve", "--yes", "--remember", approval_id(&ada.call("office__write", json!({})))]).ok();
    approval_id(&bob.call("office__write", json!({})));
    assert_eq!((unmarked(text(&ada.call("office__write", json!({})))), office.runs("write")), ("write", 1));

    let metrics = bob.get("/metrics").body;
    assert!(metrics.contains(r#"caller="bob""#) && !metrics.contains("ada"), "{metrics}");
    assert_eq!(send(HTTP.get(server.url().replace("/mcp", "/metrics"))).status, 401);
}

#[test]
fn notifications_of_a_call_go_to_its_caller_alone() {
    let office = Office::new(TOKENS);
    let server = office.serve_http(&[]);
    let call = |name, token| {
        let params = json!({"name": "office__crawl", "_meta": {"progressToken": token}});
        Member::named(&server.url(), name).exchange("tools/call", params).body
    };
    let heard = std::thread::scope(|all| {
        [all.spawn(|| call("ada", "hers")), all.spawn(|| call("bob", "his"))].map(|it| it.join().unwrap())
    });
    assert_eq!(
        heard.map(|body| [body.matches(r#""hers""#).count(), body.matches(r#""his""#).count()]),
        [[8, 0], [0, 8]]
    );
}

#[test]
fn a_stateful_server_runs_once_for_each_caller() {
    let office = Office::new(&format!("{TOKENS}{}per_caller = true", Office::server("own", "")));
    let mut server = office.serve_http(&[]);
    let pid = |name, tool| unmarked(text(&Member::named(&server.url(), name).call(tool, json!({})))).to_owned();
    assert_eq!(pid("ada", "office__pid"), pid("bob", "office__pid"));
    let [hers, again, his] = ["ada", "ada", "bob"].map(|name| pid(name, "own__pid"));
    assert!(hers == again && hers != his);
    server.signal("TERM");
    assert!(server.child.wait().unwrap().success());
    assert!(!testkit::is_running(&hers) && !testkit::is_running(&his));
}

#[test]
fn an_operator_s_consent_cannot_be_given_by_the_caller_and_rates_are_their_own() {
    let everyone = format!("{TOKENS}[[access]]\nsubjects = ['*']\nservers = ['office']\n");
    let office = Office::new(&everyone);
    let server = office.serve_http(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&server.url(), name).with(with_tasks()));
    let (open, mut remembered) =
        (ada.call("office__write", json!({})), agreeing("office__write", &ada.call("office__write", json!({}))));
    remembered["inputResponses"]["ferrule-consent"]["content"]["remember"] = true.into();
    ada.request("tools/call", remembered);

    let stricter = "[[access]]\nsubjects = ['ada']\noperator_consent = true\n[[access]]\nsubjects = ['bob']\ncalls_per_minute = 2\n";
    office.configure(&format!("basics = true\n{everyone}{stricter}{}", Office::server("office", "")));
    eventually("the rules hold", || bob.exchange("tools/call", json!({"name": "office__say"})).status == 429);
    let limited = bob.exchange("tools/call", json!({"name": "office__say"}));
    assert!((20..=31).contains(&limited.header("retry-after").parse::<u32>().unwrap()));
    assert_has!(limited.outcome(), "rate limit of 2 calls a minute");

    assert_has!(ada.request("tools/call", agreeing("office__write", &open)), "has expired or has been used");
    let held = ada.call("office__write", json!({}));
    assert_has!(text(&held), "operator");
    assert_eq!(office.runs("write"), 1, "neither her open question nor her own standing rule counts now");
    assert_has!(office.ferrule(&["approve", "--yes", approval_id(&held)]).ok(), "The call is for ada");
    ada.call("office__write", json!({}));
    assert_eq!(office.runs("write"), 2);
}

#[test]
fn figures_are_the_same_in_stats_and_metrics_and_a_trace_passes_through() {
    let office = Office::new(&format!(
        "basics = true\nsearch.above = 5\nsearch.model = 'none'\n{TOKENS}[[access]]\nsubjects = ['*']\nservers = ['*']\nmetrics = true"
    ));
    let server = office.serve_http(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&server.url(), name));
    for expression in ["1+1", "2+2", "3+3", "1/0"] {
        ada.call("calculator", json!({"expression": expression}));
    }
    bob.call("office__say", json!({"text": "many words ".repeat(20_000), "pause": 0.2}));
    bob.call("no\"such", json!({}));
    let stats: Value = serde_json::from_str(&office.ferrule(&["stats", "--json"]).ok()).unwrap();
    let (calculator, say) = (&stats["tools"][0], &stats["tools"][2]);
    assert!(
        testkit::fits(&json!({"tool": "calculator", "calls": 4, "success_rate": 0.75, "flagged": true}), calculator),
        "{stats}"
    );
    assert!(say["p50_ms"].as_f64().unwrap() >= 200.0 && say["tokens_saved"].as_u64().unwrap() > 35_000, "{say}");
    assert_has!(office.ferrule(&["stats"]).ok(), "75.0%", "! under 90%", "1 × ", "zero");

    let metrics = bob.get("/metrics").body;
    assert_has!(
        metrics,
        r#"ferrule_calls{tool="calculator",caller="ada",outcome="succeeded"} 3"#,
        r#"ferrule_tool_success_ratio{tool="calculator"} 0.75"#,
        format!(r#"ferrule_caller_tokens_saved{{caller="bob"}} {}"#, say["tokens_saved"]),
    );
    office.write("metrics.txt", metrics);
    Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(std::fs::File::open(office.path("metrics.txt")).unwrap())
        .ok();

    let trace = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";
    let show = json!({"name": "office__say", "arguments": {"show_request": true}});
    let mut in_meta = json!({"name": "call_tool", "arguments": show});
    in_meta["_meta"] = json!({"traceparent": trace, "tracestate": "a=b"});
    let in_headers = ada.prepare("tools/call", show).header("traceparent", trace).header("tracestate", "a=b");
    for shown in [ada.request("tools/call", in_meta), send(in_headers).outcome()] {
        assert_has!(text(&shown), trace, "a=b");
    }
    assert_eq!(office.records().last().unwrap()["trace"], trace);
}

#[test]
fn a_call_that_goes_on_is_judged_again_and_the_last_rule_cannot_be_dropped_unawares() {
    let rules = |rule: &str| format!("{rule}\n{TOKENS}[[access]]\nsubjects = ['ada']\nservers = ['*']\n{}", jobs());
    let office = Office::new(&rules("rules.allow = ['*']"));
    let server = office.serve_http(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&server.url(), name).with(json!({"elicitation": {}})));
    let mut again = json!({"name": "jobs__confirm_delete", "arguments": {}});
    again["requestState"] = ada.request("tools/call", again.clone())["requestState"].take();
    assert_eq!(ada.request("tools/call", again.clone())["resultType"], "input_required");
    office.configure(&rules(""));
    eventually("it needs consent", || {
        ada.request("tools/call", again.clone()).to_string().contains("now needs consent")
    });

    bob.call("jobs__greet", json!({"name": "x".repeat(100_000)}));
    assert!(office.records().pop().unwrap().to_string().len() < 6000, "one who has no access cannot fill the store");
    office.configure(&format!("basics = true\n{TOKENS}"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(bob.exchange("tools/list", json!({})).status, 403);
}

#[test]
fn a_task_s_id_means_nothing_to_the_next_process_of_its_server() {
    let office = Office::new(&format!(
        "{TOKENS}[servers.counter]\ncommand = {:?}\nargs = [{:?}]",
        testkit::python(),
        peer("counting_server.py")
    ));
    let server = office.serve_http(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&server.url(), name).with(with_tasks()));
    let hers = json!({"taskId": ada.call("counter__start", json!({}))["taskId"]});
    ada.call("counter__start", json!({"crash": true}));
    let his = json!({"taskId": bob.call("counter__start", json!({"text": "his own"}))["taskId"]});
    assert_has!(bob.request("tasks/get", his), "his own");
    assert_has!(ada.request("tasks/get", hers), "interrupted");
}

#[test]
fn sources_that_would_show_the_record_or_the_tokens_are_refused() {
    for (source, why) in
        [("files = '.'", "through `files`"), ("databases.own = 'state/ferrule.db'", "is also the store")]
    {
        let office = Office::new(&format!("{source}\n{TOKENS}"));
        office.ferrule(&["stats"]).ok();
        assert_has!(office.ferrule(&["serve", "--config", "ferrule.toml", "--http", "0"]).fails(4), why);
    }
}
