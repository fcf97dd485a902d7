//! The values of a `ConfigUpdateJob`, which are all text. KubeEdge's releases and its main branch read
//! them differently, and this accepts both spellings.

use serde_json::{Value, json};

/// `old` is the value that it replaces, or null.
pub(super) fn value(text: &str, old: &Value) -> Value {
    let text = text.trim();
    match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
        Some(inner) if !old.is_string() => collection(inner, old),
        _ => scalar(text, old),
    }
}

fn scalar(text: &str, old: &Value) -> Value {
    let is = |word: &str| {
        text.eq_ignore_ascii_case(word) || old.is_boolean() && text.eq_ignore_ascii_case(&word[..1])
    };
    // A number that would not be written as it was typed, such as `007` or `1.20`, is meant as text.
    let number = text
        .parse::<serde_json::Number>()
        .ok()
        .filter(|it| old.is_number() || it.to_string() == text);
    match number {
        _ if text.eq_ignore_ascii_case("null") => Value::Null,
        _ if old.is_string() => json!(unquoted(text)),
        _ if is("true") || is("false") => json!(is("true")),
        Some(number) => json!(number),
        None => json!(unquoted(text)),
    }
}

fn collection(inner: &str, old: &Value) -> Value {
    let items = if inner.trim().is_empty() { Vec::new() } else { split(inner, ',') };
    let pairs = items.iter().map(|item| {
        let name = split(item, ':').into_iter().next().filter(|name| name.len() < item.len())?;
        let (rest, name) =
            (item.split_once(name)?.1.trim_start().strip_prefix(':')?, unquoted(name));
        Some((name.to_owned(), value(rest, &old[name])))
    });
    match pairs.collect::<Option<_>>() {
        Some(map) if old.is_object() || !old.is_array() && !items.is_empty() => Value::Object(map),
        _ => items.iter().map(|item| value(item, &old[0])).collect(),
    }
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

/// At each `separator` outside braces and double quotes.
fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0, false);
    let is_separator = |c| {
        match c {
            '"' => is_quoted = !is_quoted,
            '{' if !is_quoted => depth += 1,
            '}' if !is_quoted => depth -= 1,
            _ => {}
        }
        c == separator && depth == 0 && !is_quoted
    };
    text.split(is_separator).map(str::trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_are_read_and_nothing_is_dropped() {
        for (text, old, new) in [
            ("true", json!(false), json!(true)),
            ("FALSE", json!(null), json!(false)),
            ("T", json!(false), json!(true)),
            ("T", json!(null), json!("T")),
            ("30", json!(15), json!(30)),
            ("0.50", json!(1), json!(0.5)),
            ("123", json!("name"), json!("123")),
            ("\"123\"", json!(null), json!("123")),
            ("007", json!(null), json!("007")),
            ("1.20", json!(null), json!("1.20")),
            ("10s", json!(null), json!("10s")),
            ("", json!(null), json!("")),
            ("null", json!("a"), json!(null)),
            ("a=b, c d", json!(null), json!("a=b, c d")),
            ("{10.0.0.1, 10.0.0.2}", json!(null), json!(["10.0.0.1", "10.0.0.2"])),
            ("{host:80}", json!(["other:80"]), json!(["host:80"])),
            ("{\"host:80\",\"a,b\"}", json!(null), json!(["host:80", "a,b"])),
            ("{a:1, b : {c:true}}", json!({"a": "0"}), json!({"a": "1", "b": {"c": true}})),
            ("{}", json!(["a"]), json!([])),
            ("{}", json!({"a": 1}), json!({})),
        ] {
            assert_eq!(value(text, &old), new, "{text}");
        }
    }
}
