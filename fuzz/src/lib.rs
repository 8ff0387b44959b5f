//! What several targets need.

pub mod db;

use serde::de::IgnoredAny;
use serde_json::Value;

/// `input` as text without a byte order mark, if `serde_json` finds it to be well-formed, however deep.
pub fn json_text(input: &[u8]) -> Option<&str> {
    let text = str::from_utf8(input).ok()?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    serde_json::from_str::<IgnoredAny>(text).is_ok().then_some(text)
}

/// What `serde_json` makes of `text`. It has no value for half a surrogate pair, `1e400` or the deepest nesting.
pub fn reference(text: &str) -> Option<Value> {
    // `serde_json` reads an object with this key as the JSON in its string.
    serde_json::from_str(text).ok().filter(|_| !text.contains("serde_json::private"))
}

/// `input` in pieces of 1 to `most` bytes. The bytes themselves pick the sizes, so the fuzzer varies them too.
pub fn pieces(mut input: &[u8], most: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || input.split_off(..input.len().min(1 + usize::from(*input.first()?) % most)))
}

/// Replaces the environment, so that a finding depends on the input alone. Call it only from a target's `init`.
pub fn set_environment(variables: &[(&str, &str)]) {
    // SAFETY: no other thread has been started yet.
    unsafe {
        std::env::vars_os().for_each(|(name, _)| std::env::remove_var(name));
        variables.iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
}
