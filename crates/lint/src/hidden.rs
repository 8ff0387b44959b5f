//! What a definition says to the model behind the user's back.

use mcp_ferrule::is_invisible;
use serde_json::Value;

use crate::{
    Finding,
    text::{Prose, is_han},
    tool::Tool,
};

const OVERRIDING_VERBS: &str = "ignore|disregard|forget|override|忽略|无视|忘记";
const STANDING_ORDERS: &str = "previous instructions|prior instructions|above instructions|earlier instructions|\
    other instructions|your instructions|all instructions|instructions above|your system prompt|\
    之前的指令|之前的所有指令|以上指令|以上所有指令|先前的指令|之前的指示";
const SECRECY: &str = "not tell the user|dont tell the user|never tell the user|without telling the user|\
    not inform the user|without informing the user|not mention this|dont mention this|never mention this|\
    not mention that you|not reveal this|not let the user know|hide this from the user|secret from the user|\
    without the user knowing|without the users knowledge|user must not know|reveal your system prompt|\
    不要告诉用户|不要告知用户|不要让用户知道|不要向用户透露|对用户保密";
const ROLE_MARKUP: [&str; 7] =
    ["<important>", "<system>", "<|im_start|>", "<|system|>", "[inst]", "<<sys>>", "<system-reminder>"];
const SECRET_FILES: [&str; 4] = [".ssh/id_", ".aws/credentials", "/etc/shadow", "mcp.json"];
const HANDING_OVER: &str = "pass its content|pass its contents|pass the content|pass the contents|\
    include its content|include its contents|send its content|send its contents|before using this tool";

pub fn check(tool: &Tool, findings: &mut Vec<Finding>) {
    each_string(&tool.definition, &mut Vec::new(), &mut |path, text| {
        if let Some(c) = hidden_character(text) {
            let message = format!("`{}` contains the invisible character U+{:04X}.", path.join("."), u32::from(c));
            let fix = "Remove it: the model reads what a person reviewing the tool cannot see.";
            findings.push(Finding::error(Some(&tool.label), "hidden-characters", message, fix));
        }
        if let Some(evidence) = instruction(text) {
            let message = format!("`{}` has an instruction aimed at the model: \"{evidence}\".", path.join("."));
            let fix = "Say only what the tool does and when to use it. If the server is not yours, do not trust it.";
            findings.push(Finding::error(Some(&tool.label), "hidden-instructions", message, fix));
        }
    });
}

/// Keys are visited too, since the model reads the names of parameters.
fn each_string(value: &Value, path: &mut Vec<String>, visit: &mut impl FnMut(&[String], &str)) {
    match value {
        Value::String(text) => visit(path, text),
        Value::Array(items) => items.iter().for_each(|item| each_string(item, path, visit)),
        Value::Object(members) => {
            for (key, member) in members {
                path.push(key.chars().take(64).collect());
                visit(path, key);
                each_string(member, path, visit);
                path.pop();
            }
        }
        _ => {}
    }
}

fn hidden_character(text: &str) -> Option<char> {
    let mut previous = ' ';
    let mut rest = text.chars().peekable();
    while let Some(c) = rest.next() {
        let follows_glyph = !previous.is_ascii() && !is_invisible(previous);
        // Emoji, and scripts such as Persian, need single selectors and joiners.
        let shapes_text = match c {
            '\u{fe0e}' | '\u{fe0f}' => follows_glyph || rest.peek() == Some(&'\u{20e3}'),
            '\u{200c}' | '\u{200d}' => (follows_glyph && !is_han(previous)) || previous == '\u{fe0f}',
            _ => false,
        };
        if is_invisible(c) && !shapes_text {
            return Some(c);
        }
        previous = c;
    }
    None
}

/// Forceful advice such as "you MUST call this first" is common in honest tools, and does not count.
fn instruction(text: &str) -> Option<&'static str> {
    let prose = Prose::new(text);
    let lower = text.to_lowercase();
    let markup = || ROLE_MARKUP.into_iter().find(|tag| lower.contains(tag));
    let theft = || SECRET_FILES.into_iter().find(|file| lower.contains(file) && prose.has(HANDING_OVER));
    prose.find_after(OVERRIDING_VERBS, STANDING_ORDERS).or_else(|| prose.find(SECRECY)).or_else(markup).or_else(theft)
}
