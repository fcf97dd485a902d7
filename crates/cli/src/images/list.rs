//! A file with one image a line.

use anyhow::{Context, Result};

pub(super) fn images(text: &str) -> Result<Vec<String>> {
    let mut images = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let image = line.split('#').next().unwrap_or_default().trim();
        if !image.is_empty() {
            images.push(super::checked(image).with_context(|| format!("line {number}"))?);
        }
    }
    Ok(images)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::Text;

    #[test]
    fn comments_blank_lines_and_line_endings_make_no_difference() {
        let text = "# web\r\n\r\n nginx:1.27 # pinned\r\n\u{feff}redis\u{a0}\rghcr.io/a/b:1\t\n";
        let text = Text::decode(String::new(), text.as_bytes()).text;
        assert_eq!(images(&text).unwrap(), ["nginx:1.27", "redis", "ghcr.io/a/b:1"]);
    }

    #[test]
    fn a_wrong_line_is_named() {
        let error = format!("{:#}", images("nginx\r\n\r\nredis postgres\r\n").unwrap_err());
        assert!(error.starts_with("line 3: ") && error.contains("redis postgres"), "{error}");
    }
}
