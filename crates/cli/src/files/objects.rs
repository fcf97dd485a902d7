//! The Kubernetes objects in YAML or JSON text, as kubectl reads them.

use std::fmt;

use anyhow::{Context, Error, Result, ensure};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::options::{DuplicateKeyPolicy, NonFiniteFloatPolicy};

use super::Text;

/// An object, and where it came from.
pub(crate) struct Object {
    pub(crate) origin: String,
    pub(crate) value: Value,
    pub(crate) repeats: Vec<Repeat>,
}

/// A field that is written again. The object has the last value, as with kubectl.
pub(crate) struct Repeat {
    pub(crate) path: String,
    pub(crate) earlier: Value,
}

impl Object {
    pub(crate) fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }
}

/// As in `shop.yaml: Pod till`.
impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match format!("{} {}", self.kind(), self.name()).trim() {
            "" => write!(formatter, "{}", self.origin),
            named => write!(formatter, "{}: {named}", self.origin),
        }
    }
}

/// Joins two parts of a path such as `spec.windows[0].start`. Either may be empty.
pub(crate) fn field_path(outer: &str, inner: &str) -> String {
    let dot = if outer.is_empty() || inner.is_empty() || inner.starts_with('[') { "" } else { "." };
    format!("{outer}{dot}{inner}")
}

impl Text {
    /// With those of a `List` taken out of it.
    pub(crate) fn objects(&self) -> Result<Vec<Object>> {
        let documents = documents(&self.text).with_context(|| {
            let suspect = suspect(&self.text).map(|it| format!(" ({it})")).unwrap_or_default();
            format!("{} is not YAML or JSON{suspect}", self.origin)
        })?;
        let mut objects = Vec::new();
        for Parsed { value, repeats } in documents.into_iter().filter(|it| !it.value.is_null()) {
            unpack(Object { origin: self.origin.clone(), value, repeats }, &mut objects)?;
        }
        Ok(objects)
    }
}

/// A slip that the parser notices only on a later line, or does not name.
fn suspect(text: &str) -> Option<String> {
    (1..).zip(text.lines()).find_map(|(number, line)| {
        let slip = if line.starts_with("```") {
            "is a Markdown fence"
        } else if line.starts_with("//") {
            "is a comment with //, which neither has"
        } else if line.starts_with('\u{a0}') || line.contains(":\u{a0}") || line.contains(" \u{a0}")
        {
            "has a no-break space"
        } else if line.contains('：') && !line.contains([':', '#']) {
            "has a full-width colon"
        } else {
            return None;
        };
        Some(format!("line {number} {slip}"))
    })
}

fn unpack(mut object: Object, objects: &mut Vec<Object>) -> Result<()> {
    ensure!(
        object.value.is_object(),
        "{} holds something other than Kubernetes objects",
        object.origin
    );
    ensure!(
        !object.repeats.iter().any(|it| it.path == "kind" || it.path == "items"),
        "{object} would replace the object before it, as when two files are joined: put a line \
         with --- between them"
    );
    let is_list = object.kind().ends_with("List") || object.name().is_empty();
    let items = object.value.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list);
    let Some(items) = items.map(std::mem::take) else {
        objects.push(object);
        return Ok(());
    };
    for (index, value) in items.into_iter().enumerate() {
        let prefix = format!("items[{index}].");
        let repeats = object.repeats.iter().filter_map(|Repeat { path, earlier }| {
            Some(Repeat { path: path.strip_prefix(&prefix)?.to_owned(), earlier: earlier.clone() })
        });
        let origin = object.origin.clone();
        unpack(Object { origin, value, repeats: repeats.collect() }, objects)?;
    }
    Ok(())
}

/// JSON objects in a row are no YAML, and YAML may begin with a brace too.
fn documents(text: &str) -> Result<Vec<Parsed>> {
    if !text.trim_start().starts_with('{') {
        return yaml_documents(text);
    }
    let json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
    json.or_else(|error| yaml_documents(text).map_err(|_| Error::new(error)))
}

fn yaml_documents(text: &str) -> Result<Vec<Parsed>> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // A chart with its CRDs is past the default limits on size, and may use one anchor often.
        budget: serde_saphyr::budget! {
            max_nodes: usize::MAX, max_events: usize::MAX, max_documents: usize::MAX, max_depth: 128,
            enforce_alias_anchor_ratio: false,
        },
        // A commit's short hash, such as 12e4567, reads as a number too large to hold.
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        // kubectl reads 010 as 8.
        legacy_octal_numbers: true,
        ignore_binary_tag_for_string: true,
        // The lines around an error may be those of a Secret.
        with_snippet: false,
    };
    Ok(serde_saphyr::from_multiple_with_options(text, options)?)
}

/// A [`Value`] that remembers what a repeated field replaced.
#[derive(Default)]
struct Parsed {
    value: Value,
    repeats: Vec<Repeat>,
}

impl Parsed {
    fn plain(value: impl Into<Value>) -> Self {
        Self { value: value.into(), repeats: Vec::new() }
    }

    /// Hands its repeats to the value that holds it at `step`.
    fn nest(self, step: &str, outer: &mut Vec<Repeat>) -> Value {
        let nested = |it: Repeat| Repeat { path: field_path(step, &it.path), ..it };
        outer.extend(self.repeats.into_iter().map(nested));
        self.value
    }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

struct ParsedVisitor;

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::default())
    }

    fn visit_none<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::default())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Parsed, E> {
        Ok(Parsed::plain(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Parsed, E> {
        Ok(Parsed::plain(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Parsed, E> {
        Ok(Parsed::plain(value))
    }

    /// kubectl sends 2.0 as 2.
    fn visit_f64<E>(self, value: f64) -> Result<Parsed, E> {
        Ok(value.to_string().parse::<i64>().map_or_else(|_| Parsed::plain(value), Parsed::plain))
    }

    fn visit_str<E>(self, value: &str) -> Result<Parsed, E> {
        Ok(Parsed::plain(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Parsed, A::Error> {
        let (mut items, mut repeats) = (Vec::new(), Vec::new());
        while let Some(item) = access.next_element::<Parsed>()? {
            items.push(item.nest(&format!("[{}]", items.len()), &mut repeats));
        }
        Ok(Parsed { value: items.into(), repeats })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Parsed, A::Error> {
        let (mut fields, mut repeats) = (Map::new(), Vec::new());
        while let Some((name, field)) = access.next_entry::<String, Parsed>()? {
            let field = field.nest(&name, &mut repeats);
            if let Some(earlier) = fields.insert(name.clone(), field) {
                repeats.push(Repeat { path: name, earlier });
            }
        }
        Ok(Parsed { value: fields.into(), repeats })
    }
}
