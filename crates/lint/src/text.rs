//! Words and phrases, in English and Chinese.

use mcp_ferrule::is_invisible;

pub fn is_han(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}')
}

/// Text reduced to lower-case words between single spaces, so that a phrase is found however it is laid out.
pub struct Prose(String);

impl Prose {
    pub fn new(text: &str) -> Self {
        let mut prose = String::from(" ");
        for c in text.chars().filter(|&c| !matches!(c, '\'' | '’') && !is_invisible(c)) {
            if c.is_alphanumeric() {
                prose.extend(c.to_lowercase());
            } else if !prose.ends_with(' ') {
                prose.push(' ');
            }
        }
        prose.push(' ');
        Prose(prose)
    }

    /// The first of `phrases` that occurs. They are separated by `|`.
    pub fn find<'a>(&self, phrases: &'a str) -> Option<&'a str> {
        phrases.split('|').find(|phrase| {
            // Chinese has no spaces between words.
            let is_whole = |at: usize| self.0[..at].ends_with(' ') && self.0[at + phrase.len()..].starts_with(' ');
            self.0.contains(phrase) && self.0.match_indices(phrase).any(|(at, _)| !phrase.is_ascii() || is_whole(at))
        })
    }

    /// The first of `phrases` that comes within a few words after one of `leads`.
    pub fn find_after<'a>(&self, leads: &str, phrases: &'a str) -> Option<&'a str> {
        const REACH: usize = 45;
        let mut places = leads.split('|').flat_map(|lead| self.0.match_indices(lead));
        places.find_map(|(at, _)| Prose::new(&self.0[at..].chars().take(REACH).collect::<String>()).find(phrases))
    }

    pub fn has(&self, phrases: &str) -> bool {
        self.find(phrases).is_some()
    }
}

/// Lower-case words, also split at camelCase. Each Chinese character is one.
pub fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in text.chars() {
        if c.is_alphanumeric() {
            let is_hump = previous.is_lowercase() && c.is_uppercase();
            match words.last_mut() {
                Some(word) if previous.is_alphanumeric() && !is_hump && !is_han(c) && !is_han(previous) => {
                    word.extend(c.to_lowercase());
                }
                _ => words.push(c.to_lowercase().collect()),
            }
        }
        previous = c;
    }
    words
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
