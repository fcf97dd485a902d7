//! `onFailure: Rollback`: after a measured failure, the nodes that took the change go back.

use nodeward_api::policy::OnFailure;
use nodeward_api::{Cause, Halt, NodeFindings, Reason, Wait};
use nodeward_core::Node;
use nodeward_core::task::{NodeState, NodeStatus, Outcome};

use super::Pass;
use super::waves::wave_of;
use crate::{Observation, Progress, Step, Task};

/// Whether the node was seen to fail with the change. Silence and errors prove nothing against it.
fn has_measurably_failed(node: &NodeStatus) -> bool {
    let findings = node.findings();
    !findings.is_set_aside
        && match node.reason.cause {
            _ if !findings.returns_to.is_empty() => true,
            Some(Cause::WorkloadFailed | Cause::GateFailed | Cause::NoWayBack) => true,
            Some(Cause::RolledBack { .. }) => !findings.was_unconfirmed,
            _ => false,
        }
}

impl<'a, T: Task> Pass<'a, T> {
    pub(super) fn is_withdrawn(&self) -> bool {
        self.memory.findings.withdrawn.is_some()
    }

    pub(super) fn is_going_back(&self, name: &str) -> bool {
        !self.node_status(name).findings().returns_to.is_empty()
    }

    /// Withdraws the change if the failure is measured, and can be undone. Returns whether it has.
    pub(super) fn withdraw_for(&mut self, failure: &Halt) -> bool {
        let measured = self.status.nodes().iter().filter(|node| has_measurably_failed(node));
        let is_measured = match failure {
            Halt::Gate { .. } => true,
            Halt::Tolerance { total, .. } => {
                self.inputs.terms.tolerance.is_exceeded(measured.count(), *total)
            }
            Halt::WaveTolerance { wave, total, .. } => {
                let in_wave = measured.filter(|node| wave_of(node, usize::MAX) == Some(*wave));
                in_wave.count() > self.policy().wave_tolerance.rounded_down(*total)
            }
            Halt::Canaries { names } => {
                names.iter().filter_map(|name| self.status.node(name)).all(has_measurably_failed)
            }
            _ => false,
        };
        if !is_measured {
            return false;
        }
        let ways: Vec<_> = self.status.nodes().iter().filter_map(|it| self.way_back(it)).collect();
        if !ways.is_empty() && ways.iter().all(Result::is_err) {
            return false;
        }
        self.memory.findings.withdrawn = Some(failure.clone());
        self.stop = None;
        self.cancel_soak();
        self.wake_at(self.now());
        true
    }

    fn way_back(&self, status: &NodeStatus) -> Option<Result<String, String>> {
        let is_open_to_it = !status.historic_version.is_empty()
            && status.findings().returns_to.is_empty()
            && !matches!(status.outcome(), Some(Outcome::Absent | Outcome::Unchanged))
            && !self.memory.superseded.contains_key(&status.name);
        let node = self.inputs.world.fleet.get(&status.name).filter(|_| is_open_to_it)?;
        self.inputs.task.way_back(node, status)
    }

    /// Sends back all that have a withdrawn change, or else those that have failed a gate by themselves.
    pub(super) fn send_back(&mut self) {
        let is_withdrawn = self.is_withdrawn();
        let is_due = self.on_failure() == OnFailure::Rollback && self.status.tally().failed > 0;
        if !self.is_running() || !is_withdrawn && !is_due {
            return;
        }
        let is_wanted = |node: &&NodeStatus| match node.reason.cause {
            _ if node.state == NodeState::Running => false,
            Some(Cause::NoWayBack) => false,
            Some(Cause::WorkloadFailed | Cause::GateFailed) => true,
            _ => is_withdrawn,
        };
        let wanted = self.status.nodes().iter().filter(is_wanted);
        let ways = wanted.filter_map(|node| Some((node.name.clone(), self.way_back(node)?)));
        for (name, way) in ways.collect::<Vec<_>>() {
            let node = self.inputs.world.fleet.get(&name);
            let has_begun = node.is_some_and(|node| !self.inputs.task.is_held(node))
                && self.begin_return(&name, way);
            self.awaits_return |= !has_begun;
        }
    }

    fn begin_return(&mut self, name: &str, way: Result<String, String>) -> bool {
        let NodeStatus { wave, reason, historic_version, current_version, .. } =
            self.node_status(name).clone();
        let is_set_aside = self.node_status(name).findings().is_set_aside;
        let returns_to = way.clone().unwrap_or_default();
        if !self.reopen(name, NodeFindings { is_set_aside, returns_to, ..NodeFindings::default() })
        {
            return false;
        }
        match way {
            Ok(_) => {
                self.keep_in_wave(name, wave);
                self.amend_findings(name, |findings| findings.failure = reason.message);
            }
            Err(message) => {
                self.amend(name, |status| {
                    (status.historic_version, status.current_version) =
                        (historic_version, current_version);
                });
                self.close(
                    name,
                    Outcome::Refused,
                    Reason { cause: Some(Cause::NoWayBack), message },
                );
            }
        }
        true
    }

    /// Keeps a node from a withdrawn change that it has not begun. Returns whether it has done so.
    pub(super) fn holds_back(&mut self, node: &'a Node, observation: &Observation) -> bool {
        let name = node.name.as_str();
        if !self.is_withdrawn()
            || self.is_going_back(name)
            || matches!(observation.progress, Progress::Ended(..))
            || !self.is_untouched(node, observation.impact)
        {
            return false;
        }
        self.give_up_slot(node);
        self.requeue(name);
        if self.memory.failures.tried_again.remove(name) {
            self.amend(name, |status| status.wave = None);
        }
        self.tell(name, Cause::NotStarted.into());
        let pods = self.inputs.pods.get(name).into_iter().flatten();
        let checks = pods.filter(|pod| pod.is_job_owned && !pod.is_deleting);
        self.take_steps(name, checks.cloned().map(Step::DeletePod).collect());
        true
    }

    /// The result of a node that is back where it was: it lacks what was asked for.
    pub(super) fn end_of_return(&mut self, name: &str) -> (Outcome, Reason) {
        let status = self.node_status(name);
        let NodeFindings { returns_to: version, failure: message, .. } = status.findings().clone();
        let outcome =
            if status.state == NodeState::Running { Outcome::Failed } else { Outcome::Refused };
        (outcome, Reason { cause: Some(Cause::WentBack { version }), message })
    }

    /// A job ends once no node is on its way back. A revision stays, for those that return.
    pub(super) fn note_withdrawal(&mut self) {
        let Some(failure) = self.memory.findings.withdrawn.clone() else { return };
        let is_over = self.status.tally().running == 0
            && self.memory.failures.tried_again.is_empty()
            && !self.awaits_return;
        if is_over && !self.inputs.terms.is_open {
            self.halt(failure);
        } else {
            self.stop = Some(Wait::Withdrawn { failure });
        }
    }
}
