//! The input is a template and, on the next line, a URI. What a template expands to must match it.
#![no_main]

use mcp_ferrule_wire::UriTemplate;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((text, uri)) = input.split_once('\n') else { return };
    let Ok(template) = UriTemplate::parse(text) else { return };
    if let Some(values) = template.matches(uri) {
        assert!(values.iter().all(|(name, _)| template.variables().any(|known| known == name)));
    }
    if uri.is_empty() {
        return;
    }
    let expanded = expand(text, &UriTemplate::encode(uri));
    // A `%` in the template can be taken for the start of an escape in a value.
    let is_ambiguous = template.variables().count() > 1 && text.contains('%');
    let mut names: Vec<_> = template.variables().collect();
    names.sort_unstable();
    if expanded.len() > 16 << 10 || is_ambiguous || names.windows(2).any(|pair| pair[0] == pair[1]) {
        return;
    }
    let values = template.matches(&expanded).expect(&expanded);
    if let [name] = names[..] {
        assert_eq!(values, [(name.to_owned(), uri.to_owned())]);
    }
});

/// RFC 6570, with the same value for every variable.
fn expand(template: &str, value: &str) -> String {
    let Some((literal, rest)) = template.split_once('{') else { return template.to_owned() };
    let (expression, rest) = rest.split_once('}').unwrap();
    let (lead, separator) = match &expression[..1] {
        operator @ ("/" | ".") => (operator, operator),
        "#" => ("#", ","),
        "?" => ("?", "&"),
        _ => ("", ","),
    };
    let part =
        |name: &str| if lead == "?" { format!("{}={value}", name.trim_matches(['?', '*'])) } else { value.into() };
    let parts: Vec<_> = expression.split(',').map(part).collect();
    format!("{literal}{lead}{}{}", parts.join(separator), expand(rest, value))
}
