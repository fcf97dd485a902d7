//! `RolloutPolicy`: how a job spreads over its nodes.

mod cache;
mod gates;
mod window;

use std::ops::Range;
use std::sync::LazyLock;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use nodeward_api::Amount;
use nodeward_api::policy::{self as spec, Approval, OnFailure, Prepare, Spec};
use nodeward_core::{Fleet, Node, Selector, text};
use serde_json::Value;

use crate::spec::Fields;
pub use cache::Policies;
pub(crate) use gates::{Gates, RemoteGate, Threshold};
pub(crate) use window::{Openings, Window};

/// Far beyond any use, and short enough that adding it to a time cannot overflow.
const LONGEST_DURATION: SignedDuration = SignedDuration::from_hours(24 * 3660);

/// A checked `RolloutPolicy`.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub(crate) waves: Vec<Amount>,
    pub(crate) canaries: Option<Selector>,
    pub(crate) wave_tolerance: Amount,
    pub(crate) soak: SignedDuration,
    pub(crate) gates: Gates,
    pub(crate) approval: Approval,
    pub(crate) on_failure: Option<OnFailure>,
    pub(crate) prepare: Prepare,
    /// Whether it names waves or a soak, which replace the canary.
    pub(crate) sets_pace: bool,
    pub(crate) not_ready_grace: SignedDuration,
    pub(crate) budgets: Vec<Budget>,
    pub(crate) ignore_down_after: SignedDuration,
    pub(crate) windows: Vec<Window>,
    pub(crate) wait_for_offline: Option<SignedDuration>,
    drain: Option<Drain>,
    standing: Option<Standing>,
    /// As it was written, for a record's history.
    pub(crate) source: Fields,
}

/// The limits for the nodes that share a value of the label.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Budget {
    pub(crate) label: String,
    pub(crate) most: Option<Amount>,
    pub(crate) least: Option<Amount>,
    pub(crate) seeds_first: bool,
}

impl TryFrom<spec::Topology> for Budget {
    type Error = String;

    fn try_from(rule: spec::Topology) -> Result<Self, String> {
        let label = label_key("topology.label", &rule.label)?;
        let seeds_first = rule.seed_first.unwrap_or_default();
        match (rule.max_unavailable, rule.min_available) {
            (None, None) if !seeds_first => {
                Err(format!("topology: {label} needs maxUnavailable, minAvailable or seedFirst"))
            }
            (Some(most), _) if most.is_zero() => {
                Err("topology.maxUnavailable must be above 0".to_owned())
            }
            (most, least) => Ok(Self { label, most, least, seeds_first }),
        }
    }
}

/// How a node is drained before an upgrade.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Drain {
    /// How long evictions may take.
    pub timeout: SignedDuration,
    /// Whether Pods that have no controller are evicted.
    pub force: bool,
    /// Whether Pods that have an `emptyDir` are evicted.
    pub delete_empty_dir_data: bool,
    /// The Pods that stay.
    pub spare: Option<Selector>,
    /// How long a Pod may outlast its grace period before it is no longer waited for.
    pub skip_terminating_after: Option<SignedDuration>,
}

/// How images are kept up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    /// How long a new node waits for others, to start together with them.
    pub batch_delay: SignedDuration,
    /// How often all nodes pull again.
    pub refresh_interval: Option<SignedDuration>,
    /// How many of a job's earlier records are kept.
    pub history_limit: usize,
    /// The label that marks a node that has the images.
    pub warm_label: Option<String>,
}

