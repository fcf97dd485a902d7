//! Judges each node of a runtime: its fuse, and its consumers' mounts. No client and no clock.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::{Fleet, Node, text};

use super::{Consumer, FuseHealth, FuseNode, FusePod, FuseState, Mount, Surroundings};
use crate::labels::key;
use crate::objects::{ConsumerPod, DaemonPod, Link, Pod, Runtime, Target, Usage, VolumeUse};

/// Each first mount on a node starts a fuse. While nothing shows a fault, it has this long to be
/// created, and as long again to get ready.
const STARTUP_GRACE: SignedDuration = SignedDuration::from_secs(30);
/// The first fuse on a node also pulls its image.
const PULL_GRACE: SignedDuration = SignedDuration::from_secs(90);
const LONGEST_CAUSE: usize = 100;

pub(crate) struct Inputs<'a> {
    pub(crate) surroundings: &'a Surroundings,
    /// The Pods of each of its links.
    pub(crate) pods: &'a [(Link, Vec<Arc<Pod>>)],
    pub(crate) fleet: &'a Fleet,
    /// More nodes to describe, which may have no Pod.
    pub(crate) labelled: &'a [String],
    pub(crate) history: &'a History,
}

/// What the present does not show.
pub(crate) struct History {
    pub(crate) was_failing: bool,
    /// The nodes that the last announcement named, if that is known.
    pub(crate) troubled_nodes: BTreeSet<String>,
    pub(crate) was_installed: bool,
    /// Since when the DaemonSet has wanted Pods that do not exist, if it did at the last look.
    pub(crate) short_since: Option<Timestamp>,
}

impl History {
    /// As far as the stored condition tells.
    pub(crate) fn of(runtime: &Runtime) -> Self {
        let condition = runtime.health_condition();
        let never_installed = Some(FuseHealth::NotInstalled.to_string());
        Self {
            was_failing: condition.as_ref().is_some_and(|it| it.status != "True"),
            was_installed: condition.is_some_and(|it| it.reason != never_installed),
            troubled_nodes: BTreeSet::new(),
            short_since: None,
        }
    }
}

/// The time of a judgment, and the next at which it may come out differently.
pub(super) struct Clock {
    pub(super) now: Timestamp,
    pub(super) wake_at: Cell<Option<Timestamp>>,
}

impl Clock {
    pub(super) fn has_reached(&self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake_at.set(Some(self.wake_at.get().map_or(time, |other| other.min(time))));
        }
        self.now >= time
    }
}

/// A consumer, and its use of one of the runtime's volumes.
pub(super) type User<'a> = (&'a ConsumerPod, &'a VolumeUse);

/// The runtime's Pods on one node.
#[derive(Default)]
pub(super) struct Residents<'a> {
    pub(super) daemon: Option<&'a DaemonPod>,
    pub(super) users: Vec<User<'a>>,
}

impl<'a> Inputs<'a> {
    /// By node. The consumers that are not scheduled are under the empty name.
    pub(super) fn residents(&self) -> BTreeMap<&'a str, Residents<'a>> {
        let mut nodes: BTreeMap<_, _> =
            self.labelled.iter().map(|name| (name.as_str(), Residents::default())).collect();
        for (link, pods) in self.pods {
            if let Target::VolumeClaim(claim) = &link.target {
                for pod in pods.iter().filter_map(|pod| pod.consumer.as_deref()) {
                    let volumes = pod.volumes.iter().filter(|volume| volume.claim == *claim);
                    let residents =
                        nodes.entry(pod.node.as_deref().unwrap_or_default()).or_default();
                    residents.users.extend(volumes.map(|volume| (pod, volume)));
                }
                continue;
            }
            for pod in pods.iter().filter_map(|pod| pod.daemon.as_deref()) {
                // While a fuse is replaced, its node can have two.
                let rank = |pod: &&DaemonPod| (pod.gone_by.is_none(), pod.ready, pod.created);
                let daemon = &mut nodes.entry(pod.node.as_str()).or_default().daemon;
                *daemon = daemon.iter().copied().chain([pod]).max_by_key(rank);
            }
        }
        nodes
    }

