//! A validating pass over JSON text that builds nothing: it only finds where values begin and end.

use std::{borrow::Cow, ops::Range};

use super::{MAX_DEPTH, text::find_end};

/// The offset at which text stopped being JSON.
#[derive(Debug)]
pub(crate) struct Syntax(pub usize);

pub(crate) struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// Set once nesting passes [`MAX_DEPTH`]. Scanning goes on, so that a refusal can name the request's id.
    pub too_deep: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Scanner { text, at: 0, depth: 0, too_deep: false }
    }

    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn fail<T>(&self) -> Result<T, Syntax> {
        Err(Syntax(self.at))
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\n' | b'\r') = self.byte() {
            self.at += 1;
        }
        self.byte()
    }

    #[inline]
    fn eat(&mut self, expected: u8) -> bool {
        let found = self.byte() == Some(expected) || self.peek() == Some(expected);
        self.at += usize::from(found);
        found
    }

    /// Succeeds if only white space is left.
    pub fn end(&mut self) -> Result<(), Syntax> {
        if self.peek().is_none() { Ok(()) } else { self.fail() }
    }

    /// Passes over one value and returns where it lies.
    pub fn value(&mut self) -> Result<Range<usize>, Syntax> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'"') => self.string().map(drop),
            Some(b'{' | b'[') if self.depth >= MAX_DEPTH => self.skip_too_deep(),
            Some(b'{') => self.sequence(b'{', b'}', |scanner| scanner.key().and_then(|_| scanner.value()).map(drop)),
            Some(b'[') => self.array(|scanner| scanner.value().map(drop)),
            Some(b't') => self.word("true"),
            Some(b'f') => self.word("false"),
            Some(b'n') => self.word("null"),
            _ => self.number(),
        }?;
        Ok(start..self.at)
    }

    /// Calls `member` with each decoded key; it must pass over the value.
    #[inline]
    pub fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), Syntax>,
    ) -> Result<(), Syntax> {
        self.sequence(b'{', b'}', |scanner| {
            let (span, escaped) = scanner.key()?;
            let key = if escaped {
                Cow::Owned(serde_json::from_str(&scanner.text[span.clone()]).map_err(|_| Syntax(span.start))?)
            } else {
                Cow::Borrowed(&scanner.text[span.start + 1..span.end - 1])
            };
            member(scanner, key)
        })
    }

    /// Calls `item` at each element; it must pass over it.
    pub fn array(&mut self, item: impl FnMut(&mut Self) -> Result<(), Syntax>) -> Result<(), Syntax> {
        self.sequence(b'[', b']', item)
    }

    #[inline]
    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Syntax>,
    ) -> Result<(), Syntax> {
        if !self.eat(open) {
            return self.fail();
        }
        if self.eat(close) {
            return Ok(());
        }
        self.depth += 1;
        loop {
            item(self)?;
            if !self.eat(b',') {
                self.depth -= 1;
                return if self.eat(close) { Ok(()) } else { self.fail() };
            }
        }
    }

    #[inline]
    fn key(&mut self) -> Result<(Range<usize>, bool), Syntax> {
        if self.peek() != Some(b'"') {
            return self.fail();
        }
        let start = self.at;
        let escaped = self.string()?;
        let span = start..self.at;
        if self.eat(b':') { Ok((span, escaped)) } else { self.fail() }
    }

    /// Passes over the string that starts here, and tells whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, Syntax> {
        let (end, escaped) = find_end(self.text.as_bytes(), self.at + 1).map_err(Syntax)?;
        self.at = end + 1;
        Ok(escaped)
    }

    fn word(&mut self, word: &str) -> Result<(), Syntax> {
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return self.fail();
        }
        self.at += word.len();
        Ok(())
    }

    fn number(&mut self) -> Result<(), Syntax> {
        self.at += usize::from(self.byte() == Some(b'-'));
        if self.byte() == Some(b'0') {
            self.at += 1;
        } else {
            self.digits()?;
        }
        if self.byte() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if let Some(b'e' | b'E') = self.byte() {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), Some(b'+' | b'-')));
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), Syntax> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { self.fail() } else { Ok(()) }
    }

    /// Counts brackets instead of recursing. The text is refused anyway, so it is not checked further.
    fn skip_too_deep(&mut self) -> Result<(), Syntax> {
        self.too_deep = true;
        let mut open = 0_usize;
        loop {
            match self.byte() {
                Some(b'"') => {
                    self.string()?;
                    continue;
                }
                Some(b'{' | b'[') => open += 1,
                Some(b'}' | b']') => open -= 1,
                Some(_) => {}
                None => return self.fail(),
            }
            self.at += 1;
            if open == 0 {
                return Ok(());
            }
        }
    }
}
