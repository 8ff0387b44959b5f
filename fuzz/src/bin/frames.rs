//! Messages mean what `serde_json` reads and survive being written. Lines do not depend on how input is cut.
#![no_main]

use ferrule_fuzz::{json_text, pieces, reference};
use mcp_ferrule_wire::{Frame, Id, Line, LineBuffer, Malformed, Message, Object, code, write_response};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_frame(input);
    // Below and above the part of a long line that is searched for its id.
    for limit in [24, 600] {
        check_lines(input, limit);
    }
});

fn check_frame(input: &[u8]) {
    let (frame, text) = (Frame::parse(input.to_vec().into()), json_text(input));
    let is_syntax_error = matches!(&frame, Frame::Single(Err(refusal)) if refusal.error.code() == code::PARSE_ERROR);
    let (value, is_batch) = (text.and_then(reference), matches!(frame, Frame::Batch(_)));
    assert!(!(is_syntax_error && value.is_some()));
    for (index, message) in frame.into_messages().enumerate() {
        let Ok(message) = message else { continue };
        // In a batch, text that is too deep spoils only its own message.
        assert!(text.is_some() || is_batch);
        let line = written(&message);
        assert!(json_text(&line).is_some() && !line.contains(&b'\n') && !line.contains(&b'\r'));
        let Frame::Single(Ok(again)) = Frame::parse(line.clone().into()) else { panic!("{}", line.escape_ascii()) };
        assert_eq!(written(&again), line);
        if let Some(value) = &value {
            check_meaning(&message, if is_batch { &value[index] } else { value });
        }
    }
}

fn written(message: &Message) -> Vec<u8> {
    let mut line = Vec::new();
    match message {
        Message::Request(id, request) => request.write(Some(id), &mut line),
        Message::Notification(request) => request.write(None, &mut line),
        Message::Response(id, outcome) => write_response(id.as_ref(), outcome, &mut line),
    }
    line
}

fn id_value(id: &Id) -> Value {
    id.to_json().decode().unwrap()
}

fn check_meaning(message: &Message, sent: &Value) {
    let same = |object: &Object, sent: &Value| {
        assert_eq!(object.decode::<Value>().unwrap(), if sent.is_null() { json!({}) } else { sent.clone() });
    };
    assert_eq!(sent["jsonrpc"], "2.0");
    match message {
        Message::Request(id, _) | Message::Response(Some(id), _) => assert_eq!(id_value(id), sent["id"]),
        Message::Notification(_) => assert_eq!(sent.get("id"), None),
        Message::Response(None, _) => {}
    }
    match message {
        Message::Request(_, request) | Message::Notification(request) => {
            let mut params = sent["params"].clone();
            let meta = params.as_object_mut().and_then(|params| params.remove("_meta"));
            assert_eq!(request.method.as_str(), sent["method"]);
            same(&request.params, &params);
            same(&request.meta, &meta.unwrap_or_default());
        }
        Message::Response(_, Ok(result)) => {
            assert!(sent["error"].is_null());
            same(result, &sent["result"]);
        }
        Message::Response(_, Err(_)) => assert!(!sent["error"].is_null()),
    }
}

fn check_lines(input: &[u8], limit: usize) {
    let is_kept = |line: &&[u8]| line.len() > limit || !line.trim_ascii().is_empty();
    let wanted: Vec<_> = input.split(|byte| *byte == b'\n').filter(is_kept).collect();
    for lines in [lines_of(input.chunks(4096), limit), lines_of(pieces(input, 16), limit)] {
        assert_eq!(lines.len(), wanted.len());
        for (line, wanted) in lines.iter().zip(&wanted) {
            match line {
                Line::Text(text) => assert!(wanted.len() <= limit && text == wanted.trim_ascii_end()),
                Line::TooLong(refusal) => {
                    assert!(wanted.len() > limit);
                    check_refusal(refusal, wanted);
                }
            }
        }
    }
}

/// A refusal may lack the id, but with a wrong one it would fail another call.
fn check_refusal(refusal: &Malformed, line: &[u8]) {
    if let Some(found) = &refusal.id
        && let Frame::Single(Ok(Message::Request(id, _) | Message::Response(Some(id), _))) =
            Frame::parse(line.to_vec().into())
    {
        assert_eq!(*found, id);
    }
}

fn lines_of<'a>(reads: impl Iterator<Item = &'a [u8]>, limit: usize) -> Vec<Line> {
    let (mut buffer, mut lines) = (LineBuffer::new(limit), Vec::new());
    for read in reads.chain([&[][..]]) {
        buffer.space()[..read.len()].copy_from_slice(read);
        buffer.filled(read.len());
        lines.extend(std::iter::from_fn(|| buffer.next_line()));
    }
    lines
}
