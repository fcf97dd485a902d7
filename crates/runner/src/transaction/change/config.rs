//! Keys in the daemon's first configuration file.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{Access, Change, Content, Daemon, Draft};
use crate::host::{Attributes, Command, Host};
use crate::transaction::ledger::{self, HeldKey};
use crate::transaction::plan::Plan;
use crate::transaction::{commands, files, systemd, untyped, yaml};
use crate::{HostFile, Key, Profile, Segment, Setting, Settings, Wanted};

const DEFAULTS_LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Config<'a>(pub &'a Settings);

/// A file, and the values that it is to have.
struct Document {
    unit: String,
    text: String,
    old: Value,
    new: Value,
    /// `None` if it keeps its mode and owner.
    access: Option<Access>,
}

impl Document {
    /// `path` is the file that has its text.
    fn read(host: &dyn Host, path: &Path, unit: &str) -> Result<Self> {
        let text = files::read(host, path)?.unwrap_or_default();
        let old = yaml::parse(&text)
            .with_context(|| format!("keys cannot be set in {}", path.display()))?;
        Ok(Self { unit: unit.into(), text, new: old.clone(), old, access: None })
    }

    fn edited(&self, path: &Path) -> Result<String> {
        if self.old == self.new {
            return Ok(self.text.clone());
        }
        yaml::rewrite(&self.text, &self.old, &self.new)
            .with_context(|| format!("editing {}", path.display()))
    }

    fn set(&mut self, file: &Path, key: &Key, value: &Wanted) -> Result<()> {
        let value = match value {
            Wanted::Json(value) => Some(value.clone()),
            Wanted::Text(text) => {
                Some(untyped::value(text, get(&self.new, &key.0).unwrap_or(&Value::Null)))
            }
            Wanted::Absent => None,
        };
        set(&mut self.new, &key.0, value)
            .with_context(|| format!("setting {key} in {}", file.display()))
    }
}

impl Change for Config<'_> {
    /// Gives back all that the owner holds, and then sets what it wants. What comes out the same is no change.
    fn add_to(&self, daemon: &Daemon, draft: &mut Draft) -> Result<()> {
        let (host, Settings { owner, is_job, config, .. }) = (daemon.host, self.0);
        let file = (!config.is_empty()).then(|| first_file(host, daemon.profile)).transpose()?;
        let is_given_back = |held: &mut HeldKey| {
            let is_taken = Some(&held.file) == file.as_ref()
                && config.iter().any(|it| it.key.overlaps(&held.key));
            !is_job && (held.owner == *owner || is_taken)
        };
        let given_back: Vec<_> = draft.ledger.keys.extract_if(.., is_given_back).collect();
        let mut documents = BTreeMap::new();
        for held in given_back.iter().rev().filter(|held| files::exists(host, &held.file)) {
            give_back(&mut open(host, &mut documents, &held.file, &held.unit)?.new, held);
        }
        if let Some(file) = &file {
            if let Some(document) = self.give_back_whole(daemon, file, draft)? {
                documents.insert(file.clone(), document);
            }
            let document = open(host, &mut documents, file, &daemon.profile.unit)?;
            self.set_all(file, document, draft)?;
            draft.notes.extend(self.overridden(daemon, file));
        }
        for (path, document) in documents {
            let text = document.edited(&path)?;
            let access = document.access.filter(|it| Access::of(host, &path) != Some(*it));
            if self.wants_whole(host, &path) {
                draft.originals.insert(path, text);
            } else if access.is_some() || !files::has_content(host, &path, &text) {
                draft.write(path, Content::Text(text, access))?;
                draft.restarts.insert(document.unit);
            }
        }
        Ok(())
    }

    /// The defaults lack some optional keys, so a key that they lack only gets a note.
    fn try_program(&self, daemon: &Daemon, program: &Path, draft: &mut Draft) -> Result<()> {
        let args: Vec<_> = daemon.profile.default_config_args.iter().map(String::as_str).collect();
        if args.is_empty() || self.0.config.is_empty() || self.0.goes_back {
            return Ok(());
        }
        let command = Command { program, name: daemon.executable, args: &args };
        let defaults = commands::succeed(daemon.host, &command, DEFAULTS_LIMIT)
            .and_then(|it| yaml::parse(&it));
        let Ok(defaults) = defaults else {
            draft.notes.push(format!(
                "the keys were not checked, since {} gave no defaults",
                args.join(" ")
            ));
            return Ok(());
        };
        for Setting { key, .. } in &self.0.config {
            let names = key.0.iter().take_while(|it| matches!(it, Segment::Name(_)));
            let names = spelled(&Key(names.cloned().collect()), &defaults);
            if depth(&defaults, &names) < names.0.len() {
                let program = daemon.profile.program();
                draft.notes.push(format!("{key} is not among {program}'s defaults, so it may be mistyped and have no effect"));
            }
        }
        Ok(())
    }

    fn read_rehearsal(&self, daemon: &Daemon, output: &str) -> Result<()> {
        let texts = daemon.profile.rehearsal.iter().flat_map(|it| &it.unknown_key);
        let complaints =
            output.lines().filter(|line| texts.clone().any(|text| line.contains(text.as_str())));
        let quoted: Vec<_> = complaints.flat_map(|line| line.split(['"', '\\', '\''])).collect();
        for Setting { key, .. } in self.0.config.iter().filter(|_| !self.0.goes_back) {
            let is_named = |word: &&&str| word.parse().is_ok_and(|named| key.overlaps(&named));
            if let Some(named) = quoted.iter().find(is_named) {
                bail!("{} does not know the key {named}", daemon.profile.program());
            }
        }
        Ok(())
    }
}

