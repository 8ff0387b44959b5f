//! The parsers, against `serde_json` and against hand-picked edges.

use mcp_ferrule_wire::{Frame, Id, Json, Line, LineBuffer, Message, Method, Request, UriTemplate};
use serde_json::{Value, json};

fn any_text(rng: &mut fastrand::Rng) -> String {
    let alphabet = ['a', '"', '\\', '\n', '\r', '\0', '\u{1f}', '\u{7f}', 'é', '中', '🦀', '\u{2028}', ' ', '/'];
    (0..rng.usize(..40)).map(|_| if rng.bool() { rng.alphanumeric() } else { rng.choice(alphabet).unwrap() }).collect()
}

fn any_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
    match rng.u32(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (rng.f64() * 10_f64.powi(rng.i32(-30..30))).into(),
        4 => any_text(rng).into(),
        5 => (0..rng.usize(..4)).map(|_| any_value(rng, depth - 1)).collect(),
        _ => Value::Object((0..rng.usize(..4)).map(|_| (any_text(rng), any_value(rng, depth - 1))).collect()),
    }
}

#[test]
fn any_value_survives_a_message_on_one_line() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let params = json!({"a": any_value(&mut rng, 3), "_meta": {"m": any_value(&mut rng, 2)}});
        let sent = json!({"jsonrpc": "2.0", "id": any_text(&mut rng), "method": any_text(&mut rng), "params": params});
        let Frame::Single(Ok(Message::Request(id, request))) = Frame::parse(format!("{sent:#}").into()) else {
            panic!("{sent}")
        };
        let mut written = Vec::new();
        request.write(Some(&id), &mut written);
        assert!(!written.contains(&b'\n'));
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), sent);
        assert_eq!(Json::of(&sent).canonical().unwrap().decode::<Value>().unwrap(), sent);
    }
}

#[test]
fn damaged_text_is_json_exactly_when_serde_says_so() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..20_000 {
        let mut text = any_value(&mut rng, 3).to_string().into_bytes();
        let at = rng.usize(..text.len());
        text.splice(at..at + rng.usize(..2), rng.choice(b"{}[]\",:\\ue.-+0 \n\xff").copied().filter(|_| rng.bool()));
        let is_json =
            str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        assert_eq!(Json::from_text(text.clone()).is_ok(), is_json, "{}", text.escape_ascii());
    }
}

#[test]
fn canonical_text_keeps_digits_and_refuses_repeats() {
    let canonical = |text: &'static str| Json::from_text(text).unwrap().canonical().map(|json| json.to_string());
    assert_eq!(canonical(r#"{ "b": [1.10, 1e400], "a": "\u0041" }"#).unwrap(), r#"{"a":"A","b":[1.10,1e400]}"#);
    assert!(canonical(r#"[{"a":1,"\u0061":2}]"#).is_err());
}

#[test]
fn an_id_of_any_size_comes_back_digit_for_digit() {
    let id = Id::from_json(&Json::literal("123456789012345678901234567890")).unwrap();
    let mut written = Vec::new();
    Request::new(Method::Ping).write(Some(&id), &mut written);
    assert_eq!(written, br#"{"jsonrpc":"2.0","id":123456789012345678901234567890,"method":"ping"}"#);
}

fn lines_of(input: &[u8], limit: usize, mut chunk: impl FnMut() -> usize) -> Vec<String> {
    let (mut buffer, mut rest, mut lines) = (LineBuffer::new(limit), input, Vec::new());
    loop {
        let space = buffer.space();
        let count = chunk().min(space.len()).min(rest.len());
        space[..count].copy_from_slice(rest.split_off(..count).unwrap());
        buffer.filled(count);
        lines.extend(std::iter::from_fn(|| buffer.next_line()).map(|line| match line {
            Line::Text(text) => String::from_utf8(text.into()).unwrap(),
            Line::TooLong(refusal) => format!("too long: {}", refusal.id.map(|id| id.to_string()).unwrap_or_default()),
        }));
        if count == 0 {
            return lines;
        }
    }
}

#[test]
fn lines_do_not_depend_on_how_input_is_cut() {
    let long = "x".repeat(3000);
    let input = format!(
        "one\r\n\n  \n{{\"id\":7,\"method\":\"{long}\"}}\ntwo\n{{\"result\":{{\"id\":1,\"t\":\"{long}\"}},\"id\":\"z\"}}\n{}\nlast",
        long.repeat(9),
    );
    let mut rng = fastrand::Rng::with_seed(3);
    for most in [2, 50, 5000, 100_000] {
        let lines = lines_of(input.as_bytes(), 1000, || rng.usize(1..most));
        assert_eq!(lines, ["one", "too long: 7", "two", "too long: \"z\"", "too long: ", "last"]);
    }
}

#[test]
fn a_long_line_is_never_refused_under_another_id() {
    let long = "x".repeat(2000);
    for padding in 480..520 {
        let line = format!(r#"{{"a":"{}","id":1234,"b":"{long}"}}"#, &long[..padding]);
        let lines = lines_of(line.as_bytes(), 1000, || usize::MAX);
        assert!(lines == ["too long: 1234"] || lines == ["too long: "], "{lines:?}");
    }
    let line = format!(r#"{{"a":"{long}","id":1,"b\"id":2}}"#);
    assert_eq!(lines_of(line.as_bytes(), 1000, || usize::MAX), ["too long: "]);
}

#[test]
fn templates_match_and_decode() {
    let values = |template, uri| {
        let found = UriTemplate::parse(template).unwrap().matches(uri)?;
        Some(found.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(values("db://{schema}/{table}/schema", "db://a%2Fb/%E4%B8%AD+/schema").unwrap(), "schema=a/b table=中+");
    assert_eq!(values("file:///{+path}", "file:///a/b.txt").unwrap(), "path=a/b.txt");
    assert_eq!(values("x://{name}.json", "x://a.b.json").unwrap(), "name=a.b");
    assert_eq!(values("x://s/{id}{?a,b}", "x://s/1?b=%20").unwrap(), "id=1 b= ");
    assert_eq!(values("x://s/{id}{?a,b}", "x://s/1").unwrap(), "id=1");
    assert_eq!(values("x://{from}2{to}", "x://a%20b2c").unwrap(), "from=a b to=c");
    assert_eq!(values("x://{initial}{rest}", "x://%C3%A9t%C3%A9").unwrap(), "initial=é rest=té");
    assert_eq!(values("x://{share}", "x://100%").unwrap(), "share=100%");
    for uri in ["x://s/1/2", "x://s/", "x://s/%ff", "x://s/1?c=1", "x://s/1?a=1&a=2", "y://s/1"] {
        assert_eq!(values("x://s/{id}{?a,b}", uri), None, "{uri}");
    }
    for template in ["x://{", "x://{}", "x://{a:3}", "x://{?a}/b"] {
        assert!(UriTemplate::parse(template).is_err(), "{template}");
    }
}
