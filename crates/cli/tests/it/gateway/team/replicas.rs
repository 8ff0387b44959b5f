//! Two replicas on one PostgreSQL, behind nginx with the config that the manual gives.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use testkit::{Engine, SqlServer, assert_has, eventually, repo};

use super::*;
use crate::{
    Run,
    gateway::{approval_id, text},
    unmarked,
};

struct Cluster {
    nginx: Daemon,
    replicas: [Daemon; 2],
    database: SqlServer,
    office: Office,
}

impl Cluster {
    fn start(settings: &str) -> Self {
        let (database, office) = (SqlServer::start(Engine::Postgres), Office::new(&format!("{settings}\n{TOKENS}")));
        let replicas = [0, 1].map(|_| office.serve_http(&["--store", &database.url()]));
        let port = free_port();
        let site = std::fs::read_to_string(repo("examples/nginx.conf")).unwrap();
        let ports = [(":8080", port), (":8081", replicas[0].port), (":8082", replicas[1].port)];
        let site = ports.iter().fold(site, |site, (shown, real)| site.replace(shown, &format!(":{real}")));
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let head = "daemon off; master_process off; pid nginx.pid; events {}";
        office.write(
            "nginx.conf",
            format!("{head} http {{ log_format to $upstream_addr; access_log went to; {folders}\n{site} }}"),
        );
        let mut nginx = Command::new("/usr/sbin/nginx");
        let nginx = Daemon::start_on(port, nginx.args(["-e", "errors", "-c", "nginx.conf", "-p"]).arg(office.path("")));
        Cluster { nginx, replicas, database, office }
    }

    fn ferrule(&self, args: &[&str]) -> Command {
        let mut command = self.office.ferrule(args);
        command.env("FERRULE_STORE", self.database.url());
        command
    }

    /// `work` makes two requests, and nginx must have sent them to different replicas.
    fn across<T>(&self, work: impl FnOnce() -> T) -> T {
        let went =
            || std::fs::read_to_string(self.office.path("went")).unwrap().lines().map(String::from).collect::<Vec<_>>();
        // nginx writes a request's line before it takes the next one.
        let settled = || (send(HTTP.get(self.nginx.url()).header("content-length", "x")), went()).1;
        let before = settled().len();
        let outcome = work();
        let replicas: HashSet<_> = settled().split_off(before).into_iter().filter(|it| it != "-").collect();
        assert_eq!(replicas.len(), 2, "{replicas:?}");
        outcome
    }
}

#[test]
fn any_replica_answers_any_modern_request() {
    let settings = format!(
        "databases.shop = {:?}\nrules.allow = ['jobs__*']\n{}calls_per_minute = 600\n{}calls_per_minute = 2",
        repo("examples/shop.db"),
        jobs(),
        Office::server("scarce", ""),
    );
    let cluster = Cluster::start(&settings);
    let (ada, bob) =
        (Member::named(&cluster.nginx.url(), "ada").with(with_tasks()), Member::named(&cluster.nginx.url(), "bob"));

    let (yes, ran) = cluster.across(|| {
        let yes = agreeing("office__write", &ada.call("office__write", json!({})));
        (yes.clone(), ada.request("tools/call", yes))
    });
    assert_eq!(unmarked(text(&ran)), "write");
    cluster.across(|| (0..2).for_each(|_| assert_has!(ada.request("tools/call", yes.clone()), "has been used")));
    assert_eq!(cluster.office.runs("write"), 1);

    cluster.ferrule(&["approve", "--yes", approval_id(&bob.call("office__write", json!({})))]).ok();
    cluster.across(|| [0, 1].map(|_| bob.call("office__write", json!({}))));
    assert_eq!(cluster.office.runs("write"), 2, "a released call runs once too");

    let page = cluster.across(|| {
        let large = ada.call("office__say", json!({"text": "竹 ".repeat(40_000)}));
        ada.call("read_result", json!({"uri": large["content"][2]["uri"], "offset": 150_000}))
    });
    assert_has!(page, "竹 竹", "That is the end");

    let leak =
        cluster.across(|| (bob.call("query", json!({"sql": "SELECT 1"})), bob.call("office__search", json!({}))).1);
    assert_has!(text(&leak), "could send out private data");

    let scarce = || bob.exchange("tools/call", json!({"name": "scarce__say"})).status;
    assert_eq!(cluster.across(|| [scarce(), scarce(), scarce(), scarce()]), [200, 200, 429, 429]);

    // A task lives in the child of the first replica, and is followed, answered and cancelled through the second.
    let [first, second] = cluster.replicas.each_ref().map(|it| Member::named(&it.url(), "ada").with(with_tasks()));
    let start = |tool, arguments| json!({"taskId": first.call(tool, arguments)["taskId"]});
    let reaches = |task: &Value, status: &str| {
        eventually(status, || second.request("tasks/get", task.clone())["status"] == status);
        second.request("tasks/get", task.clone())
    };
    let task = start("jobs__confirm_delete", json!({}));
    let key = reaches(&task, "input_required")["inputRequests"].as_object().unwrap().keys().next().unwrap().clone();
    second.request(
        "tasks/update",
        json!({"taskId": task["taskId"], "inputResponses": {key: {"action": "accept", "content": {"confirm": true}}}}),
    );
    assert_eq!(unmarked(text(&reaches(&task, "completed")["result"])), "Deleted.");
    let task = start("jobs__slow_compute", json!({"seconds": 600}));
    second.request("tasks/cancel", task.clone());
    reaches(&task, "cancelled");

    let session = ada.open_session();
    assert!((0..4).all(|_| ada.in_session(&session, "tools/list", json!({})).status == 200), "a session stays on one");

    let task = start("jobs__slow_compute", json!({"seconds": 600}));
    cluster.replicas[0].signal("KILL");
    assert_has!(reaches(&task, "failed"), "interrupted");
    assert_has!(cluster.ferrule(&["stats"]).ok(), "office__write");
    assert!(!cluster.office.path("state/ferrule.db").exists(), "nothing was kept anywhere else");
}

