//! Counting in text.

use mcp_ferrule::prelude::*;
use unicode_segmentation::UnicodeSegmentation;

#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Words,
    Characters,
    Lines,
    All,
}

/// Use it to count a text's words, characters or lines. A character is what a reader sees as one, spaces too.
/// Each Chinese character counts as a word; punctuation does not.
#[tool(read_only, closed_world)]
pub fn analyze_text(text: String, #[arg(default = Operation::All)] operation: Operation) -> String {
    type Count = fn(&str) -> usize;
    let counts: [(Operation, &str, Count); 3] = [
        (Operation::Words, "words", count_words),
        (Operation::Characters, "characters", |text| text.graphemes(true).count()),
        (Operation::Lines, "lines", |text| text.lines().count()),
    ];
    let wanted = counts.iter().filter(|(kind, ..)| operation == *kind || operation == Operation::All);
    wanted.map(|(_, name, count)| format!("{name}: {}", count(&text))).collect::<Vec<_>>().join("\n")
}

/// Unicode's words, except that those joined by a hyphen are one, as in every word processor.
fn count_words(text: &str) -> usize {
    let is_spaced = |word: &str| word.chars().all(|c| c < '\u{2e80}');
    let (mut count, mut previous_end) = (0, None);
    for (at, word) in text.unicode_word_indices() {
        count += usize::from(!(is_spaced(word) && previous_end.is_some_and(|end| &text[end..at] == "-")));
        previous_end = is_spaced(word).then_some(at + word.len());
    }
    count
}
