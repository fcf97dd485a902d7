//! `-o`: output for programs.

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::{Page, Stream, Table, is_unsafe};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DataFormat {
    Json,
    Yaml,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    Json,
    Yaml,
    Wide,
}

/// Something that a command reports, as data or as text.
pub(crate) trait View: Serialize {
    /// `most` is how many entries of a list to name.
    fn draw(&self, page: &mut Page, most: usize);

    /// What it draws.
    fn tables(&self, most: usize) -> Vec<Table> {
        let mut page = Page::on(Stream::Out);
        self.draw(&mut page, most);
        page.tables
    }

    /// What to say if nothing is drawn.
    fn when_empty(&self) -> String {
        "None found.".to_owned()
    }
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub(crate) struct ViewFlag {
    /// Print data, or with `wide`, lists in full
    #[arg(short, long, global = true, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
}

impl ViewFlag {
    pub(crate) const BRIEF: usize = 3;

    pub(crate) fn print(self, view: &impl View) -> Result<()> {
        let most = match self.output {
            Some(Format::Json) => return print_data(DataFormat::Json, view),
            Some(Format::Yaml) => return print_data(DataFormat::Yaml, view),
            Some(Format::Wide) => usize::MAX,
            None => Self::BRIEF,
        };
        let mut page = Page::on(Stream::Out);
        view.draw(&mut page, most);
        if page.text().is_empty() {
            Stream::Err.say(view.when_empty())?;
        }
        Ok(page.print()?)
    }
}

pub(crate) fn print_data(format: DataFormat, data: &impl Serialize) -> Result<()> {
    Ok(Stream::Out.write(&encode(format, data)?)?)
}

/// Both encoders leave some unsafe characters in strings. JSON's escapes mend that, and where YAML
/// has one, the JSON stands in for it: any JSON text is YAML too.
fn encode(format: DataFormat, data: &impl Serialize) -> Result<String> {
    let must_go = |character: char| character != '\n' && is_unsafe(character);
    if format == DataFormat::Yaml {
        let yaml = serde_saphyr::to_string(data)?;
        if !yaml.contains(must_go) {
            return Ok(yaml);
        }
    }
    let json = serde_json::to_string_pretty(data)? + "\n";
    let spell = |character| {
        if must_go(character) {
            format!("\\u{:04x}", u32::from(character))
        } else {
            character.into()
        }
    };
    Ok(json.chars().map(spell).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn data_keeps_its_value_and_loses_its_control_characters() {
        for text in [
            "a\u{1b}[2J",
            "\u{9b}1m\u{7f}",
            "a\u{202e}b",
            "two\nlines\r\u{1b}",
            "0.1",
            "yes",
            "22:00",
        ] {
            for format in [DataFormat::Json, DataFormat::Yaml] {
                let data = json!({"text": text});
                let encoded = encode(format, &data).unwrap();
                assert!(!encoded.replace('\n', "").contains(is_unsafe), "{encoded:?}");
                assert_eq!(serde_saphyr::from_str::<Value>(&encoded).unwrap(), data);
            }
        }
    }
}
