//! A `console` block: commands, and the output that the page shows for each.

use anyhow::{Context, Result};
use regex::Regex;

/// On a line of its own it stands for any lines, and within a line for any text.
const ELLIPSIS: &str = "...";
/// What differs from run to run, and the word that replaces it.
const VARYING: [(&str, &str); 3] = [
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
    (r"\b(\d+[dhms])+\b", "DURATION"),
    (r"127\.0\.0\.1:\d+", "ADDRESS"),
];

#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) command: String,
    pub(crate) shown: String,
}

pub(crate) fn steps(block: &str) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for line in block.lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            steps.push(Step { command: command.into(), shown: String::new() });
        } else {
            let step = steps.last_mut().context("the block does not begin with a command")?;
            step.shown.extend([line, "\n"]);
        }
    }
    Ok(steps)
}

impl Step {
    pub(crate) fn shows_an_error(&self) -> bool {
        self.shown.lines().any(|line| line.starts_with("error:"))
    }

    pub(crate) fn runs_until_stopped(&self) -> bool {
        self.shown.contains("until Ctrl-C")
    }

    /// Whether the page shows this output, however its columns are spaced.
    pub(crate) fn shows(&self, output: &str) -> Result<bool> {
        let pattern = |line: &str| match line {
            ELLIPSIS => "(.*\n)*".to_owned(),
            _ => line.split(ELLIPSIS).map(regex::escape).collect::<Vec<_>>().join(".*") + "\n",
        };
        let pattern: String = normalize(&self.shown)?.lines().map(pattern).collect();
        Ok(Regex::new(&format!("^{pattern}$"))?.is_match(&normalize(output)?))
    }
}

fn normalize(text: &str) -> Result<String> {
    let respace = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    let mut text: String = text.lines().map(respace).collect();
    for (pattern, word) in VARYING {
        text = Regex::new(pattern)?.replace_all(&text, word).into_owned();
    }
    Ok(text)
}

#[test]
fn only_times_ports_spacing_and_what_is_left_out_may_differ() -> Result<()> {
    for (shown, output, is_match) in [
        ("tills  6/6  1m3s", "tills 6/6 9s", true),
        ("tills  6/6  1m3s", "tills 5/6 9s", false),
        ("at 127.0.0.1:80", "at 127.0.0.1:4711", true),
        ("v1.22.0", "v1.23.0", false),
        ("a\n...\nd", "a\nb\nc\nd", true),
        ("a\n...\nd", "a\nd\ne", false),
        ("a ... d", "a b c d", true),
        ("a ... d", "a b\nc d", false),
        ("b", "a\nb", false),
        ("", "a warning", false),
    ] {
        let step = Step { command: String::new(), shown: shown.into() };
        assert_eq!(step.shows(output)?, is_match, "{shown:?} for {output:?}");
    }
    Ok(())
}