#[test]
fn every_answered_call_is_on_record_when_a_replica_is_killed_under_load() {
    let cluster = Cluster::start("rules.allow = ['office__write']");
    let (ada, sent, is_over) =
        (Member::named(&cluster.nginx.url(), "ada"), AtomicUsize::new(0), AtomicBool::new(false));
    let load = || {
        let numbers = std::iter::repeat_with(|| sent.fetch_add(1, Relaxed)).take_while(|_| !is_over.load(Relaxed));
        let call = |number: usize| {
            let params = json!({"name": (["office__say", "office__write"][number % 2]), "arguments": {"text": number.to_string()}});
            (number, ada.exchange("tools/call", params).body.contains("untrusted"))
        };
        numbers.map(call).collect::<Vec<_>>()
    };
    let calls: Vec<_> = std::thread::scope(|all| {
        let clients: Vec<_> = (0..16).map(|_| all.spawn(load)).collect();
        eventually("the load is on", || sent.load(Relaxed) > 400);
        cluster.replicas[0].signal("KILL");
        eventually("the other carries on", || sent.load(Relaxed) > 1000);
        is_over.store(true, Relaxed);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let records = cluster.ferrule(&["audit", "--json"]).ok();
    let records: Vec<Value> = records.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let on_record: HashSet<usize> = (records.iter().filter(|record| record["outcome"] == "ok"))
        .map(|record| record["result"]["content"][0]["text"].as_str().unwrap().parse().unwrap())
        .collect();
    let (answered, lost): (Vec<_>, Vec<_>) = calls.into_iter().partition(|(_, is_answered)| *is_answered);
    assert!(answered.iter().all(|(number, _)| on_record.contains(number)));
    assert!(lost.len() <= 48 && answered.len() > 900, "{} lost, {} answered", lost.len(), answered.len());
    let writes = records.iter().filter(|record| record["tool"] == "office__write").count();
    assert!(writes >= cluster.office.runs("write"), "what may have effects is on record before it runs");
}

#[test]
fn a_replica_is_ready_while_its_store_is_and_drains_on_sigterm() {
    let mut cluster = Cluster::start("");
    let ada = Member::named(&cluster.replicas[0].url(), "ada");
    let probes = || ["/healthz", "/readyz"].map(|path| send(HTTP.get(ada.url.replace("/mcp", path))).status);
    assert_eq!(probes(), [200, 200]);
    ada.tools();
    cluster.database.stop();
    assert_eq!(probes(), [200, 503]);
    assert_has!(ada.call("office__say", json!({})), "cannot be recorded");
    cluster.database.resume();
    assert_eq!(probes(), [200, 200]);

    let slow = std::thread::scope(|all| {
        let slow = all.spawn(|| ada.call("office__pid", json!({"pause": 1.5})));
        eventually("the call runs", || cluster.office.runs("pid") == 1);
        cluster.replicas[0].signal("TERM");
        eventually("it takes no more", || probes() == [0, 0]);
        slow.join().unwrap()
    });
    assert!(unmarked(text(&slow)).parse::<u32>().is_ok() && cluster.replicas[0].child.wait().unwrap().success());
    assert_has!(cluster.ferrule(&["audit", "--last", "1"]).ok(), "ok", "office__pid");

    let mut nosy = cluster.ferrule(&[
        "serve",
        "--http",
        "0",
        "--config",
        "ferrule.toml",
        "--db",
        &cluster.database.url().replace("127.0.0.1", "localhost"),
    ]);
    assert_has!(nosy.fails(4), "is also the store");
}
