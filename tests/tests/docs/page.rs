//! What the tests read of a Markdown page.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use nodeward_tests::repository;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) path: PathBuf,
    pub(crate) blocks: Vec<Block>,
    pub(crate) links: Vec<Excerpt>,
    headings: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Excerpt {
    /// The file and the line.
    pub(crate) place: String,
    pub(crate) text: String,
}

#[derive(Debug)]
pub(crate) struct Block {
    /// The file and the line.
    pub(crate) place: String,
    pub(crate) language: String,
    pub(crate) text: String,
}

impl Page {
    /// The README, and every page under `docs`.
    pub(crate) fn all() -> Result<Vec<Self>> {
        let (mut paths, mut pages) =
            (vec![repository("README.md"), repository("docs")], Vec::new());
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                for entry in fs::read_dir(path)? {
                    paths.push(entry?.path());
                }
            } else if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(Self::read(path)?);
            }
        }
        Ok(pages)
    }

    pub(crate) fn read(path: PathBuf) -> Result<Self> {
        let source =
            fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
        let mut page = Self { path, ..Self::default() };
        let (mut inside, mut language) = (String::new(), String::new());
        for (event, span) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
            let excerpt = |text: &str| Excerpt {
                place: format!(
                    "{}:{}",
                    page.path.display(),
                    source[..span.start].matches('\n').count() + 1
                ),
                text: text.into(),
            };
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(excerpt(&dest_url));
                }
                Event::Start(Tag::CodeBlock(kind)) => {
                    language = match kind {
                        CodeBlockKind::Fenced(language) => language.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    inside.clear();
                }
                Event::Start(Tag::Heading { .. }) => inside.clear(),
                Event::Text(text) | Event::Code(text) => inside.push_str(&text),
                Event::End(TagEnd::CodeBlock) => {
                    let Excerpt { place, text } = excerpt(&inside);
                    page.blocks.push(Block { place, language: language.clone(), text });
                }
                Event::End(TagEnd::Heading(_)) => page.headings.push(inside.clone()),
                _ => {}
            }
        }
        Ok(page)
    }

    pub(crate) fn yaml(self) -> impl Iterator<Item = Block> {
        self.blocks.into_iter().filter(|block| matches!(block.language.as_str(), "yaml" | "yml"))
    }

    /// Whether a heading has this anchor, as GitHub makes them.
    pub(crate) fn has_anchor(&self, anchor: &str) -> bool {
        self.headings.iter().any(|heading| {
            let mut slug = heading.to_lowercase().replace(' ', "-");
            slug.retain(|c| c.is_alphanumeric() || "-_".contains(c));
            slug == anchor
        })
    }
}