    pub(super) fn judge_node(&self, name: &str, residents: &Residents, clock: &Clock) -> FuseNode {
        let Residents { daemon, users } = residents;
        let serving = daemon.filter(|pod| pod.gone_by.is_none());
        let is_needed = users.iter().any(|user| needs_a_fuse(*user));
        let node = self.fleet.get(name);
        let (state, fault, cause) = match node {
            Some(node)
                if node.is_ready() && (!node.departing || (is_needed && serving.is_some())) =>
            {
                self.judge_fuse(node, residents, clock)
            }
            Some(node) if !node.departing => {
                let reason = node.ready.as_ref().map(|ready| ready.reason.as_str());
                let cause = format!("the node is not ready: {}", reason.unwrap_or_default());
                let cause = text::clip(cause.trim_end_matches([':', ' ']), LONGEST_CAUSE);
                (FuseState::Unknown, is_needed.then_some(FuseHealth::NodeNotReady), cause)
            }
            _ => {
                let cause = "the node is being removed".to_owned();
                return self.describe(name, residents, (FuseState::Stopping, None, cause), |_| {
                    Mount::Stopping
                });
            }
        };
        let mount = |(pod, volume): User| {
            let mount = match state {
                FuseState::Unknown => Mount::Unknown,
                _ => judge_mount(volume, serving, fault.is_some()),
            };
            // A Pod that is on its way out raises no alarm, but a recovery waits until it has gone.
            let is_still_dead = mount == Mount::Dead && self.history.was_failing;
            if pod.is_terminating && !is_still_dead { Mount::Stopping } else { mount }
        };
        self.describe(name, residents, (state, fault, cause), mount)
    }

    fn judge_fuse(&self, node: &Node, residents: &Residents, clock: &Clock) -> Finding {
        let failing = |fault, cause: &str| {
            (FuseState::Failing, Some(fault), text::clip(cause, LONGEST_CAUSE))
        };
        let is_wanted = key::on(node).any(|key| key == self.surroundings.label_key);
        match residents.daemon.map(|pod| (pod, pod.gone_by)) {
            Some((pod, None)) if pod.ready => (FuseState::Ready, None, String::new()),
            Some((pod, None)) => match (&pod.rejection, &pod.fault) {
                _ if is_coming_back(pod, node, clock) => {
                    (FuseState::Starting, None, pod.activity.clone())
                }
                (None, Some(fault)) => failing(FuseHealth::Degraded, fault),
                (None, None) if !clock.has_reached(pod.created + startup_grace(pod)) => {
                    (FuseState::Starting, None, pod.activity.clone())
                }
                (rejection, _) => {
                    let (fault, cause) = blame(node, rejection.as_ref().unwrap_or(&pod.activity));
                    failing(fault, &cause)
                }
            },
            Some((_, Some(gone_by))) if is_wanted && clock.has_reached(gone_by + STARTUP_GRACE) => {
                failing(FuseHealth::Degraded, "stuck terminating")
            }
            Some((_, Some(_))) | None => {
                let (fault, cause) =
                    self.judge_absence(node, is_wanted, &residents.users, clock).unzip();
                (FuseState::Stopping, fault, cause.unwrap_or_default())
            }
        }
    }

    /// Why a node's consumers have no fuse, unless it may just be on its way.
    fn judge_absence(
        &self,
        node: &Node,
        has_label: bool,
        users: &[User],
        clock: &Clock,
    ) -> Option<(FuseHealth, String)> {
        let needy = || users.iter().filter(|user| needs_a_fuse(**user));
        let first_scheduled = needy().map(|(pod, _)| pod.scheduled).min()?;
        let Surroundings { label_key, .. } = self.surroundings;
        let Some(set) = self.surroundings.daemon_set() else {
            return Some((FuseHealth::DaemonSetMissing, "there is no DaemonSet".to_owned()));
        };
        if let Some(label) = set.unmet_selector(node, label_key) {
            let cause = format!("the DaemonSet selects only nodes with {label}");
            return Some((FuseHealth::NodeNotSelected, cause));
        }
        if let Some(taint) = set.untolerated_taint(node) {
            let cause = format!("the DaemonSet does not tolerate {taint}");
            return Some((FuseHealth::TaintNotTolerated, cause));
        }
        if !has_label && self.surroundings.mismatched_keys().is_some() {
            return Some((FuseHealth::KeyMismatch, "the volume sets another label".to_owned()));
        }
        let had_one = needy().any(|(_, volume)| volume.usage != Usage::NotMounted);
        (had_one || clock.has_reached(first_scheduled + STARTUP_GRACE)).then(|| {
            if has_label {
                blame(node, "the DaemonSet has no Pod for it")
            } else {
                (FuseHealth::LabelMissing, format!("the node lacks the label {label_key}"))
            }
        })
    }

