//! Under a cap on memory, each kind of abuse gets a refusal or a bounded cost, and another caller is served meanwhile.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use testkit::{PATIENCE, Wire, assert_has, eventually, memory_mib};

use super::*;
use crate::{FERRULE, Run, gateway::text};

fn office() -> Office {
    Office::new(&format!(
        "basics = true\n{TOKENS}[servers.rude]\ncommand = {:?}\nargs = [{:?}]",
        testkit::python(),
        peer("rude_server.py")
    ))
}

/// With 1 GiB, and the soft limit on descriptors that many systems start with.
fn capped(office: &Office, args: &[&str]) -> Command {
    let mut command = Command::new("prlimit");
    command.args(["--data=1073741824", "--nofile=1024:", FERRULE, "serve", "--config", "ferrule.toml"]).args(args);
    command.current_dir(office.path("")).env("FERRULE_HOME", office.path("state")).env("HF_HUB_OFFLINE", "1");
    command
}

/// Runs `abuse` as ada while bob keeps calling, and checks the most memory that the server has held.
fn endure(most_mib: f64, abuse: impl FnOnce(&Member, &Daemon)) {
    let office = office();
    let server = Daemon::start(&capped(&office, &["--http", "{port}"]));
    let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&server.url(), name));
    ada.tools();
    let (before, is_over) = (memory_mib(server.child.id(), "VmHWM"), AtomicBool::new(false));
    std::thread::scope(|all| {
        all.spawn(|| {
            for is_last in std::iter::repeat_with(|| is_over.load(Relaxed)) {
                let call = bob.prepare("tools/call", json!({"name": "calculator", "arguments": {"expression": "6*7"}}));
                assert_has!(text(&send(call.timeout(PATIENCE / 3)).outcome()), "42");
                if is_last {
                    return;
                }
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| abuse(&ada, &server)));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    let grown = memory_mib(server.child.id(), "VmHWM") - before;
    assert!(grown < most_mib, "it grew by {grown} MiB");
}

/// Sends a request's head, and leaves the rest to the test.
fn raw_post(member: &Member, server: &Daemon, headers: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let common =
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nmcp-protocol-version: 2026-07-28";
    write!(socket, "{common}\r\nauthorization: Bearer {}\r\n{headers}", member.token).unwrap();
    socket
}

#[test]
fn an_endless_body_header_or_reply() {
    endure(300.0, |ada, server| {
        let megabyte = "x".repeat(1 << 20);
        for (head, part) in [
            ("transfer-encoding: chunked\r\n\r\n", format!("100000\r\n{megabyte}\r\n")),
            ("endless: ", megabyte.clone()),
        ] {
            let mut socket = raw_post(ada, server, head);
            let sent = std::iter::repeat_with(|| socket.write_all(part.as_bytes()))
                .take(2000)
                .take_while(Result::is_ok)
                .count();
            assert!(sent < 100, "it took {sent} MiB");
        }
        assert_has!(ada.call("rude__endless", json!({})), "over the limit");
        // The line never ends, so nothing else can come from that process.
        eventually("the server is started afresh", || {
            send(ada.prepare("tools/call", json!({"name": "rude__mirror"})).timeout(Duration::from_secs(1)))
                .body
                .contains("structuredContent")
        });
    });
}

#[test]
fn an_endless_line_and_a_client_that_never_reads_on_stdio() {
    let office = office();
    let mut wire = Wire::spawn(&mut capped(&office, &[]));
    let (pid, megabyte) = (wire.child.as_ref().unwrap().id(), vec![b'x'; 1 << 20]);
    (0..1500).for_each(|_| wire.write(&megabyte));
    assert_has!(wire.receive(), "over the limit");
    wire.send("");
    assert_has!(wire.ask(modern(1, "tools/list", json!({}))), "calculator");
    assert!(memory_mib(pid, "VmHWM") < 300.0);

    let piped = std::process::Stdio::piped;
    let mut deaf = capped(&office, &[]).stdin(piped()).stdout(piped()).spawn().unwrap();
    let (mut input, sent) = (deaf.stdin.take().unwrap(), std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0)));
    let counted = sent.clone();
    std::thread::spawn(move || {
        while writeln!(input, "{}", modern(counted.fetch_add(1, Relaxed), "tools/list", json!({}))).is_ok() {}
    });
    eventually("it stops reading", || {
        let before = sent.load(Relaxed);
        std::thread::sleep(Duration::from_millis(1500));
        before > 500 && sent.load(Relaxed) == before
    });
    assert!(memory_mib(deaf.id(), "VmHWM") < 300.0);
    deaf.kill().and_then(|()| deaf.wait()).unwrap();
}

#[test]
fn deep_nesting_and_a_schema_built_to_be_slow() {
    endure(100.0, |ada, _| {
        let deep = modern(1, "tools/call", json!({"name": "rude__mirror", "arguments": {"x": "DEEP"}})).to_string();
        let deep = deep.replace(r#""DEEP""#, &("[".repeat(1_000_000) + &"]".repeat(1_000_000)));
        assert_has!(send(ada.post(&json!({})).body(deep)).body, "more than 128 levels");
        assert_has!(ada.call("rude__deep", json!({})), "more than 128 levels");
        assert_has!(ada.call("rude__slow", json!({"x": 1, "y": "a".repeat(5000) + "b"})), "structuredContent");
        assert_has!(ada.call("search_tools", json!({"query": "rude__slow"})), "rude__slow");
    });
    let office = office();
    for command in [&["tools"][..], &["call", "rude__slow", "x=1"]] {
        assert_has!(office.ferrule(command).args(["--config", "ferrule.toml"]).ok(), "slow");
    }
    assert_has!(office.ferrule(&["lint", "--config", "ferrule.toml"]).run().stdout, "rude__slow");
}

#[test]
fn a_flood_of_notifications_for_a_reader_that_never_reads() {
    endure(100.0, |ada, server| {
        let open = |method: &str, params: Value| {
            let body = modern(1, method, params).to_string();
            let head = format!(
                "mcp-method: {method}\r\nmcp-name: rude__flood\r\nconnection: close\r\ncontent-length: {}",
                body.len()
            );
            raw_post(ada, server, &format!("{head}\r\n\r\n{body}"))
        };
        let _listener = open("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
        let mut deaf = open("tools/call", json!({"name": "rude__flood", "_meta": {"progressToken": 1}}));
        let session = ada.open_session();
        let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
        assert!((0..2000).all(|_| send(ada.post(&cancel).header("mcp-session-id", &session)).status == 202));
        std::thread::sleep(Duration::from_secs(3));
        let mut heard = String::new();
        deaf.read_to_string(&mut heard).unwrap();
        assert!(heard.len() < 300 << 20 && heard.contains("over"), "the result comes, after {} bytes", heard.len());
    });
}

#[test]
fn five_thousand_idle_connections() {
    Command::new("prlimit").args(["--nofile=8192:", "--pid", &std::process::id().to_string()]).ok();
    endure(150.0, |ada, server| {
        let idle: Vec<_> = (0..5000).map(|_| TcpStream::connect(("127.0.0.1", server.port)).unwrap()).collect();
        let fresh = mcp_ferrule::http_client().no_proxy().timeout(PATIENCE / 3).build().unwrap();
        assert_eq!(send(fresh.get(ada.url.replace("/mcp", "/healthz"))).status, 200);
        drop(idle);
    });
}