impl Policy {
    /// What a job that names no policy goes by: no limit beyond its own fields.
    pub fn none() -> &'static Self {
        static NONE: LazyLock<Policy> =
            LazyLock::new(|| Policy::try_from(Spec::default()).expect("the defaults are valid"));
        &NONE
    }

    /// Reads a `RolloutPolicy`'s `spec`. The error names the field that is wrong.
    pub fn parse(spec: &Value) -> Result<Self, String> {
        let wire: Spec =
            serde_path_to_error::deserialize(spec).map_err(|error| error.to_string())?;
        Ok(Self { source: spec.as_object().cloned().unwrap_or_default(), ..wire.try_into()? })
    }

    /// How many of `total` nodes have been started when each wave ends. The last is `total`.
    pub fn wave_ends(&self, total: usize) -> Vec<usize> {
        let mut ends: Vec<usize> = Vec::new();
        for end in self.waves.iter().map(|wave| wave.rounded_up(total).min(total)).chain([total]) {
            if end > ends.last().copied().unwrap_or(0) {
                ends.push(end);
            }
        }
        ends
    }

    /// Whether what it does to a node depends on labels.
    pub fn reads_labels(&self) -> bool {
        self.canaries.is_some() || self.labels().next().is_some()
    }

    /// The labels of its topology rules. Nodes that share all their values form a site.
    pub fn site_labels(&self) -> impl Iterator<Item = &str> {
        self.budgets.iter().map(|rule| rule.label.as_str())
    }

    /// The labels from which its windows take each node's time zone.
    pub fn zone_labels(&self) -> impl Iterator<Item = &str> {
        self.windows.iter().filter_map(|window| window.zone_label.as_deref())
    }

    /// The node's windows from this time on. It is empty if the policy has none, or the node no time zone.
    pub fn windows_of(
        &self,
        node: &Node,
        from: Timestamp,
    ) -> impl Iterator<Item = Range<Timestamp>> {
        let next = move |time| Openings::new(&self.windows, time).next(node).ok();
        let first = next(from).filter(|_| !self.windows.is_empty());
        std::iter::successors(first, move |last| next(last.end).filter(|it| it.end > last.end))
    }

    /// Whether each wave after the first waits for a person.
    pub fn needs_approval(&self) -> bool {
        self.approval == Approval::Manual
    }

    /// What messages call its gates. `disrupts` is the task's.
    pub fn gate_names(&self, disrupts: bool) -> Vec<String> {
        let workloads =
            (disrupts && self.gates.workloads).then(|| "each node's workloads".to_owned());
        workloads
            .into_iter()
            .chain(self.gates.remote.iter().map(|gate| gate.name.clone()))
            .collect()
    }

    /// Whether its windows are open for some nodes and closed for others.
    pub(crate) fn has_own_zones(&self) -> bool {
        self.windows.iter().any(|window| window.zone_label.is_some())
    }

    /// The label keys that it names, each with its field.
    fn labels(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let sites = self.site_labels().map(|label| ("topology label", label));
        sites.chain(self.zone_labels().map(|label| ("timeZoneLabel", label)))
    }

    /// What it names that no node has. That is probably a typo, which would remove a safeguard.
    /// The text completes a sentence about the policy.
    pub fn mismatch(&self, fleet: &Fleet) -> Option<String> {
        let is_unused =
            |(_, key): &(_, &str)| !fleet.values().any(|it| it.labels.contains_key(key));
        if let Some((field, key)) = self.labels().find(is_unused) {
            return Some(format!(
                "whose {field} {key} is on no node: correct it, or label the nodes"
            ));
        }
        let canaries = self.canaries.as_ref()?;
        (!fleet.values().any(|node| canaries.selects(node))).then(|| {
            format!("whose canaries ({canaries}) match no node: correct that, or label the nodes")
        })
    }

    /// How long the job waits after each wave.
    pub fn soak(&self) -> SignedDuration {
        self.soak
    }

    /// Its safeguards and limits for a reader, each with a heading. `disrupts` is the task's.
    pub fn describe(&self, disrupts: bool) -> Vec<(&'static str, String)> {
        let budgets = self.budgets.iter().filter_map(|rule| {
            let most = rule.most.map(|most| format!("at most {most} out"));
            let least =
                rule.least.filter(|_| disrupts).map(|least| format!("at least {least} in service"));
            let seed = rule.seeds_first.then(|| "one download first".to_owned());
            let limits: Vec<_> = most.into_iter().chain(least).chain(seed).collect();
            (!limits.is_empty()).then(|| format!("{} in each {}", limits.join(" and "), rule.label))
        });
        let goes_back = disrupts && self.on_failure == Some(OnFailure::Rollback);
        let switches = [
            ("Approval:", self.needs_approval(), "each wave after the first waits for one"),
            (
                "On failure:",
                !goes_back && self.on_failure.is_some_and(|it| it != OnFailure::Halt),
                "the job pauses in place of a halt",
            ),
            ("On failure:", goes_back, "a measured one sends the changed nodes back"),
            (
                "Prepare:",
                disrupts && self.prepare == Prepare::Anytime,
                "downloads and checks need no window",
            ),
        ];
        let lists = [
            ("Canaries:", Vec::from_iter(self.canaries.as_ref().map(Selector::to_string))),
            ("Budgets:", budgets.collect()),
            ("Gates:", self.gate_names(disrupts)),
        ];
        let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        let switches = switches.into_iter().filter(|(_, is_on, _)| *is_on);
        (lists.map(|(heading, items)| (heading, items.join(", "))))
            .chain(switches.map(|(heading, _, text)| (heading, text.to_owned())))
            .collect()
    }

    /// Whether and how nodes are drained.
    pub fn drain(&self) -> Option<&Drain> {
        self.drain.as_ref()
    }

    /// Whether and how images are kept up.
    pub fn standing(&self) -> Option<&Standing> {
        self.standing.as_ref()
    }
}

