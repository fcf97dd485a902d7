//! Pieces that several pages share. maud escapes every value, so text from the cluster stays text.

use jiff::Timestamp;
use maud::{Markup, html};
use nodeward_core::redact;

use super::App;
use super::question::Verb;
use crate::explain::{Next, Standing};
use crate::live::Rollout;
use crate::show::{Cell, Table, Tone, brief};

/// How many nodes a list in a sentence names.
const MOST_NAMED: usize = 8;

pub(super) fn class_of(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
        Tone::Faint => "faint",
        Tone::Plain | Tone::Strong | Tone::Verbatim => "plain",
    }
}

/// A word with a colour, and a shape for those who do not see the colour.
pub(super) fn badge(tone: Tone, word: &str) -> Markup {
    html! { span.badge.(class_of(tone)) { (word) } }
}

pub(super) fn standing(standing: Standing) -> Markup {
    html! { span.standing { span.cell.(standing.word()) aria-hidden="true" {} (standing.word()) } }
}

/// A sentence, in which what stands between backticks is a command.
pub(super) fn prose(text: &str) -> Markup {
    let text = redact(text);
    html! {
        @for (place, part) in text.split('`').enumerate() {
            @if place % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// For the reasons of the status, which begin in lower case and have no full stop.
pub(super) fn sentence(text: &str) -> Markup {
    html! { p.sentence { (prose(text)) } }
}

pub(super) fn next(next: &Next) -> Markup {
    html! { p { (next.purpose) ":" } pre.command tabindex="0" { (next.command) } }
}

pub(super) fn time(time: Timestamp, now: Timestamp) -> Markup {
    let distance = now.duration_since(time);
    html! {
        time datetime=(format!("{time:.0}")) { (time.strftime("%a %-d %b %H:%M UTC")) }
        @if distance.is_negative() { " (in " (brief(-distance)) ")" } @else { " (" (brief(distance)) " ago)" }
    }
}

/// `path` with a query.
pub(super) fn address<'a>(
    path: &str,
    query: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish()
    )
}

pub(super) fn node_address(name: &str) -> String {
    format!("/nodes/{}", form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>())
}

pub(super) fn node_link(name: &str) -> Markup {
    html! { a href=(node_address(name)) { (name) } }
}

pub(super) fn site_link(name: &str) -> Markup {
    html! { a href=(address("/search", [("site", name)])) { (name) } }
}

pub(super) fn rollout_address(rollout: &Rollout) -> String {
    format!("/rollouts/{}", rollout.found.short_name())
}

/// The first few, and a link to `all` of them.
pub(super) fn node_links(names: &[impl AsRef<str>], all: &str) -> Markup {
    html! {
        @for (place, name) in names.iter().take(MOST_NAMED).enumerate() {
            @if place > 0 { ", " }
            (node_link(name.as_ref()))
        }
        @if names.len() > MOST_NAMED { " and " a href=(all) { (names.len() - MOST_NAMED) " more" } }
    }
}

/// Each leads to a page that asks first.
pub(super) fn actions(app: &App, rollout: &Rollout) -> Markup {
    let verbs = if app.secret.is_some() { Verb::offered(rollout) } else { Vec::new() };
    html! {
        @if !verbs.is_empty() {
            p.actions {
                @for verb in verbs {
                    a.button.(verb.word()) href={ (rollout_address(rollout)) "/" (verb.word()) }
                        aria-label=(format!("{verb:?} {}", rollout.found.job.meta.name)) { (format!("{verb:?}…")) }
                }
            }
        }
    }
}

/// Links to the pages before and after. `address` gives that of a page, counted from 1.
pub(super) fn pager(page: usize, pages: usize, address: impl Fn(&str) -> String) -> Markup {
    html! {
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                @if page > 1 { a rel="prev" href=(address(&(page - 1).to_string())) { "Previous" } }
                span { "Page " (page) " of " (pages) }
                @if page < pages { a rel="next" href=(address(&(page + 1).to_string())) { "Next" } }
            }
        }
    }
}

/// The items on one page, its number and the number of pages. A page past the end is the last.
pub(super) fn paginate<T>(items: &[T], size: usize, page: Option<usize>) -> (&[T], usize, usize) {
    let pages = items.len().div_ceil(size).max(1);
    let page = page.unwrap_or(1).clamp(1, pages);
    (items.chunks(size).nth(page - 1).unwrap_or_default(), page, pages)
}

/// On a narrow screen each row becomes a list, so each cell carries its heading.
pub(super) fn table(
    headings: &[impl AsRef<str>],
    rows: impl IntoIterator<Item = Vec<Markup>>,
) -> Markup {
    html! {
        table {
            @if !headings.is_empty() {
                thead { tr { @for heading in headings { th scope="col" { (heading.as_ref()) } } } }
            }
            tbody {
                @for row in rows {
                    tr {
                        @for (column, cell) in row.into_iter().enumerate() {
                            td data-label=[headings.get(column).map(AsRef::as_ref)] {
                                @if !cell.0.is_empty() { div { (cell) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

/// What a command shows in a terminal.
pub(super) fn terminal_table(Table { headings, rows }: &Table) -> Markup {
    let cell = |(column, Cell { text, tone }): (usize, &Cell)| match (
        headings.get(column).map(String::as_str),
        tone,
    ) {
        (Some("NODE"), _) if !text.is_empty() && !text.starts_with('<') => node_link(text),
        (Some("RUNTIME" | "FAILING"), _) => html! { a href={ "/fuses/" (text) } { (text) } },
        (_, Tone::Good | Tone::Doubtful | Tone::Bad) => badge(*tone, &redact(text)),
        _ => prose(text.trim()),
    };
    let capitalized = |heading: &String| {
        heading.chars().take(1).chain(heading.to_lowercase().chars().skip(1)).collect::<String>()
    };
    let headings: Vec<_> = headings.iter().map(capitalized).collect();
    table(&headings, rows.iter().map(|row| row.iter().enumerate().map(cell).collect()))
}
