//! The place of a value in a configuration file.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MOST_SEGMENTS: usize = 16;

/// Such as `maxPods`, `evictionHard.memory\.available` or `clusterDNS[0]`. A backslash takes the next
/// character as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub Vec<Segment>);

/// One step of a [`Key`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Segment {
    /// Into a map.
    Name(String),
    /// Into a list.
    Index(usize),
}

impl Key {
    /// Whether `other` is this key or lies under it, in any case.
    pub fn covers(&self, other: &Self) -> bool {
        let is_same = |pair: (&Segment, &Segment)| match pair {
            (Segment::Name(one), Segment::Name(other)) => one.eq_ignore_ascii_case(other),
            (one, other) => one == other,
        };
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(is_same)
    }

    /// Whether one lies in the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.covers(other) || other.covers(self)
    }
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (mut segments, mut chars) = (Vec::new(), text.trim().chars().peekable());
        loop {
            let mut name = String::new();
            while let Some(next) = chars.next_if(|c| !".[".contains(*c)) {
                name.push(if next == '\\' {
                    chars.next().ok_or("ends in a backslash")?
                } else {
                    next
                });
            }
            if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c.is_control()) {
                return Err("has a part that is empty, or holds a space");
            }
            segments.push(Segment::Name(name));
            while chars.next_if_eq(&'[').is_some() {
                let digits: String = std::iter::from_fn(|| chars.next_if(|c| *c != ']')).collect();
                let index = chars.next().and(digits.parse().ok());
                segments.push(Segment::Index(index.ok_or("has an index that is not as in [0]")?));
            }
            match chars.next() {
                _ if segments.len() > MOST_SEGMENTS => return Err("has more than 16 parts"),
                None => return Ok(Self(segments)),
                Some('.') => {}
                Some(_) => return Err("lacks a dot after an index"),
            }
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(place, segment)| match segment {
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::Name(name) => {
                let name = name.replace('\\', r"\\").replace('.', r"\.").replace('[', r"\[");
                write!(f, "{}{name}", if place == 0 { "" } else { "." })
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_as_it_is_written() {
        for (text, parts) in [("maxPods", 1), (r"labels.example\.com/zone", 2), ("a[0].b[12]", 4)] {
            let key: Key = text.parse().unwrap();
            assert_eq!((key.to_string().as_str(), key.0.len()), (text, parts));
        }
        for text in ["", "a..b", "a.", ".a", "a[", "a[0", "a[-1]", "a[0]b", "a\\", "a b", "[0]"] {
            assert!(text.parse::<Key>().is_err(), "{text}");
        }
    }
}
