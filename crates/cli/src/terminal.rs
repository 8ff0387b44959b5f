//! Output. Text from tools and servers stays text: it cannot move the cursor, set colours or reorder a line.

use std::{
    fmt::Write as _,
    io::{IsTerminal, Write},
};

use mcp_ferrule::{Json, model::Content};

use crate::exit::{Exit, Failure};

fn is_dangerous(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with control characters written as JSON would escape them.
pub fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").chars().fold(String::with_capacity(text.len()), |mut safe, c| {
        let _ = if is_dangerous(c) { write!(safe, "\\u{:04x}", c as u32) } else { safe.write_char(c) };
        safe
    })
}

/// `text` such that it cannot pass for several lines of ours. `print` takes care of the rest.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

/// Whether there is a person to ask.
pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal()
}

/// Asks a person, and gives the first letter of the answer if it is one of `letters`.
pub fn choose(question: &str, letters: &str) -> Result<Option<char>, Failure> {
    write(format!("{}: ", harmless(question)).as_bytes())?;
    let answer = std::io::stdin().lines().next().and_then(Result::ok).ok_or(Exit::Interrupted.because(""))?;
    Ok(answer.trim().to_lowercase().chars().next().filter(|letter| letters.contains(*letter)))
}

pub fn write(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        // The reader has seen enough, as `head` does.
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Exit::Unavailable.because(format!("Cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints `text` as whole lines.
pub fn print(text: &str) -> Result<(), Failure> {
    let end = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    write((harmless(text) + end).as_bytes())
}

/// Prints one line of JSON. The escapes change no value, as such characters can only stand in strings.
pub fn print_json(json: &Json) -> Result<(), Failure> {
    print(json.text())
}

/// A block as a person reads it.
pub fn describe(block: &Content) -> String {
    let binary = |kind, mime_type: &str, data: &str| {
        format!("[{kind} {mime_type}, about {} bytes; --json has the data]", data.len() / 4 * 3)
    };
    match block {
        Content::Text { text, .. } => text.clone(),
        Content::Image { data, mime_type, .. } => binary("image", mime_type, data),
        Content::Audio { data, mime_type, .. } => binary("audio", mime_type, data),
        Content::ResourceLink(link) => format!("[link {}]", link.uri),
        Content::Resource { resource, .. } => resource.text.clone().unwrap_or_else(|| {
            binary(
                "resource",
                resource.mime_type.as_deref().unwrap_or(&resource.uri),
                resource.blob.as_deref().unwrap_or_default(),
            )
        }),
        Content::Other(value) => value.to_string(),
    }
}
