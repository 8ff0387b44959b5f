//! Edits the servers in a JSON file with comments. Only the text of an entry and its comma is touched.

use std::ops::Range;

use jsonc_parser::{CollectOptions, ast, common::Ranged, parse_to_ast, tokens::Token};
use serde_json::Value;

use super::document::Servers;

pub(super) struct JsonServers {
    text: String,
    key: &'static str,
}

/// Where an object's parts are in the text.
struct Layout {
    /// Just after its opening brace.
    inside: usize,
    members: Vec<(String, Range<usize>)>,
    commas: Vec<usize>,
}

impl JsonServers {
    pub fn parse(text: &str, key: &'static str) -> Result<Self, String> {
        let mut this = JsonServers { text: text.to_owned(), key };
        if parse_to_ast(text, &Default::default(), &Default::default()).map_err(|why| why.to_string())?.value.is_none()
        {
            this.text += "{\n}\n";
        }
        let root = this.layout(false).ok_or("it is not a JSON object")?;
        match root.members.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key)).count() {
            0 => this.insert(&root, 1, &format!("\"{key}\": {{\n{}}}", this.indent())),
            1 => {}
            _ => return Err(format!("it has `{key}` twice")),
        }
        let names: Vec<_> =
            this.layout(true).ok_or(format!("`{key}` is not an object"))?.members.into_iter().map(|it| it.0).collect();
        let repeated = names.iter().enumerate().find(|(place, name)| names[..*place].contains(name));
        repeated.map_or(Ok(this), |(_, name)| Err(format!("it has two servers called {name}")))
    }

    /// That of the list of servers, or else of the whole.
    fn layout(&self, of_servers: bool) -> Option<Layout> {
        let parsed =
            parse_to_ast(&self.text, &CollectOptions { tokens: true, ..Default::default() }, &Default::default())
                .ok()?;
        let mut object: &ast::Object = parsed.value.as_ref()?.as_object()?;
        if of_servers {
            object = object
                .properties
                .iter()
                .find(|it| it.name.as_str().eq_ignore_ascii_case(self.key))?
                .value
                .as_object()?;
        }
        let members: Vec<_> =
            object.properties.iter().map(|it| (it.name.as_str().to_owned(), it.start()..it.end())).collect();
        let is_own = |at: &usize| {
            (object.start()..object.end()).contains(at) && !members.iter().any(|(_, span)| span.contains(at))
        };
        let commas = parsed.tokens.iter().flatten().filter(|it| it.token == Token::Comma).map(|it| it.range.start);
        Some(Layout { inside: object.start() + 1, commas: commas.filter(is_own).collect(), members })
    }

    /// One step of the file's own indentation.
    fn indent(&self) -> String {
        let depth = |line: &str| line.len() - line.trim_start().len();
        let first = self.text.lines().find(|line| depth(line) > 0 && line.trim_start().starts_with('"'));
        first.map_or("  ", |line| &line[..depth(line)]).to_owned()
    }

    fn insert(&mut self, object: &Layout, depth: usize, member: &str) {
        let (indent, is_empty) = (self.indent(), object.members.is_empty());
        let closing = if is_empty && self.text[object.inside..].starts_with('}') {
            format!("\n{}", indent.repeat(depth - 1))
        } else {
            String::new()
        };
        // A comment on the line of the brace stays there.
        let line = self.text[object.inside..].lines().next().filter(|rest| rest.trim_start().starts_with("//"));
        let comma = if is_empty { "" } else { "," };
        self.text.insert_str(
            object.inside + line.map_or(0, str::len),
            &format!("\n{}{member}{comma}{closing}", indent.repeat(depth)),
        );
    }

    fn span_of(&self, name: &str) -> Option<(Layout, Range<usize>)> {
        let layout = self.layout(true)?;
        let span = layout.members.iter().find(|(own, _)| own == name)?.1.clone();
        Some((layout, span))
    }
}

impl Servers for JsonServers {
    fn text(&self) -> String {
        self.text.clone()
    }

    fn entries(&self) -> Vec<(String, Value)> {
        let root: Value = jsonc_parser::parse_to_serde_value(&self.text, &Default::default()).unwrap_or_default();
        let list = root.as_object().and_then(|root| root.iter().find(|(key, _)| key.eq_ignore_ascii_case(self.key)));
        list.and_then(|(_, list)| list.as_object()).cloned().into_iter().flatten().collect()
    }

    fn take(&mut self, name: &str) -> Option<String> {
        let (layout, span) = self.span_of(name)?;
        let taken = self.text[span.clone()].to_owned();
        let comma = layout.commas.iter().find(|at| **at >= span.end).or(layout.commas.last()).map(|at| *at..at + 1);
        // The line goes too, unless a comment has to be kept from what follows it.
        let before = self.text[..span.start].trim_end_matches([' ', '\t']);
        let is_alone = self.text[span.end..].trim_start_matches([' ', '\t', ',']).starts_with('\n');
        let start = before.strip_suffix('\n').filter(|_| is_alone).map_or(span.start, str::len);
        let mut cuts: Vec<_> = comma.into_iter().chain(Some(start..span.end)).collect();
        cuts.sort_by_key(|cut| std::cmp::Reverse(cut.start));
        cuts.into_iter().for_each(|cut| self.text.replace_range(cut, ""));
        Some(taken)
    }

    fn put(&mut self, taken: &str) {
        if let Some(layout) = self.layout(true) {
            self.insert(&layout, 2, taken);
        }
    }

    fn written(&self, name: &str, entry: &Value) -> String {
        let indent = self.indent();
        let pretty = serde_json::to_string_pretty(entry).unwrap_or_default();
        let line = |line: &str| indent.repeat(2 + (line.len() - line.trim_start().len()) / 2) + line.trim_start();
        format!("{}: {}", Value::from(name), pretty.lines().map(line).collect::<Vec<_>>().join("\n").trim_start())
    }
}
