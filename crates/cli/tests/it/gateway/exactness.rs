//! Any JSON comes through the gateway, both ways and into the record, exactly as it was written.

use testkit::{Wire, modern, peer, python};

use super::*;

const NUMBERS: [&str; 10] = [
    "0",
    "-0",
    "1.10",
    "1e400",
    "-1E-400",
    "9007199254740993",
    "0.1000000000000000055",
    "123456789012345678901234567890",
    "2.0",
    "5e+0",
];
#[rustfmt::skip]
const LETTERS: [&str; 16] = [
    "a", " ", "é", "竹", "🍵", "\u{2028}", "\u{7f}", r"\n", r#"\""#, r"\\", r"\/", r"\u0000", r"\u00E9", r"\ud83c\udf75", r"\ud83c",
    "a run of letters that is longer than one block",
];

fn any_json(random: &mut fastrand::Rng, depth: usize) -> String {
    let string = |random: &mut fastrand::Rng| {
        format!(r#""{}""#, (0..random.usize(..12)).map(|_| LETTERS[random.usize(..16)]).collect::<String>())
    };
    let space = ["", " ", "\t "][random.usize(..3)];
    let mut several = |each: &dyn Fn(&mut fastrand::Rng) -> String| {
        (0..random.usize(..5)).map(|_| each(random)).collect::<Vec<_>>().join(&format!("{space},"))
    };
    let [list, object] = [false, true].map(|has_keys| match (depth, has_keys) {
        (0, _) => String::new(),
        (_, false) => several(&|random| any_json(random, depth - 1)),
        // Keys may repeat here, as nothing of ours reads them.
        (_, true) => several(&|random| format!("{}{space}:{}", string(random), any_json(random, depth - 1))),
    });
    match random.u8(..6) {
        0 => NUMBERS[random.usize(..10)].into(),
        1 => ["true", "false", "null"][random.usize(..3)].into(),
        2 => string(random),
        3 => format!("[{space}{list}]"),
        _ => format!("{{{object}{space}}}"),
    }
}

#[test]
fn any_json_survives_in_both_eras_with_and_without_the_guard() {
    let mut random = fastrand::Rng::with_seed(9);
    for (flags, is_modern) in [(&[][..], true), (&[], false), (&["--transparent"], true), (&["--transparent"], false)] {
        let office = Office::new("");
        let mut wire =
            Wire::spawn(office.ferrule(&["serve"]).args(flags).args(["--", &python(), &peer("rude_server.py")]));
        let params =
            json!({"name": "mirror", "arguments": {"value": "ANY"}, "novel": "ANY", "_meta": {"x/novel": "ANY"}});
        let request = match is_modern {
            true => modern(1, "tools/call", params),
            false => {
                (
                    wire.initialize("2025-11-25", json!({})),
                    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}),
                )
                    .1
            }
        };
        let values: Vec<_> =
            std::iter::repeat_with(|| any_json(&mut random, 3)).filter(|text| text.len() < 3000).take(150).collect();
        for value in &values {
            wire.send(request.to_string().replace(r#""ANY""#, value));
            let reply = wire.line().unwrap();
            for key in ["value", "novel", "x/novel"] {
                assert!(reply.contains(&format!(r#""{key}":{value}"#)), "{key}: {value}\n{reply}");
            }
        }
        // The terminal gets DEL as an escape, which is the same value.
        let records = office.ferrule(&["audit", "--json"]).ok().replace(r"\u007f", "\u{7f}");
        assert_eq!(records.lines().count(), values.len());
        for (record, value) in records.lines().zip(values) {
            assert_eq!(record.matches(&format!(r#""arguments":{{"value":{value}}}"#)).count(), 2, "{value}\n{record}");
        }
    }
}
