//! `ferrule console`, in headless Chromium. The screenshots are left in `target/tmp/console`.

use testkit::{Wire, assert_has};

use super::*;
use crate::{
    Run,
    gateway::{approval_id, text},
    unmarked,
};

const MARKUP: &str = "<img src=x onerror=\"document.title='broken'\"><script>document.title='broken'</script>";

#[test]
fn a_person_watches_searches_and_decides_and_all_text_stays_text() {
    let office = Office::new(&format!("basics = true\n{TOKENS}"));
    let mut console = Wire::spawn(&mut office.ferrule(&["console"]));
    let url = console.line().unwrap();
    let (origin, _) = url.split_once("/?token=").unwrap();
    for path in ["/", "/?token=0", "/api/calls", "/api/waiting?token=", "/api/stats?hours=1"] {
        assert_eq!(send(HTTP.get(format!("{origin}{path}"))).status, 401, "{path}");
    }
    assert_eq!(send(HTTP.get(&url).header("host", "rebound.example")).status, 403);
    let shots = concat!(env!("CARGO_TARGET_TMPDIR"), "/console");
    let browse = |scene: &str| Command::new(node()).args([&peer("console.mjs"), scene, &url, shots]).ok();
    browse("empty");

    office.serve(&[]).tools();
    office.write("description", format!("Changed {MARKUP}\u{202e}"));
    let server = office.serve_http(&[]);
    let [ada, bob] = ["ada", "bob"].map(|name| Member::named(&server.url(), name));
    ada.tools();
    for number in 0..60 {
        ada.call("calculator", json!({"expression": format!("1/{}", number % 6)}));
    }
    bob.call("office__say", json!({"text": MARKUP, "exact": 12345678901234567891_u64}));
    bob.call(&MARKUP.replace(' ', "/"), json!({}));
    let crash = |member: &Member| member.call("office__crash", json!({"why": MARKUP}));
    let refused = approval_id(&crash(&bob)).to_owned();
    approval_id(&crash(&ada));
    browse("busy");

    assert_has!(text(&crash(&bob)), "declined");
    assert_ne!(approval_id(&crash(&bob)), refused, "the refused call must be asked for afresh");
    assert_eq!(office.runs("crash"), 0);
    crash(&ada);
    assert_eq!(office.runs("crash"), 1, "the accepted one runs");
    assert!(ada.tools().contains(&"office__write".into()), "the accepted tool is back");
    assert_eq!(unmarked(text(&ada.call("office__say", json!({})))), "say");
    assert_has!(office.ferrule(&["approve", "--list"]).ok(), "no standing rules");
}
