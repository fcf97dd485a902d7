//! Text for people: aligned columns, of which the last wraps at the terminal's edge.

use std::{env, io};

use console::{Style, measure_text_width};
use textwrap::WordSplitter;

use super::{Stream, is_unsafe};

const GAP: usize = 2;
/// With less room than this, a column is left for the terminal to wrap.
const NARROWEST: usize = 20;

/// A row of a [`Page::table`], of anything that makes a [`Cell`].
#[macro_export]
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($crate::show::Cell::from($cell)),*] };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Tone {
    #[default]
    Plain,
    Good,
    Doubtful,
    Bad,
    Strong,
    Faint,
    /// To be copied, so it is never wrapped.
    Verbatim,
}

impl Tone {
    pub(crate) fn on(self, text: impl Into<String>) -> Cell {
        Cell { text: text.into(), tone: self }
    }

    /// `self` for a count that is not 0.
    pub(crate) fn on_any(self, count: usize) -> Cell {
        if count == 0 { Self::Plain } else { self }.on(count.to_string())
    }

    fn style(self) -> Style {
        match self {
            Self::Plain | Self::Verbatim => Style::new(),
            Self::Good => Style::new().green(),
            Self::Doubtful => Style::new().yellow(),
            Self::Bad => Style::new().red(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dim(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cell {
    pub(crate) text: String,
    pub(crate) tone: Tone,
}

impl<T: ToString> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.on(text.to_string())
    }
}

/// Rows, with or without headings. The web page shows the same tables as a terminal.
pub(crate) struct Table {
    pub(crate) headings: Vec<String>,
    pub(crate) rows: Vec<Vec<Cell>>,
}

pub(crate) struct Page {
    stream: Stream,
    width: Option<usize>,
    has_colour: bool,
    pub(super) tables: Vec<Table>,
}

impl Page {
    pub(crate) fn on(stream: Stream) -> Self {
        let terminal = stream.terminal();
        Self {
            stream,
            has_colour: terminal.is_some()
                && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            width: terminal.map(|terminal| terminal.size().1.into()),
            tables: Vec::new(),
        }
    }

    pub(crate) fn line(&mut self, text: impl Into<Cell>) {
        self.table([vec![text.into()]]);
    }

    /// A table with headings, a line apart from what came before. With no rows, nothing.
    pub(crate) fn section(&mut self, headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) {
        let rows: Vec<_> = rows.into_iter().collect();
        let headings = headings.iter().map(|heading| (*heading).to_owned()).collect();
        self.tables.extend((!rows.is_empty()).then_some(Table { headings, rows }));
    }

    /// Only a row's last cell may take several lines.
    pub(crate) fn table(&mut self, rows: impl IntoIterator<Item = Vec<Cell>>) {
        self.section(&[], rows);
    }

    fn lay_out(&self, Table { headings, rows }: &Table, out: &mut String) {
        if !headings.is_empty() && !out.is_empty() {
            out.push('\n');
        }
        let headings: Vec<_> = headings.iter().map(|heading| Tone::Strong.on(heading)).collect();
        let rows: Vec<_> = std::iter::once(&headings).chain(rows).collect();
        let width_of = |row: &Vec<Cell>, column: usize| {
            let (_, leading) = row.split_last()?;
            Some(measure_text_width(&escape(&leading.get(column)?.text)) + GAP)
        };
        let widths: Vec<usize> = (0..)
            .map_while(|column| rows.iter().filter_map(|row| width_of(row, column)).max())
            .collect();
        for (last, leading) in rows.iter().filter_map(|row| row.split_last()) {
            let mut start = String::new();
            for (cell, width) in leading.iter().zip(&widths) {
                let text = escape(&cell.text);
                start += &self.paint(cell.tone, &text);
                start += &" ".repeat(width - measure_text_width(&text));
            }
            let indent = measure_text_width(&start);
            for line in self.wrap(last, indent) {
                let line = std::mem::replace(&mut start, " ".repeat(indent))
                    + &self.paint(last.tone, &line);
                out.push_str(line.trim_end());
                out.push('\n');
            }
        }
    }

    fn wrap(&self, Cell { text, tone }: &Cell, indent: usize) -> Vec<String> {
        let room = self.width.map(|width| width.saturating_sub(indent));
        let room = room.filter(|room| *room >= NARROWEST && *tone != Tone::Verbatim);
        // Names stay whole, so that they can be copied.
        let options = textwrap::Options::new(room.unwrap_or(usize::MAX))
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        let lines: Vec<_> = text.trim_end().lines().map(escape).collect();
        textwrap::wrap(&lines.join("\n"), options).into_iter().map(String::from).collect()
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        tone.style().force_styling(self.has_colour).apply_to(text).to_string()
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        for table in &self.tables {
            self.lay_out(table, &mut text);
        }
        text
    }

    pub(crate) fn print(&self) -> io::Result<()> {
        self.stream.write(&self.text())
    }
}

/// Spells out what a terminal would act on, as `\u{1b}`.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => escaped.push(' '),
            _ if is_unsafe(character) => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(width: Option<usize>) -> Page {
        Page { stream: Stream::Out, width, has_colour: false, tables: Vec::new() }
    }

    #[test]
    fn the_last_column_wraps_between_words_and_only_on_a_terminal() {
        let rows = || [row!["名前", "edge-node-01, edge-node-02, edge-node-03"], row!["a", ""]];
        let (mut narrow, mut pipe) = (page(Some(35)), page(None));
        narrow.table(rows());
        pipe.table(rows());
        assert_eq!(narrow.text(), "名前  edge-node-01, edge-node-02,\n      edge-node-03\na\n");
        assert_eq!(pipe.text(), "名前  edge-node-01, edge-node-02, edge-node-03\na\n");
    }

    #[test]
    fn no_cell_moves_the_cursor_or_starts_a_row() {
        let mut page = page(None);
        page.table([row!["a\n", "\u{1b}[2J\u{9b}1m\u{202e}\rb\nc"]]);
        assert_eq!(page.text(), "a\\n  \\u{1b}[2J\\u{9b}1m\\u{202e}\\rb\n     c\n");
    }
}
