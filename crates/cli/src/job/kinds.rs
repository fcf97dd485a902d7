//! The kinds that the plugin steers, and how the user names an object of one.

use std::str::FromStr;

use nodeward_api::Owner;
use nodeward_core::Kind;
use nodeward_rollout::{DesiredShape, Shape};

use crate::cluster::object_name;

pub(crate) const PREPULL: Shape = nodeward_prepull::SHAPE;
pub(crate) const UPGRADE: Shape = nodeward_upgrade::SHAPE;

/// A kind of job, or the kind of desired state that does the same work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkKind {
    /// What the user may call it.
    pub(crate) short: &'static str,
    pub(crate) shape: Shape,
    pub(crate) desired: Option<&'static DesiredShape>,
}

impl WorkKind {
    pub(crate) const PREPULL: Self = Self { short: PREPULL.name, shape: PREPULL, desired: None };
    pub(crate) const UPGRADE: Self = Self { short: UPGRADE.name, shape: UPGRADE, desired: None };
    pub(crate) const SET: Self =
        Self { short: "set", shape: PREPULL, desired: Some(&nodeward_prepull::IMAGE_SET) };
    pub(crate) const RELEASE: Self =
        Self { short: "release", shape: UPGRADE, desired: Some(&nodeward_upgrade::HOST_RELEASE) };
    pub(crate) const CONFIG: Self =
        Self { short: "config", shape: nodeward_upgrade::CONFIG_UPDATE, desired: None };
    pub(crate) const ALL: [Self; 5] =
        [Self::PREPULL, Self::UPGRADE, Self::SET, Self::RELEASE, Self::CONFIG];

    /// By an object's `kind`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.api().name == name)
    }

    pub(crate) fn api(self) -> Kind {
        self.desired.map_or(self.shape.kind, |desired| desired.kind)
    }

    /// Whether it changes hosts.
    pub(crate) fn is_upgrade(self) -> bool {
        self.shape.name != PREPULL.name
    }

    /// The name of the controller that serves it.
    pub(crate) fn controller(self) -> &'static str {
        if self.is_upgrade() { UPGRADE.name } else { PREPULL.name }
    }

    /// As kubectl prints an object's name.
    pub(super) fn full_name(self, name: &str) -> String {
        format!("{}.{}/{name}", self.api().name.to_lowercase(), self.api().group)
    }
}

/// Whether kubectl would take `word` for this kind: singular, plural or short, with or without the group.
pub(crate) fn names_kind(word: &str, kind: Kind, short: &str) -> bool {
    let word = word.strip_suffix(&format!(".{}", kind.group)).unwrap_or(word);
    [kind.name, kind.plural, short].iter().any(|name| word.eq_ignore_ascii_case(name))
}

/// A job, release or set as the user names it: `NAME`, or `KIND/NAME` where several kinds have one.
#[derive(Clone, Debug)]
pub(crate) struct JobName {
    pub(super) kinds: Vec<WorkKind>,
    pub(super) name: String,
}

impl FromStr for JobName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, name) =
            text.trim().split_once('/').map_or((None, text), |(word, name)| (Some(word), name));
        let mut kinds = WorkKind::ALL.to_vec();
        kinds.retain(|kind| word.is_none_or(|word| names_kind(word, kind.api(), kind.short)));
        if kinds.is_empty() {
            return Err(
                "expected NAME, release/NAME, set/NAME, prepull/NAME, upgrade/NAME or config/NAME"
                    .to_owned(),
            );
        }
        Ok(Self { kinds, name: object_name(name)? })
    }
}

impl JobName {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// A bare name also stands for the jobs of kinds that the plugin does not know.
    pub(crate) fn names(&self, owner: &Owner) -> bool {
        let is_any = self.kinds.len() == WorkKind::ALL.len();
        self.name == owner.name
            && (is_any || self.kinds.iter().any(|it| it.api().name == owner.kind))
    }
}
