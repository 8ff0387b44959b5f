//! Text from a peer, made fit to show.

use std::borrow::Cow;

/// The start of `text`, for quoting a value of any size in a message.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Whether `c` shows as nothing, reorders the text around it or commands a terminal.
pub fn is_invisible(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\r' | '\t'))
        || matches!(c,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}'
            | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// `text` for a person to judge: nothing in it can start a line of its own, hide, or reorder what is around it.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => shown.extend(c.escape_default()),
            c if is_invisible(c) => shown.extend(c.escape_unicode()),
            c => shown.push(c),
        }
    }
    shown
}

/// The longest name of a tool that every model provider takes.
pub const MAX_NAME_LENGTH: usize = 64;

/// Whether every model provider takes `c` in the name of a tool.
pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

/// `name` with `_` in place of each other character. With a `suffix`, it is cut to make room for that.
pub fn portable_name(name: &str, suffix: Option<&str>) -> String {
    let clean = name.replace(|c| !is_name_character(c), "_");
    match suffix {
        Some(suffix) => format!("{:.*}_{suffix}", MAX_NAME_LENGTH - 1 - suffix.len(), clean),
        None => clean,
    }
}
