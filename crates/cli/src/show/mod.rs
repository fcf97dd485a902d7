//! All output. Text goes through a [`Page`] and data through [`print_data`], and neither lets a
//! control character through.

mod data;
mod page;

use std::env;
use std::io::{self, IsTerminal, Write};

use console::Term;
use jiff::{SignedDuration, Timestamp};

pub(crate) use data::{DataFormat, View, ViewFlag, print_data};
pub(crate) use page::{Cell, Page, Table, Tone, escape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Out,
    Err,
}

impl Stream {
    /// The terminal that it goes to, if it is one that can move its cursor.
    pub(crate) fn terminal(self) -> Option<Term> {
        let (is_terminal, terminal) = match self {
            Self::Out => (io::stdout().is_terminal(), Term::buffered_stdout()),
            Self::Err => (io::stderr().is_terminal(), Term::buffered_stderr()),
        };
        (is_terminal && env::var_os("TERM").is_none_or(|name| name != "dumb")).then_some(terminal)
    }

    pub(crate) fn write(self, text: &str) -> io::Result<()> {
        match self {
            Self::Out => io::stdout().write_all(text.as_bytes()),
            Self::Err => io::stderr().write_all(text.as_bytes()),
        }
    }

    /// Prints one paragraph.
    pub(crate) fn say(self, text: impl Into<Cell>) -> io::Result<()> {
        let mut page = Page::on(self);
        page.line(text);
        page.print()
    }
}

/// Asks a question on the terminal. Any answer but yes is no.
pub(crate) fn ask(question: &str) -> anyhow::Result<bool> {
    anyhow::ensure!(io::stdin().is_terminal(), "there is no terminal to ask on: pass --yes");
    Stream::Err.write(&format!("{question} [y/N] "))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Whether a terminal may act on it, or reorder the text around it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A duration in its two largest units, such as `4m10s`.
pub(crate) fn brief(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let units = [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ];
    let largest = units.into_iter().skip_while(|(count, _)| *count == 0).take(2);
    let parts: Vec<_> = largest
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if parts.is_empty() { "0s".to_owned() } else { parts.concat() }
}

/// Such as `waiting for the soak (in 4m)`.
pub(crate) fn with_time_left(wait: &str, until: Option<Timestamp>, now: Timestamp) -> String {
    match until.map(|time| time.duration_since(now)).filter(SignedDuration::is_positive) {
        Some(left) => format!("{wait} (in {})", brief(left)),
        None => wait.to_owned(),
    }
}

pub(crate) fn age(since: Option<Timestamp>) -> String {
    since.map_or_else(|| "<none>".to_owned(), |since| brief(Timestamp::now().duration_since(since)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_keeps_its_two_largest_units() {
        let briefs =
            [-5, 59, 250, 3601, 90_000].map(|seconds| brief(SignedDuration::from_secs(seconds)));
        assert_eq!(briefs, ["0s", "59s", "4m10s", "1h", "1d1h"]);
    }
}