    fn describe(
        &self,
        name: &str,
        Residents { daemon, users }: &Residents,
        (state, fault, cause): Finding,
        mount: impl Fn(User) -> Mount,
    ) -> FuseNode {
        let set = self.surroundings.daemon_set();
        let fuse = daemon.map(|pod| FusePod {
            name: pod.name.clone(),
            state,
            restarts: pod.restarts,
            last_termination: pod.last_termination.clone(),
            outdated: set.is_some_and(|set| set.has_outgrown(pod.template_generation.as_ref())),
        });
        let idle = fuse.is_some() && users.is_empty();
        FuseNode {
            name: name.to_owned(),
            fuse,
            fault,
            cause,
            idle,
            consumers: consumers(users, mount),
        }
    }
}

/// A fuse's state, the fault of its node, and the cause.
type Finding = (FuseState, Option<FuseHealth>, String);

/// Each Pod once, with the worst of its mounts.
pub(super) fn consumers(users: &[User], mount: impl Fn(User) -> Mount) -> Vec<Consumer> {
    let mut judged: Vec<_> = users.iter().map(|&user| (user.0, mount(user))).collect();
    judged.sort_by_key(|&(pod, mount)| (&pod.key, mount));
    judged.dedup_by_key(|&mut (pod, _)| &pod.key);
    let describe = |(pod, mount): (&ConsumerPod, Mount)| Consumer {
        namespace: pod.key.namespace.clone(),
        name: pod.key.name.clone(),
        uid: pod.uid.clone(),
        node: pod.node.clone(),
        workload: pod.workload.clone(),
        mount,
        terminating: pod.is_terminating,
        drain_objection: pod.drain_objection,
    };
    judged.into_iter().map(describe).collect()
}

/// A node that has rebooted or reconnected is Ready before its Pods are.
fn is_coming_back(pod: &DaemonPod, node: &Node, clock: &Clock) -> bool {
    let returned = node.ready.as_ref().and_then(|ready| ready.last_transition_time);
    returned.is_some_and(|time| pod.created < time && !clock.has_reached(time + STARTUP_GRACE))
}

fn startup_grace(pod: &DaemonPod) -> SignedDuration {
    if pod.is_being_created() { PULL_GRACE } else { STARTUP_GRACE }
}

fn needs_a_fuse((pod, volume): User) -> bool {
    !pod.is_terminating && volume.usage != Usage::Unused
}

/// A fuse that cannot start on a node under pressure is the node's fault.
fn blame(node: &Node, symptom: &str) -> (FuseHealth, String) {
    match node.pressures.join(", ").as_str() {
        "" => (FuseHealth::Degraded, symptom.to_owned()),
        pressures => {
            (FuseHealth::NodeUnderPressure, format!("{symptom}: the node has {pressures}"))
        }
    }
}

fn judge_mount(volume: &VolumeUse, fuse: Option<&DaemonPod>, has_fault: bool) -> Mount {
    let mounted_at = match volume.usage {
        Usage::Unused => return Mount::Working,
        Usage::Disconnected => return Mount::Dead,
        Usage::NotMounted if has_fault => return Mount::Blocked,
        Usage::NotMounted => return Mount::Waiting,
        Usage::MountedBy(time) => time,
    };
    let Some(fuse) = fuse else {
        return Mount::Dead;
    };
    let is_same_process = fuse.running_since.map_or(fuse.ready, |since| since <= mounted_at);
    match (is_same_process, fuse.ready) {
        (true, true) => Mount::Working,
        (true, false) => Mount::MaybeDead,
        (false, true) if volume.sees_remounts => Mount::MaybeDead,
        (false, _) => Mount::Dead,
    }
}
