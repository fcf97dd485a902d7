//! How long a node may take: the retries of its steps, and its timeout.

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Reason};
use nodeward_core::Node;
use nodeward_core::task::Outcome;

use super::memory::Retry;
use super::{Lists, Pass, StepError, TIME_TO_RETURN};
use crate::{Limit, Step, Task, render};

/// For a node that is back to report on a change that it has made or undone meanwhile.
const TIME_TO_REPORT: SignedDuration = SignedDuration::from_mins(3);

impl<'a, T: Task> Pass<'a, T> {
    /// Whether the node has a slot, and its very first steps have yet to succeed.
    pub(super) fn has_never_begun(&self, name: &str) -> bool {
        let is_retried =
            |retry: &Retry| !matches!(retry.error, StepError::OfNode(_) | StepError::OfJob(_));
        self.memory.retries.get(name).is_some_and(is_retried)
            && !self.inputs.pods.contains_key(name)
            && self.node_status(name).actions.is_empty()
    }

    /// Plans the steps unless they failed a moment ago, and gives the error that they last met.
    pub(super) fn take_steps(&mut self, name: &str, steps: Vec<Step>) -> Option<StepError> {
        let retry = self.memory.retries.get(name).map(|retry| (retry.at, self.weigh(retry)));
        if steps.is_empty() {
            self.memory.retries.remove(name);
            // The step that failed may have left something that the task now waits for.
            return retry.map(|(_, error)| error).filter(|it| matches!(it, StepError::OfNode(_)));
        }
        match retry {
            Some((_, StepError::OfNode(_))) => {}
            // No node gets past this, so the one that met it must not hold the job open.
            Some((_, StepError::OfJob(reason))) => return Some(StepError::OfNode(reason)),
            Some((at, _)) if self.now() < at => self.wake_at(at),
            _ => {
                self.memory.busy.insert(name.to_owned());
                self.plan.steps.push((name.to_owned(), steps));
            }
        }
        retry.map(|(_, error)| error)
    }

    /// A failure that outlasts a timeout while all else works is not passing.
    fn weigh(&self, retry: &Retry) -> StepError {
        let patience = self.inputs.terms.timeout.max(TIME_TO_RETURN);
        let has_lasted =
            self.inputs.world.freshness.since.is_some_and(|watching_since| {
                retry.since.max(watching_since) + patience <= self.now()
            });
        match &retry.error {
            StepError::Passing(reason) if has_lasted => StepError::Lasting(reason.clone()),
            error => error.clone(),
        }
    }

    /// The node keeps its slot, and its timeout starts afresh later.
    pub(super) fn stop_time(&mut self, name: &str, reason: Reason) {
        self.memory.slots.insert(name.to_owned(), None);
        self.tell(name, reason);
    }

    pub(super) fn keep_time(
        &mut self,
        node: &'a Node,
        limit: Option<Limit>,
        reason: Reason,
        outcome: Outcome,
    ) {
        let (now, freshness) = (self.now(), self.inputs.world.freshness);
        let timeout = limit.map_or(self.inputs.terms.timeout, |limit| limit.duration);
        let last_step = self.memory.limit_steps.remove(&node.name);
        let step = limit.map(|limit| limit.step.max(last_step.unwrap_or_default()));
        self.memory.limit_steps.extend(step.map(|step| (node.name.clone(), step)));
        if let Some(clock) = self.memory.slots.get_mut(&node.name).filter(|_| step != last_step) {
            *clock = None;
        }
        if !self.memory.has_slot(&node.name) {
            // The task may have steps that it takes only with a slot.
            self.wake_at(now);
        }
        let since = *self
            .memory
            .slots
            .entry(node.name.clone())
            .or_default()
            .get_or_insert(now - freshness.lost_for);
        self.tell(&node.name, reason.clone());
        let Some(watching_since) = freshness.since else {
            return;
        };
        let deadline = (since + freshness.lost_for + timeout)
            .max(watching_since + timeout.min(TIME_TO_RETURN))
            .max(self.patience_with_silence(node, since + freshness.lost_for, timeout));
        let lists = Lists { pods: true, nodes: self.inputs.task.disrupts() };
        if !self.memory.busy.contains(&node.name) && self.has_surely_passed(deadline, lists) {
            let cause = Cause::TimedOut {
                limit: limit.map(|limit| limit.name.to_owned()),
                seconds: timeout.as_secs(),
                is_ready: node.is_ready(),
            };
            let is_download =
                matches!(reason.cause, Some(Cause::Downloading { .. } | Cause::Stalled { .. }));
            let message = if is_download { render::reason(&reason) } else { reason.message };
            self.end(node, outcome, Reason { cause: Some(cause), message });
        }
    }

    /// A node that falls silent in the middle of its change may be down because of it, or only cut
    /// off. It keeps its slot for as long as an offline node is waited for.
    fn patience_with_silence(
        &self,
        node: &Node,
        started: Timestamp,
        timeout: SignedDuration,
    ) -> Timestamp {
        let patience = self.policy().wait_for_offline.unwrap_or(self.inputs.terms.timeout);
        match (node.down_since(), node.readiness_since) {
            (Some(since), _) => since.min(self.now()) + patience,
            (None, Some(returned)) if returned > started => returned + timeout.min(TIME_TO_REPORT),
            (None, _) => Timestamp::MIN,
        }
    }
}
