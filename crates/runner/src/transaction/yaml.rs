//! Gives a YAML or JSON file new values. In YAML, the lines of all other keys stay as they are, with
//! their comments. Writing the whole file anew could also change what its other values mean to the agent.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value, json};

/// The error quotes nothing, since the file may hold a token.
pub(super) fn parse(text: &str) -> Result<Value> {
    let tree: Value = serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|place| format!(" at line {}", place.line()));
        anyhow!("it is not one document of YAML or JSON{}", place.unwrap_or_default())
    })?;
    ensure!(tree.is_object() || tree.is_null(), "it is not a map in YAML or JSON");
    Ok(if tree.is_null() { json!({}) } else { tree })
}

/// `old` is what `text` holds.
pub(super) fn rewrite(text: &str, old: &Value, new: &Value) -> Result<String> {
    let body = text.trim_start_matches('\u{feff}');
    let mut lines: Vec<_> = body.lines().map(str::to_owned).collect();
    let is_flow = lines
        .iter()
        .find(|line| has_content(line))
        .is_some_and(|it| it.trim_start().starts_with('{'));
    if is_flow {
        return Ok(format!("{new:#}\n"));
    }
    let (old_map, new_map) = old.as_object().zip(new.as_object()).context("it is not a map")?;
    edit(&mut lines, old_map, new_map);
    let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let edited = format!("{}{}{ending}", &text[..text.len() - body.len()], lines.join(ending));
    ensure!(
        parse(&edited).is_ok_and(|tree| tree == *new),
        "the key cannot be set without changing others, as when it has an anchor; replace the whole file through files"
    );
    Ok(edited)
}

fn has_content(line: &str) -> bool {
    let is_marker = ["---", "...", "%"].iter().any(|marker| line.starts_with(marker));
    !is_marker && !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The key of a line, up to its colon, and what follows.
fn head_of<'a>(line: &'a str, name: &str) -> Option<(&'a str, &'a str)> {
    let spellings = [name.to_owned(), json!(name).to_string(), format!("'{name}'")];
    let rest = spellings
        .iter()
        .find_map(|it| line.trim_start().strip_prefix(it)?.trim_start().strip_prefix(':'));
    let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with([' ', '\t']))?;
    Some((&line[..line.len() - rest.len()], rest))
}

/// `lines` are those of one map in block style.
fn edit(lines: &mut Vec<String>, old: &Map<String, Value>, new: &Map<String, Value>) {
    let indent = lines.iter().find(|line| has_content(line)).map_or(0, |line| indent_of(line));
    let is_entry = |line: &String| {
        let is_item = line.trim() == "-" || line.trim_start().starts_with("- ");
        has_content(line) && indent_of(line) <= indent && !is_item
    };
    let end_of_content =
        |lines: &[String]| lines.iter().rposition(|line| has_content(line)).map(|last| last + 1);
    let added = new.keys().filter(|name| !old.contains_key(*name));
    for name in old.keys().chain(added).filter(|name| old.get(*name) != new.get(*name)) {
        let found = lines.iter().enumerate().filter(|(_, line)| is_entry(line));
        let found =
            found.filter_map(|(place, line)| Some((place, head_of(line, name)?))).next_back();
        let Some((start, (head, rest))) = found else {
            let end = end_of_content(lines).unwrap_or(lines.len());
            let entry =
                new.get(name).map(|value| format!("{:indent$}{}: {value}", "", plain(name)));
            lines.splice(end..end, entry);
            continue;
        };
        let next =
            lines[start + 1..].iter().position(is_entry).map_or(lines.len(), |it| start + 1 + it);
        let end = end_of_content(&lines[..next]).unwrap_or(next);
        let is_block = !has_content(rest);
        let entry = match (old.get(name), new.get(name)) {
            (Some(Value::Object(old)), Some(Value::Object(new))) if is_block && !new.is_empty() => {
                let mut inner = lines[start + 1..end].to_vec();
                edit(&mut inner, old, new);
                [vec![lines[start].clone()], inner].concat()
            }
            (_, value) => {
                Vec::from_iter(value.map(|value| format!("{head} {value}{}", comment(rest))))
            }
        };
        lines.splice(start..end, entry);
    }
}

/// The comment after a value, with the space before it.
fn comment(rest: &str) -> &str {
    let after_quotes =
        rest.rfind(['"', '\'']).filter(|_| rest.trim_start().starts_with(['"', '\'', '[', '{']));
    let rest = &rest[after_quotes.unwrap_or(0)..];
    rest.find(" #").map_or("", |place| &rest[rest[..place].trim_end().len()..])
}

/// Quoted, unless every reader of YAML takes it for text.
fn plain(name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"]
            .contains(&&*name.to_lowercase());
    if is_word { name.to_owned() } else { json!(name).to_string() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "# The shop's.\n---\nmaxPods: 110  # the default\nmode: 0644\nclusterDNS:\n- 10.0.0.1\n\
        modules:\n    # The link.\n    hub:\n        \"port\": 1\n        banner: |\n            port: 9\n\n    bus: {on: yes}\nlast: ~\n";

    fn edited(text: &str, change: impl Fn(&mut Value)) -> Result<String> {
        let old = parse(text)?;
        let mut new = old.clone();
        change(&mut new);
        rewrite(text, &old, &new)
    }

    #[test]
    fn only_the_lines_of_the_key_change() {
        let check = |change: fn(&mut Value), from: &str, to: &str| {
            assert_eq!(edited(FILE, change).unwrap(), FILE.replace(from, to));
        };
        check(|it| it["maxPods"] = json!(77), "110", "77");
        check(|it| it["clusterDNS"] = json!(["a"]), "\n- 10.0.0.1", " [\"a\"]");
        check(|it| it["modules"]["hub"]["port"] = json!("no"), "\": 1", "\": \"no\"");
        check(|it| it["modules"]["no"] = json!({"a": 1}), "last", "    \"no\": {\"a\":1}\nlast");
        check(
            |it| drop(it.as_object_mut().unwrap().remove("clusterDNS")),
            "clusterDNS:\n- 10.0.0.1\n",
            "",
        );
    }

    #[test]
    fn a_file_keeps_the_form_in_which_it_was_saved() {
        for (text, expected) in [
            ("\u{feff}a: 1\r\nb: 2\r\n", "\u{feff}a: 3\r\nb: 2\r\n"),
            ("b: 2", "b: 2\na: 3\n"),
            ("  b: 2\n...\n", "  b: 2\n  a: 3\n...\n"),
            ("a: \"x # y\" # z\n", "a: 3 # z\n"),
            ("# Nothing yet.\n", "# Nothing yet.\na: 3\n"),
            ("", "a: 3\n"),
            ("{\"a\": 1}", "{\n  \"a\": 3\n}\n"),
        ] {
            assert_eq!(edited(text, |it| it["a"] = json!(3)).unwrap(), expected);
        }
    }

    #[test]
    fn a_doubtful_file_is_refused_and_never_quoted() {
        for text in
            ["a: &x 1\nb: *x\n", "token: secret\n b: [\n", "secret", "a: 1\n---\nb: secret\n"]
        {
            let error = edited(text, |it| it["a"] = json!(3)).unwrap_err().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
