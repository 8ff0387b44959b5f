//! The store's file: when it is deleted, copied, full or pruned.

use serde_json::json;
use testkit::{assert_has, eventually};

use super::{Office, notes::notes, text};
use crate::{FERRULE, Run, isolated};

#[test]
fn a_deleted_state_folder_is_made_anew_before_the_next_call_runs() {
    let office = Office::new("");
    let mut agent = office.serve(&["--allow", "*"]);
    agent.call("office__write", json!({"text": "before"}));
    std::fs::remove_dir_all(office.path("state")).unwrap();
    assert_has!(text(&agent.call("office__write", json!({"text": "after"}))), "after");
    assert_eq!(office.records().pop().unwrap()["arguments"]["text"], "after");
}

#[test]
fn after_a_clean_exit_a_copy_of_the_file_has_every_record() {
    let (office, copy) = (Office::new(""), Office::new(""));
    let mut agent = office.serve(&[]);
    agent.call("office__say", json!({}));
    agent.wire.finish();
    agent.wire.child.take().unwrap().wait().unwrap();
    office.ferrule(&["call", "--basics", "calculator", "expression=1+1"]).ok();
    std::fs::create_dir(copy.path("state")).unwrap();
    std::fs::copy(office.path("state/ferrule.db"), copy.path("state/ferrule.db")).unwrap();
    assert_eq!(copy.records().len(), 2);
}

#[test]
fn pruning_shrinks_the_file_while_calls_go_on_and_takes_expired_results_with_it() {
    let office = Office::with(&format!("results.keep_seconds = 0.5\n{}", notes("notes", "", "")));
    let mut agent = office.serve(&[]);
    for number in 0..20 {
        agent.call("notes__look", json!({"text": format!("row {number:6}"), "times": 100_000}));
    }
    std::thread::sleep(std::time::Duration::from_millis(600));
    let size = || {
        ["", "-wal"]
            .iter()
            .filter_map(|end| office.path(&format!("state/ferrule.db{end}")).metadata().ok())
            .map(|it| it.len())
            .sum::<u64>()
    };
    assert!(size() > 20 << 20);
    let mut pruning =
        office.ferrule(&["audit", "prune", "--before", "0s"]).stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually("it is pruned", || {
        assert_has!(text(&agent.call("notes__look", json!({}))), "look");
        pruning.try_wait().unwrap().is_some()
    });
    assert!(pruning.wait().unwrap().success() && size() < 10 << 20, "{} bytes", size());
    let store = rusqlite::Connection::open(office.path("state/ferrule.db")).unwrap();
    assert_eq!(store.query_row("SELECT count(*) FROM kept", [], |row| row.get::<_, i64>(0)), Ok(0));
}

#[test]
fn on_a_full_disk_doctor_says_so_and_pruning_works() {
    let office = Office::new("");
    let script = r#"
        mkdir state && mount -t tmpfs -o size=24m tmpfs state || exit 9
        for n in 1 2 3 4 5 6 7 8; do "$0" call --basics analyze_text "text=$(seq 20000 | tr '\n' ' ')" >/dev/null; done
        cat /dev/zero >state/filler 2>/dev/null
        "$0" doctor --basics; echo "doctor: $?"
        "$0" audit prune --before 0s; echo "prune: $?"
        "$0" call --basics calculator expression=6*7"#;
    let mut command = isolated("unshare");
    command
        .args(["-rm", "sh", "-c", script, FERRULE])
        .current_dir(office.path(""))
        .env("FERRULE_HOME", office.path("state"));
    assert_has!(command.ok(), "free some space", "doctor: 4", "Deleted 8 records", "prune: 0", "42");
}
