//! Minutes of mixed load on one gateway, while its servers are killed and its database is restarted.

use std::{
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use mcp_ferrule::{Client, ErrorKind, Revision};
use serde_json::{Value, json};
use testkit::{Daemon, Engine, SqlServer, is_running, memory_mib, peer, python};
use tokio::time::timeout;

use crate::{ECHO, FERRULE, measure::Result};

const CLIENTS: u64 = 16;
const KILL_EVERY: Duration = Duration::from_secs(5);
const SERVERS: usize = 3;
const POOL_SIZE: usize = 5;

#[derive(Default)]
struct Counts {
    right: AtomicU64,
    /// Answered with an error, as a server or the database was down.
    failed: AtomicU64,
    /// Given up by the client on purpose.
    cancelled: AtomicU64,
    wrong: AtomicU64,
    unanswered: AtomicU64,
    is_over: AtomicBool,
}

/// Each client connects afresh now and then, in either era.
async fn load(url: String, seed: u64, counts: Arc<Counts>) {
    let mut random = fastrand::Rng::with_seed(seed);
    while !counts.is_over.load(Relaxed) {
        let revision = if random.bool() { Revision::MODERN } else { Revision::LATEST_HANDSHAKE };
        let Ok(client) = Client::http(&url).revision(revision).connect().await else {
            counts.unanswered.fetch_add(1, Relaxed);
            continue;
        };
        for _ in (0..200).take_while(|_| !counts.is_over.load(Relaxed)) {
            let mark = random.u64(..).to_string();
            let (tool, arguments, patience_ms) = match random.u8(..100) {
                0 => ("first__echo", json!({"message": format!("{mark} {}", "long ".repeat(30_000))}), 20_000),
                1 => ("query", json!({"sql": format!("SELECT '{mark}' FROM pg_sleep(1)")}), 50),
                2..30 => ("query", json!({"sql": format!("SELECT '{mark}'")}), 20_000),
                30..45 => ("office__say", json!({"text": mark}), 20_000),
                45..70 => ("first__echo", json!({"message": mark}), 20_000),
                _ => ("second__echo", json!({"message": mark}), 20_000),
            };
            let count = match timeout(Duration::from_millis(patience_ms), client.call(tool, arguments).raw()).await {
                Ok(Ok(result)) if result.get("isError").is_some() => &counts.failed,
                Ok(Ok(result)) if result.to_json().text().contains(&mark) => &counts.right,
                Ok(Ok(_)) => &counts.wrong,
                Ok(Err(error)) if error.kind() == ErrorKind::Protocol => &counts.failed,
                Err(_) if patience_ms < 1000 => &counts.cancelled,
                _ => &counts.unanswered,
            };
            count.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        client.close().await;
    }
}

fn children(pid: u32) -> Result<Vec<String>> {
    let listed = Command::new("pgrep").args(["-P", &pid.to_string()]).output()?;
    Ok(String::from_utf8(listed.stdout)?.lines().map(String::from).collect())
}

/// Each server has a second child beside it, which ends its tree if the gateway is killed.
fn servers(pid: u32) -> Result<Vec<String>> {
    let is_reaper = |child: &String| {
        std::fs::read_to_string(format!("/proc/{child}/cmdline")).is_ok_and(|line| line.contains("ferrule-reaper"))
    };
    Ok(children(pid)?.into_iter().filter(|child| !is_reaper(child)).collect())
}

fn descriptors(pid: u32) -> Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

pub fn run() -> Result<()> {
    let minutes: u64 = std::env::var("SOAK_MINUTES").map_or(Ok(10), |text| text.parse())?;
    let (folder, echo, mut database) =
        (tempfile::tempdir()?, std::path::absolute(ECHO)?, SqlServer::start(Engine::Postgres));
    let config = format!(
        "databases.shop = {:?}\nrules.flows = [{{ from = '*', to = '*' }}]\nservers.first.command = {echo:?}\nservers.second.command = {echo:?}
         servers.office = {{ command = {:?}, args = [{:?}, '.'] }}",
        database.url(),
        python(),
        peer("office_server.py"),
    );
    std::fs::write(folder.path().join("ferrule.toml"), config)?;
    let ferrule = |args: &[&str]| -> Result<Command> {
        let mut command = Command::new(std::path::absolute(FERRULE)?);
        command.args(args).current_dir(folder.path()).env("FERRULE_HOME", folder.path()).env("FERRULE_LOG", "error");
        Ok(command)
    };
    let mut server = Daemon::start(&ferrule(&["serve", "--config", "ferrule.toml", "--http", "{port}"])?);
    let (pid, counts, runtime) = (server.child.id(), Arc::new(Counts::default()), tokio::runtime::Runtime::new()?);
    sleep(Duration::from_secs(2));
    let descriptors_before = descriptors(pid)?;
    let clients: Vec<_> = (0..CLIENTS).map(|seed| runtime.spawn(load(server.url(), seed, counts.clone()))).collect();

    println!("\n| Minute | Right replies | Errors | Memory, MiB | Descriptors | Children |\n|--:|--:|--:|--:|--:|--:|");
    let (started, mut random, mut killed, mut memory) =
        (Instant::now(), fastrand::Rng::with_seed(9), Vec::new(), Vec::new());
    for minute in 1..=minutes {
        database.stop();
        sleep(Duration::from_secs(1));
        database.resume();
        let mut samples = Vec::new();
        while started.elapsed() < Duration::from_secs(60 * minute) {
            let victim = random.choice(servers(pid)?);
            victim.iter().try_for_each(|victim| Command::new("kill").args(["-KILL", victim]).status().map(drop))?;
            killed.extend(victim);
            sleep(KILL_EVERY);
            samples.push(memory_mib(pid, "VmRSS"));
        }
        memory.push(samples.iter().sum::<f64>() / samples.len() as f64);
        let [right, failed] = [&counts.right, &counts.failed].map(|count| count.load(Relaxed));
        println!(
            "| {minute} | {right} | {failed} | {:.1} | {} | {} |",
            memory[memory.len() - 1],
            descriptors(pid)?,
            children(pid)?.len()
        );
    }
    counts.is_over.store(true, Relaxed);
    clients.into_iter().try_for_each(|client| runtime.block_on(client))?;
    drop(runtime);
    testkit::eventually("every server is back", || servers(pid).is_ok_and(|all| all.len() == SERVERS));
    sleep(Duration::from_secs(2));
    let (left, descriptors_after, (connections, busy)) = (children(pid)?, descriptors(pid)?, database.connections());
    server.signal("TERM");
    let has_ended_well = server.child.wait()?.success();

    let stats: Value = serde_json::from_slice(&ferrule(&["stats", "--json"])?.output()?.stdout)?;
    let [right, failed, cancelled, wrong, unanswered] =
        [&counts.right, &counts.failed, &counts.cancelled, &counts.wrong, &counts.unanswered]
            .map(|count| count.load(Relaxed));
    let (on_record, settled, last) =
        (stats["total"]["calls"].as_u64().unwrap_or(0), memory[memory.len() / 3], memory[memory.len() - 1]);
    // The store has three files open once it is used.
    let most_descriptors = descriptors_before + 3 + POOL_SIZE;
    let checks = [
        (
            wrong + unanswered == 0,
            format!(
                "{right} right replies, {failed} errors, {cancelled} cancelled, {wrong} wrong, {unanswered} unanswered"
            ),
        ),
        ((right + failed..=right + failed + cancelled).contains(&on_record), format!("{on_record} calls on record")),
        (last <= settled * 1.1, format!("memory {settled:.1} MiB once settled, and {last:.1} MiB in the last minute")),
        (
            descriptors_after <= most_descriptors,
            format!("{descriptors_after} descriptors at rest, of at most {most_descriptors}"),
        ),
        (
            left.len() == 2 * SERVERS && !killed.iter().chain(&left).any(|pid| is_running(pid)),
            format!("{} servers killed, no process left", killed.len()),
        ),
        (
            connections <= POOL_SIZE && busy == 0,
            format!("{connections} connections to the database at rest, {busy} busy"),
        ),
        (has_ended_well && database.connections().0 == 0, "a clean exit, with no connection left".into()),
    ];
    println!();
    checks.iter().for_each(|(holds, what)| println!("- {}: {what}", if *holds { "ok" } else { "FAILED" }));
    checks.iter().all(|(holds, _)| *holds).then_some(()).ok_or("the soak failed".into())
}
