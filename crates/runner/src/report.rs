//! What the runner answers.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The kubelet cuts a termination message at 4,096 bytes, and JSON can double a text.
const LONGEST_REASON: usize = 1800;

/// For a person on a node whose rollback has not finished. It tries again, and shows the cause.
pub const RECOVERY_COMMAND: &str =
    "sudo systemctl restart nodeward-guard; sudo journalctl -f -n 50 -u nodeward-guard";

/// While a host has this file, its agent is not stopped.
pub const VETO_FILE: &str = "/etc/nodeward/not-now";

/// Where a transaction stands on the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "camelCase")]
pub enum Report {
    /// Nothing speaks against the change. Nothing is installed.
    Checked(Checked),
    /// The new agent is healthy, and is rolled back unless it is confirmed in time.
    Provisional {
        /// By the host's clock, for a node's agent that was restarted with the version that it had.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        started: Option<jiff::Timestamp>,
    },
    /// The new agent stays.
    Committed,
    /// The old agent was never replaced.
    Unchanged(Failure),
    /// The old agent was replaced, and is back and healthy.
    RolledBack(Failure),
    /// The node could not get back to where it was. The reason says what to run there.
    NeedsAttention(Failure),
}

/// What a check has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Checked {
    /// What the operator should know.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// Whether the host has it all, so that no Apply follows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_current: bool,
    /// Whether Apply will boot the host.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reboots: bool,
    /// The daemon's version, if only the host knows it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub running: String,
    /// The digest of the settings that the release has there now, if it has had any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

impl Report {
    /// Why the upgrade did not hold, if it did not.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Unchanged(failure)
            | Self::RolledBack(failure)
            | Self::NeedsAttention(failure) => Some(failure),
            Self::Checked { .. } | Self::Provisional { .. } | Self::Committed => None,
        }
    }

    /// The termination message.
    pub fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Reads a termination message. A runner that was cut short leaves none that is a report.
    pub fn decode(message: &str) -> Option<Self> {
        serde_json::from_str(message).ok()
    }
}

/// Why an upgrade did not hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The step that failed.
    pub step: Step,
    /// The cause, followed by the last lines of whatever failed.
    pub reason: String,
    /// Set if the upgrade was interrupted, which says nothing against the new agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interruption: Option<Interruption>,
}

/// Why an upgrade may be tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Interruption {
    /// The host has the [`VETO_FILE`].
    Veto,
    /// Apply came too long after the check, or after a reboot.
    StaleCheck,
    /// The new agent was healthy, and no verdict came in time.
    Unconfirmed,
    /// The check was for a backup that the host lacks. A payload can take its place.
    NoBackup,
}

impl Failure {
    /// A failure whose reason is plain text that fits a termination message. A long one loses its
    /// middle, since the cause comes first and the last log lines last.
    pub fn new(step: Step, reason: &str) -> Self {
        let mut reason = reason.trim().replace(|c: char| c.is_control() && c != '\n', " ");
        if reason.len() > LONGEST_REASON {
            let head = reason.floor_char_boundary(LONGEST_REASON / 3);
            let tail = reason.ceil_char_boundary(reason.len() - LONGEST_REASON * 2 / 3);
            reason.replace_range(head..tail, " ... ");
        }
        Self { step, reason, interruption: None }
    }

    /// As [`new`](Self::new), for an upgrade that may be tried again.
    pub fn interrupted(step: Step, interruption: Interruption, reason: &str) -> Self {
        Self { interruption: Some(interruption), ..Self::new(step, reason) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {}: {}", self.step, self.reason)
    }
}

/// The steps of an upgrade, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Step {
    /// Pulling and trying the payload.
    Check,
    /// Moving workloads off the node.
    Drain,
    /// Arming the guard, and putting the new files beside the old.
    Stage,
    /// Stopping the agent and copying its files.
    Backup,
    /// Swapping the files and starting the agent.
    Install,
    /// Booting the host.
    Reboot,
    /// Probing the new agent.
    Health,
    /// Waiting for the control plane to confirm the new agent.
    Confirm,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Check => "check",
            Self::Drain => "drain",
            Self::Stage => "stage",
            Self::Backup => "backup",
            Self::Install => "install",
            Self::Reboot => "reboot",
            Self::Health => "health",
            Self::Confirm => "confirm",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_reason_fits_a_termination_message_and_keeps_both_ends() {
        for filler in ["\"", "\u{1b}", "é", "\n"] {
            let reason = format!("cause{}last line", filler.repeat(9000));
            let failure = Failure::new(Step::Health, &reason);
            assert!(failure.reason.starts_with("cause") && failure.reason.ends_with("last line"));
            assert!(Report::RolledBack(failure).encode().len() < 4096);
        }
    }
}
