//! What too many failures do to a rollout: halt it, withdraw its change, or stop it until they are
//! mended or set aside.

use nodeward_api::policy::OnFailure;
use nodeward_api::{Cause, Halt, Reason, Wait};
use nodeward_core::task::{JobEvent, NodeEvent, NodeStatus, Outcome};

use super::Pass;
use super::retry::{counts_as_failed, is_tried_again};
use crate::Task;

/// Once a revision is established, fewer failures than this concern only their own nodes.
const FEWEST_TO_PAUSE: usize = 3;

impl<T: Task> Pass<'_, T> {
    pub(super) fn on_failure(&self) -> OnFailure {
        let usual = if self.inputs.terms.is_open { OnFailure::Pause } else { OnFailure::Halt };
        match self.policy().on_failure.unwrap_or(usual) {
            OnFailure::Rollback if !self.inputs.task.disrupts() => OnFailure::Pause,
            chosen => chosen,
        }
    }

    pub(super) fn is_established(&self) -> bool {
        self.memory.findings.established.is_some()
    }

    /// The failures that count, with those of the nodes that are tried again.
    fn failures(&self) -> usize {
        let again = self.memory.failures.tried_again.iter();
        let again = again.filter(|name| !self.node_status(name).findings().is_set_aside);
        self.status.tally().failures() - self.memory.set_aside.0 + again.count()
    }

    /// Those of the [failures](Self::failures) that were no refusal, and so may be the revision's doing.
    fn failed_tries(&self) -> usize {
        let has_failed = |node: &&NodeStatus| {
            matches!(node.outcome(), Some(Outcome::Failed | Outcome::TimedOut))
                || is_tried_again(node)
        };
        let counted = self.status.nodes().iter().filter(|node| !node.findings().is_set_aside);
        counted.filter(has_failed).count()
    }

    pub(super) fn judge(&mut self) {
        match self.memory.findings.failed_gate.clone() {
            Some(message) if self.is_established() => self.fail_latecomers(&message),
            Some(message) => self.fail(Halt::Gate { message }),
            None => {}
        }
        let tolerance = self.inputs.terms.tolerance;
        let (failed, total) = (self.failures(), self.status.tally().total());
        if tolerance.is_exceeded(failed, total) {
            let cause = Halt::Tolerance { failed, total, allowed: tolerance.to_string() };
            // The figures stay current while the last nodes end.
            if let Some(known @ Halt::Tolerance { .. }) = &mut self.memory.halt {
                known.clone_from(&cause);
            }
            self.fail(cause);
        }
        self.judge_canaries();
    }

    /// A pause is not stored: it lasts for as long as each pass finds its cause again.
    pub(super) fn fail(&mut self, failure: Halt) {
        // While the policy cannot be read nothing starts, and it may turn out to say Pause.
        let is_on_trial = self.inputs.policy.is_some() && !self.is_established();
        match self.on_failure() {
            _ if self.is_withdrawn() => {}
            _ if self.is_established() && self.failed_tries() < FEWEST_TO_PAUSE => {}
            OnFailure::Halt if is_on_trial => self.halt(failure),
            OnFailure::Rollback
                if is_on_trial && self.is_running() && self.withdraw_for(&failure) => {}
            _ if matches!(self.stop, Some(Wait::Stopped { .. })) => {}
            _ => self.stop = Some(Wait::Stopped { failure }),
        }
    }

    /// A gate that fails after the last wave speaks only of the nodes that were changed since.
    fn fail_latecomers(&mut self, message: &str) {
        let since = self.memory.findings.established;
        let is_late =
            |node: &&NodeStatus| node.outcome() == Some(Outcome::Succeeded) && node.time > since;
        let late = self.status.nodes().iter().filter(is_late).map(|node| node.name.clone());
        for name in late.collect::<Vec<_>>() {
            self.relapse(
                &name,
                Reason { cause: Some(Cause::GateFailed), message: message.to_owned() },
            );
        }
        self.cancel_soak();
        (self.memory.findings.failed_gate, self.memory.findings.wave.is_proven) = (None, true);
    }

    pub(super) fn halt(&mut self, cause: Halt) {
        if self.is_running() {
            self.memory.halt = Some(cause);
            self.report_job(JobEvent::Halted);
            // Nodes between stages must hear of it.
            self.wake_at(self.now());
        }
    }

    /// A pause protects nothing once every node has ended, unless a node may yet come back.
    pub(super) fn halt_if_pause_is_pointless(&mut self) {
        if let Some(Wait::Stopped { failure }) = &self.stop
            && self.inputs.policy.is_some()
            && self.status.tally().pending == 0
            && self.memory.absent.is_empty()
        {
            self.halt(failure.clone());
        }
    }

    /// After a person's resume, the failures and dark sites so far no longer count.
    pub(super) fn set_failures_aside(&mut self) {
        if !std::mem::take(&mut self.memory.is_resumed) {
            return;
        }
        let failed = self.status.nodes().iter().filter(|node| counts_as_failed(node));
        let failed = failed.map(|node| node.name.as_str());
        let names: Vec<_> = failed.chain(self.memory.watch.dark()).map(str::to_owned).collect();
        for name in names {
            self.memory.watch.forget(&name);
            self.amend_findings(&name, |findings| findings.is_set_aside = true);
        }
        self.memory.absent.clear();
        self.memory.count_set_aside(self.status);
        let findings = &mut self.memory.findings;
        findings.failed_gate = None;
        findings.failed_canaries.clear();
        // Later nodes still need more room than those had.
        findings.disk.size = findings.room_needed();
        findings.disk.pressed.clear();
    }

    /// Unless that has halted the rollout, a node that failed only by being away has succeeded once it is back and well.
    pub(super) fn recover_absent_nodes(&mut self) {
        let is_final = self.on_failure() == OnFailure::Halt && !self.is_established();
        if is_final || !self.is_running() || self.is_withdrawn() {
            return;
        }
        let (fleet, now) = (self.inputs.world.fleet, self.now());
        let mut absent = std::mem::take(&mut self.memory.absent);
        absent.retain(|name, ready_since| {
            let has_failed = self.node_status(name).outcome() == Some(Outcome::Failed);
            let Some(node) = fleet.get(name).filter(|_| has_failed && !self.is_going_back(name))
            else {
                return false;
            };
            *ready_since = node.is_ready().then(|| ready_since.unwrap_or(now));
            let is_well = ready_since.is_some_and(|since| {
                !self.inputs.task.is_undone(node, self.node_status(name))
                    && self.is_well_again(node, since)
            });
            if is_well {
                self.report(name, NodeEvent::Recovered);
                self.amend_findings(name, |findings| findings.down_milliseconds = 0);
                self.memory.findings.failed_canaries.remove(name);
                self.memory.workloads.forget(name);
                self.memory.members.note_change(name);
            }
            !is_well && self.node_status(name).reason.cause != Some(Cause::WorkloadFailed)
        });
        self.memory.absent = absent;
    }
}