impl TryFrom<Spec> for Policy {
    type Error = String;

    fn try_from(spec: Spec) -> Result<Self, String> {
        if spec.waves.iter().any(|wave| wave.is_zero()) {
            return Err("waves: a wave must have at least one node".to_owned());
        }
        if let Some([earlier, later]) =
            spec.waves.array_windows().find(|[earlier, later]| later <= earlier)
        {
            return Err(format!(
                "waves: each counts the nodes of those before it too, so {later} cannot follow {earlier}"
            ));
        }
        let canaries = spec.canaries.map(Selector::try_from).transpose();
        let canaries = canaries.map_err(|error| format!("canaries: {error}"))?;
        if canaries.as_ref().is_some_and(|canaries| canaries.to_string().is_empty()) {
            return Err("canaries names no label, and so would take every node".to_owned());
        }
        if spec.approval == Some(Approval::Manual) && spec.waves.is_empty() && canaries.is_none() {
            return Err("approval: Manual needs waves or canaries, or there is nothing to approve"
                .to_owned());
        }
        Ok(Self {
            sets_pace: !spec.waves.is_empty() || spec.soak.is_some(),
            waves: spec.waves,
            canaries,
            gates: spec.gates.unwrap_or_default().try_into()?,
            approval: spec.approval.unwrap_or_default(),
            on_failure: spec.on_failure,
            prepare: spec.prepare.unwrap_or_default(),
            wave_tolerance: spec.wave_tolerance.unwrap_or(Amount::Count(0)),
            soak: duration("soak", spec.soak)?.unwrap_or_default(),
            not_ready_grace: duration("notReadyGrace", spec.not_ready_grace)?
                .unwrap_or(SignedDuration::from_mins(2)),
            budgets: spec.topology.into_iter().map(Budget::try_from).collect::<Result<_, _>>()?,
            ignore_down_after: duration("ignoreDownAfter", spec.ignore_down_after)?
                .unwrap_or(SignedDuration::from_hours(1)),
            windows: spec.windows.iter().map(Window::try_from).collect::<Result<_, _>>()?,
            wait_for_offline: duration("waitForOffline", spec.wait_for_offline)?,
            drain: spec.drain.map(Drain::try_from).transpose()?,
            standing: spec.standing.map(Standing::try_from).transpose()?,
            source: Fields::new(),
        })
    }
}

impl Drain {
    /// The `timeout` unless one is given.
    pub const DEFAULT_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
}

impl TryFrom<spec::Drain> for Drain {
    type Error = String;

    fn try_from(spec: spec::Drain) -> Result<Self, String> {
        let spare = spec.spare.map(Selector::try_from).transpose();
        let spare = spare.map_err(|error| format!("drain.spare: {error}"))?;
        if spare.as_ref().is_some_and(|spare| spare.to_string().is_empty()) {
            return Err("drain.spare names no label, and so would spare every Pod".to_owned());
        }
        Ok(Self {
            timeout: duration("drain.timeout", spec.timeout)?.unwrap_or(Self::DEFAULT_TIMEOUT),
            force: spec.force.unwrap_or_default(),
            delete_empty_dir_data: spec.delete_empty_dir_data.unwrap_or_default(),
            spare,
            skip_terminating_after: duration(
                "drain.skipTerminatingAfter",
                spec.skip_terminating_after,
            )?,
        })
    }
}

impl TryFrom<spec::Standing> for Standing {
    type Error = String;

    fn try_from(spec: spec::Standing) -> Result<Self, String> {
        let refresh_interval = duration("standing.refreshInterval", spec.refresh_interval)?;
        if refresh_interval.is_some_and(|interval| interval.is_zero()) {
            return Err(
                "standing.refreshInterval must be above 0; leave it out for no refresh".to_owned()
            );
        }
        Ok(Self {
            batch_delay: duration("standing.batchDelay", spec.batch_delay)?
                .unwrap_or(SignedDuration::from_secs(30)),
            refresh_interval,
            history_limit: spec
                .history_limit
                .map_or(Ok(3), usize::try_from)
                .map_err(|_| "standing.historyLimit must not be negative")?,
            warm_label: spec
                .warm_label
                .map(|key| label_key("standing.warmLabel", &key))
                .transpose()?,
        })
    }
}

