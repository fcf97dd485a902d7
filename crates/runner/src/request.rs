//! What a task Pod asks of the runner.

use serde::{Deserialize, Serialize};

use crate::{Profile, Settings};

/// One stage of one upgrade. Repeating a request is harmless.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// Names the upgrade. A node carries out a transaction at most once.
    pub transaction: String,
    /// The stage.
    pub action: Action,
}

/// The three stages of an upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Try the payload on the host, and leave the agent alone.
    Check(Box<Check>),
    /// Install the checked payload provisionally, and wait for its health to hold.
    Apply {
        /// The payload's files, as [`Profile::payload_paths`] listed them for the check.
        payload: Vec<String>,
    },
    /// End the transaction, and report how it ended.
    Settle(Verdict),
}

/// What to check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Check {
    /// The version that the payload should hold, such as `v1.34.3`. Empty if the executable stays.
    pub version: String,
    /// What to replace, and how.
    pub profile: Profile,
    /// The resources that must not be nearly used up.
    pub resources: Vec<Resource>,
    /// How long after the check an Apply is still admitted.
    pub valid_seconds: u64,
    /// The version that the Node reports, for the backup's manifest.
    #[serde(default)]
    pub from: String,
    /// Whether to go on with a configuration that the running agent has not started from.
    #[serde(default)]
    pub allow_unproven_config: bool,
    /// Whether the upgrade may fill the disk past the point at which a kubelet evicts Pods.
    #[serde(default)]
    pub allow_low_disk: bool,
    /// Whether to take the files from the host's own backup of that version, and not from a payload.
    #[serde(default)]
    pub from_backup: bool,
    /// What the host should have beside the version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Settings>,
}

impl Check {
    /// A check of `version` by `profile`.
    pub fn new(
        version: impl Into<String>,
        profile: Profile,
        resources: Vec<Resource>,
        valid_seconds: u64,
    ) -> Self {
        Self {
            version: version.into(),
            profile,
            resources,
            valid_seconds,
            from: String::new(),
            allow_unproven_config: false,
            allow_low_disk: false,
            from_backup: false,
            settings: None,
        }
    }
}

/// Something that a node can run short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "program", derive(clap::ValueEnum))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Resource {
    /// Processor time, over all cores.
    Cpu,
    /// Memory.
    Mem,
    /// Disk space.
    Disk,
}

/// What the control plane makes of a provisional upgrade.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// The Node reports the new version: keep it, if the host finds it healthy.
    Commit,
    /// Undo whatever has been done, for this reason.
    Revert(String),
}

impl Request {
    /// The files of the payload image that it reads.
    pub fn payload_paths(&self) -> Vec<String> {
        match &self.action {
            Action::Check(check) if check.from_backup || check.version.is_empty() => Vec::new(),
            Action::Check(check) => check.profile.payload_paths(),
            Action::Apply { payload } => payload.clone(),
            Action::Settle(_) => Vec::new(),
        }
    }

    /// A request for one stage of `transaction`.
    pub fn new(transaction: impl Into<String>, action: Action) -> Self {
        Self { transaction: transaction.into(), action }
    }

    /// The argument that follows `nodeward-runner upgrade`.
    pub fn encode(&self) -> String {
        // The kubelet would expand `$(NAME)` and `$$` in an argument.
        serde_json::json!(self).to_string().replace('$', "\\u0024")
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(argument: &str) -> Result<Self, serde_json::Error> {
        serde_json::from_str(argument)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollar_signs_are_hidden_from_the_kubelet() {
        let request = Request::new("t", Action::Settle(Verdict::Revert("$(HOME) \\$$".into())));
        assert!(!request.encode().contains('$'));
        assert_eq!(Request::decode(&request.encode()).unwrap(), request);
    }
}
