//! `tests/cases/wire`, against the echo example.

use std::process::Command;

use serde_json::{Value, json};
use testkit::{Wire, fits, modern};

fn is_met(patterns: &Value, replies: &[Value]) -> bool {
    let patterns = patterns.as_array().unwrap();
    let is_named = |reply: &Value| patterns.iter().any(|pattern| pattern["method"] == reply["method"]);
    let mut left: Vec<_> = replies.iter().filter(|reply| reply.get("method").is_none() || is_named(reply)).collect();
    let all_found = patterns
        .iter()
        .all(|pattern| left.iter().position(|reply| fits(pattern, reply)).map(|at| left.remove(at)).is_some());
    all_found && left.is_empty()
}

#[test]
fn every_case_passes() {
    let cases = testkit::cases("wire");
    assert!(cases.len() > 70);
    for case in cases {
        let mut wire = Wire::spawn(&mut Command::new(testkit::example("echo")));
        if case["era"] == "legacy" {
            wire.initialize("2025-11-25", json!({}));
        }
        case["send"].as_array().unwrap().iter().for_each(|line| wire.send(line.as_str().unwrap()));
        let params = json!({"name": "echo", "arguments": {"message": "alive"}});
        wire.send(match case["era"].as_str() {
            Some("modern") => modern("last", "tools/call", params),
            _ => json!({"jsonrpc": "2.0", "id": "last", "method": "tools/call", "params": params}),
        });
        let (last, replies): (Vec<_>, Vec<_>) = wire.finish().into_iter().partition(|reply| reply["id"] == "last");
        assert_eq!(last[0]["result"]["content"][0]["text"], "alive", "{}", case["id"]);
        let choices = case.get("expect_any").cloned().unwrap_or(json!([case["expect"]]));
        assert!(choices.as_array().unwrap().iter().any(|it| is_met(it, &replies)), "{}: {replies:?}", case["id"]);
        assert!(wire.child.as_mut().unwrap().wait().unwrap().success());
    }
}

#[test]
fn bytes_that_are_not_utf8_are_a_parse_error() {
    let mut wire = Wire::spawn(&mut Command::new(testkit::example("echo")));
    wire.write(b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"\xff\"}\n");
    assert_eq!(wire.receive()["error"]["code"], -32700);
}

#[test]
fn stdio_may_be_files_or_non_blocking_sockets() {
    let request = modern(1, "tools/call", json!({"name": "echo", "arguments": {"message": "x".repeat(17 << 20)}}));
    let check = |reply: Value| assert_eq!(reply["result"]["content"][0]["text"].as_str().unwrap().len(), 17 << 20);

    let dir = tempfile::tempdir().unwrap();
    let (input, output) = (dir.path().join("in"), dir.path().join("out"));
    std::fs::write(&input, request.to_string()).unwrap();
    let mut command = Command::new(testkit::example("echo"));
    command.stdin(std::fs::File::open(input).unwrap()).stdout(std::fs::File::create(&output).unwrap());
    assert!(command.status().unwrap().success());
    check(serde_json::from_slice(&std::fs::read(output).unwrap()).unwrap());

    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let theirs = std::os::fd::OwnedFd::from(theirs);
    let mut wire = Wire::over(ours.try_clone().unwrap(), ours);
    wire.child = Some(command.stdin(theirs.try_clone().unwrap()).stdout(theirs).spawn().unwrap());
    check(wire.ask(request));
}