/// Reads a duration such as `90s`, `1h30m` or `3d`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let parsed = text
        .trim()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let in_range =
        parsed.ok().filter(|duration| (SignedDuration::ZERO..=LONGEST_DURATION).contains(duration));
    in_range.ok_or_else(|| {
        format!(
            "{:?} is not a duration such as 90s, 15m or 72h, of at most ten years",
            text::clip(text, 40)
        )
    })
}

fn duration(field: &str, text: Option<spec::Duration>) -> Result<Option<SignedDuration>, String> {
    text.map(|text| parse_duration(&text.0).map_err(|error| format!("{field}: {error}")))
        .transpose()
}

fn label_key(field: &str, key: &str) -> Result<String, String> {
    let key = key.trim();
    text::is_label_key(key)
        .then(|| key.to_owned())
        .ok_or_else(|| format!("{field}: {:?} is not a label key", text::clip(key, 80)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn waves_that_add_no_node_are_skipped_and_the_last_takes_the_rest() {
        let policy = Policy::parse(&json!({"waves": [1, "5%", "25%"]})).unwrap();
        assert_eq!(policy.wave_ends(1000), [1, 50, 250, 1000]);
        assert_eq!(policy.wave_ends(10), [1, 3, 10]);
        assert_eq!(policy.wave_ends(1), [1]);
    }

    #[test]
    fn a_drain_does_not_spare_every_pod_by_mistake() {
        let error = |spare| Policy::parse(&json!({"drain": {"spare": spare}})).unwrap_err();
        assert!(error(json!({"matchLabels": {}})).contains("would spare every Pod"));
        assert!(error(json!({"matchLabels": {"a b": "c"}})).starts_with("drain.spare: "));
    }

    #[test]
    fn a_policy_of_v1alpha1_with_every_field_opens() {
        let policy = Policy::parse(&json!({
            "waves": [1, "100%"], "waveTolerance": "10%", "soak": "1h30m", "notReadyGrace": "90s",
            "topology": [{"label": "example.org/site", "maxUnavailable": 1}], "ignoreDownAfter": "1d",
            "windows": [{"days": ["Sat", "sunday"], "start": "22:00", "end": "4:00", "timeZone": "Europe/Berlin"}],
            "drain": {"timeout": "5m"}, "waitForOffline": "72h",
            "standing": {"batchDelay": "1m", "refreshInterval": "24h", "historyLimit": 2, "warmLabel": "example.org/warm"},
        })).unwrap();
        assert_eq!((policy.soak.as_mins(), policy.ignore_down_after.as_hours()), (90, 24));
        assert_eq!(policy.drain().unwrap().timeout.as_mins(), 5);
        assert_eq!(policy.standing().unwrap().history_limit, 2);
    }

    #[test]
    fn what_is_wrong_is_named() {
        let cases = [
            (json!({"waves": [0]}), "at least one node"),
            (json!({"waves": ["25%", "5%"]}), "5% cannot follow 25%"),
            (json!({"waves": ["150%"]}), "waves[0]"),
            (json!({"soak": "10"}), "soak: \"10\" is not a duration"),
            (json!({"soak": "-1m"}), "soak"),
            (json!({"topology": [{"label": "a b", "maxUnavailable": 1}]}), "not a label key"),
            (json!({"topology": [{"label": "a", "maxUnavailable": "0%"}]}), "above 0"),
            (
                json!({"windows": [{"start": "1:00", "end": "2:00", "timeZone": "Mars/Olympus"}]}),
                "Mars/Olympus",
            ),
            (
                json!({"topology": [{"label": "a"}]}),
                "needs maxUnavailable, minAvailable or seedFirst",
            ),
            (json!({"canaries": {}}), "would take every node"),
            (json!({"approval": "Manual"}), "nothing to approve"),
            (json!({"onFailure": "Retry"}), "onFailure"),
            (json!({"gates": {"prometheus": [{"url": "u", "query": "up"}]}}), "needs min or max"),
            (json!({"gates": {"webhook": [{"url": "a b"}]}}), "not a URL"),
            (json!({"windows": [{"start": "25:00", "end": "2:00"}]}), "25:00"),
            (json!({"windows": [{"days": ["Funday"], "start": "1:00", "end": "2:00"}]}), "Funday"),
        ];
        for (spec, expected) in cases {
            let error = Policy::parse(&spec).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