impl Config<'_> {
    fn wants_whole(&self, host: &dyn Host, path: &Path) -> bool {
        let is_it =
            |file: &HostFile| files::resolve(host, file.path.as_ref()).is_ok_and(|it| it == path);
        self.0.files.iter().any(is_it)
    }

    /// If the owner has held all of the file until now, its keys go into what was there before.
    fn give_back_whole(
        &self,
        daemon: &Daemon,
        file: &Path,
        draft: &mut Draft,
    ) -> Result<Option<Document>> {
        let Some(held) = draft.ledger.files.get(file).filter(|_| !self.0.is_job) else {
            return Ok(None);
        };
        let (host, name) = (daemon.host, file.display());
        ensure!(
            held.owner == self.0.owner && !self.wants_whole(host, file),
            "the release {} keeps all of {name}, so its keys cannot be set",
            held.owner
        );
        ensure!(held.existed, "without the release's own, there is no file {name} to set keys in");
        let active = held.restart.iter().filter(|unit| systemd::is_active(host, unit));
        draft.restarts.extend(active.cloned());
        draft.ledger.files.remove(file);
        let original = ledger::original_of(file);
        let document = Document::read(host, &original, &daemon.profile.unit)?;
        Ok(Some(Document { access: Access::of(host, &original), ..document }))
    }

    fn set_all(&self, file: &Path, document: &mut Document, draft: &mut Draft) -> Result<()> {
        let Settings { owner, is_job, config, .. } = self.0;
        let mut undo = Vec::new();
        for Setting { key, value } in config {
            let tree = &document.new;
            let key = if *is_job { spelled(key, tree) } else { key.clone() };
            if *is_job {
                // An element goes back with its whole list, and a new map goes as a whole.
                let names = key
                    .0
                    .iter()
                    .take(depth(tree, &key) + 1)
                    .take_while(|it| matches!(it, Segment::Name(_)));
                let key = Key(names.cloned().collect());
                let value = get(tree, &key.0).cloned().map_or(Wanted::Absent, Wanted::Json);
                undo.insert(0, Setting { key, value });
            } else {
                let (owner, unit) = (owner.clone(), document.unit.clone());
                let depth = own_depth(
                    tree,
                    &key,
                    draft.ledger.keys.iter().filter(|held| held.file == file),
                );
                let original = get(tree, &key.0).cloned().map_or(Wanted::Absent, Wanted::Json);
                draft.ledger.keys.push(HeldKey {
                    owner,
                    file: file.into(),
                    unit,
                    key: key.clone(),
                    original,
                    depth,
                });
            }
            document.set(file, &key, value)?;
        }
        if *is_job && !self.0.goes_back && document.old != document.new {
            draft.ledger.undo = Some(Settings { config: undo, ..self.0.clone() });
        }
        Ok(())
    }

    /// A flag and a drop-in both beat the file.
    fn overridden(
        &self,
        Daemon { host, profile, process, .. }: &Daemon,
        first: &Path,
    ) -> Vec<String> {
        let mut others = files::all_matching(*host, profile.config_paths()).unwrap_or_default();
        others.remove(first);
        let parse =
            |path: PathBuf| Some((yaml::parse(&files::read(*host, &path).ok()??).ok()?, path));
        let others: Vec<_> = others.into_iter().filter_map(parse).collect();
        let rival = |key: &Key| {
            let mut flags = process
                .args
                .iter()
                .filter_map(|arg| arg.split('=').next())
                .filter(|it| it.starts_with("--"));
            let flag =
                flags.find(|flag| flag.replace('-', "").eq_ignore_ascii_case(&key.to_string()));
            let file = others.iter().find(|(tree, _)| get(tree, &key.0).is_some());
            flag.map(str::to_owned).or_else(|| file.map(|(_, path)| path.display().to_string()))
        };
        let keys = self.0.config.iter().map(|setting| &setting.key);
        keys.filter_map(|key| {
            Some(format!("{key} may have no effect, since {} sets it too", rival(key)?))
        })
        .collect()
    }
}

/// After a hook, which may have written the file anew, as `kubeadm upgrade node` does.
pub(in crate::transaction) fn set_again(host: &dyn Host, plan: &Plan) -> Result<()> {
    let Some(settings) = plan.settings.as_ref().filter(|it| !it.config.is_empty()) else {
        return Ok(());
    };
    let file = first_file(host, &plan.profile)?;
    let mut document = Document::read(host, &file, &plan.profile.unit)?;
    settings.config.iter().try_for_each(|it| document.set(&file, &it.key, &it.value))?;
    if document.old == document.new {
        return Ok(());
    }
    host.log(&format!("setting the keys in {} again", file.display()));
    files::replace(host, &file, document.edited(&file)?.as_bytes(), Attributes::Of(&file))
}

fn first_file(host: &dyn Host, profile: &Profile) -> Result<PathBuf> {
    let path = profile.config_paths().next().filter(|path| !path.contains('*'));
    let path = path.context(
        "the profile names no single file under config, so there is none to set keys in",
    )?;
    files::matching(host, path)?
        .pop()
        .with_context(|| format!("there is no file {path} to set keys in"))
}

fn open<'a>(
    host: &dyn Host,
    documents: &'a mut BTreeMap<PathBuf, Document>,
    path: &Path,
    unit: &str,
) -> Result<&'a mut Document> {
    Ok(match documents.entry(path.into()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(place) => place.insert(Document::read(host, path, unit)?),
    })
}

fn give_back(tree: &mut Value, HeldKey { key, original, depth, .. }: &HeldKey) {
    let original = if let Wanted::Json(value) = original { Some(value.clone()) } else { None };
    // If someone has since put a plain value where its map was, the key has no place to go back to.
    set(tree, &key.0, original).ok();
    for length in (depth + 1..key.0.len()).rev() {
        if get(tree, &key.0[..length]) == Some(&json!({})) {
            set(tree, &key.0[..length], None).ok();
        }
    }
}

fn get<'a>(tree: &'a Value, segments: &[Segment]) -> Option<&'a Value> {
    segments.iter().try_fold(tree, |tree, segment| match segment {
        Segment::Name(name) => tree.get(name),
        Segment::Index(index) => tree.get(index),
    })
}

/// How many of the key's parts the tree has.
fn depth(tree: &Value, key: &Key) -> usize {
    (1..=key.0.len()).take_while(|length| get(tree, &key.0[..*length]).is_some()).count()
}

/// As [`depth`], without the maps that are there only for held keys. To a kubelet, an empty map is
/// not the same as none.
fn own_depth<'a>(tree: &Value, key: &Key, held: impl Iterator<Item = &'a HeldKey>) -> usize {
    let present = (1..=key.0.len())
        .take_while(|length| get(tree, &key.0[..*length]).is_some_and(|it| !it.is_null()));
    let sharing = held
        .filter(|held| held.key.0.get(..=held.depth).is_some_and(|made| key.0.starts_with(made)));
    sharing.map(|held| held.depth).fold(present.count(), usize::min)
}

/// With each name in the case that the tree has it in.
fn spelled(key: &Key, tree: &Value) -> Key {
    let mut segments = key.0.clone();
    for place in 0..segments.len() {
        let map = get(tree, &segments[..place]).and_then(Value::as_object);
        if let (Some(map), Segment::Name(name)) = (map, &mut segments[place])
            && !map.contains_key(name)
            && let Some(found) = map.keys().find(|it| it.eq_ignore_ascii_case(name))
        {
            name.clone_from(found);
        }
    }
    Key(segments)
}

/// `None` removes the key.
fn set(tree: &mut Value, segments: &[Segment], value: Option<Value>) -> Result<()> {
    let Some((first, rest)) = segments.split_first() else {
        *tree = value.unwrap_or_default();
        return Ok(());
    };
    if value.is_none() && get(tree, segments).is_none() {
        return Ok(());
    }
    if tree.is_null() {
        *tree = if matches!(first, Segment::Name(_)) { json!({}) } else { json!([]) };
    }
    match (first, tree) {
        (Segment::Name(name), Value::Object(map)) if rest.is_empty() && value.is_none() => {
            map.remove(name);
            Ok(())
        }
        (Segment::Name(name), Value::Object(map)) => {
            set(map.entry(name).or_insert(Value::Null), rest, value)
        }
        (Segment::Index(index), Value::Array(list)) => {
            ensure!(
                *index <= list.len(),
                "the list has {} elements, so that would leave a gap",
                list.len()
            );
            list.resize(list.len().max(index + 1), Value::Null);
            set(&mut list[*index], rest, value)
        }
        (Segment::Name(name), _) => bail!("what should hold {name} is not a map"),
        (Segment::Index(_), _) => bail!("it is not a list"),
    }
}
