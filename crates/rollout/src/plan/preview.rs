//! The whole course of a job that does not exist.

use jiff::Timestamp;
use nodeward_api::{Cause, Findings, NodeRolloutStatus};
use nodeward_core::task::{JobStatus, NodeStatus, Outcome};
use nodeward_core::{Excluded, Fence, Fleet};

use super::canary::has_canary;
use super::forecast::Projected;
use super::{Admission, Forecast, Inputs, Memory, Situation, begin, begin_open, plan};
use crate::capacity::Share;
use crate::policy::Openings;
use crate::{Policy, Task, Terms, render};

/// What a job would do if it were made now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preview {
    /// The nodes that would be worked on, in order, wave by wave.
    pub waves: Vec<Vec<String>>,
    /// The nodes that would have to wait, such as for being offline. They join the wave that is then under way.
    pub waiting: Vec<Excluded>,
    /// The nodes that would succeed with nothing done.
    pub unchanged: Vec<Excluded>,
    /// The nodes that would count as failed without being tried.
    pub refused: Vec<Excluded>,
    /// The nodes that match the selector, and on which such work is never done.
    pub unsupported: Vec<Excluded>,
    /// The nodes that match the selector but lie outside the fence.
    pub fenced_out: Vec<String>,
    /// When the first node could start, if a window is closed until then.
    pub opens_at: Option<Timestamp>,
    /// When that window, or the present one, closes.
    pub closes_at: Option<Timestamp>,
    /// When the waves should end.
    pub forecast: Forecast,
    /// Whether one node would go at a time, until one has stayed Ready for a minute.
    pub has_canary: bool,
    /// Why the job would fail before any node starts.
    pub failure: Option<String>,
}

/// Plans a job as the engine would, and changes nothing.
pub fn preview<T: Task>(
    task: &T,
    terms: &Terms,
    policy: &Policy,
    fleet: &Fleet,
    fence: &Fence,
    now: Timestamp,
) -> Preview {
    Situation::new(fleet, fence, now).preview(task, terms, policy)
}

impl Situation<'_> {
    /// As [`preview`], with all that is known of the controller.
    pub fn preview<T: Task>(&self, task: &T, terms: &Terms, policy: &Policy) -> Preview {
        let world = self.world(self.now);
        let selection = task.validate_nodes(&terms.targets, self.fleet, self.fence);
        let (mut status, mut memory) = (JobStatus::default(), Memory::default());
        let (is_open, state) = (terms.is_open, (&mut status, &mut memory));
        let begun = if is_open {
            begin_open((task, policy), (&selection, self.previous), &world, state)
        } else {
            begin((task, policy), &selection, &world, state)
        };
        // A plan is for the nodes that are there now.
        let terms = &Terms { is_open: false, ..terms.clone() };
        let none = Findings::default();
        let inputs = Inputs {
            admission: &Admission::Preparing,
            share: Share::alone(0),
            ..Inputs::alone(world, task, terms, policy, &none)
        };
        // The survey ends the nodes that have nothing to do, and the second pass a job that has only such.
        plan(&inputs, &mut status, &mut memory);
        plan(&inputs, &mut status, &mut memory);

        let mut projected = Projected::default();
        projected.disrupts = task.disrupts();
        let held = self.fleet.values().filter(|node| task.is_held(node));
        projected.held = held.map(|node| node.name.clone()).collect();
        let groups =
            selection.nodes.iter().map(|node| (node.name.clone(), task.canary_group(node)));
        projected.canary_groups = groups.collect();
        let start = (status.clone(), &NodeRolloutStatus::default());
        let forecast = self.project(projected, terms, policy, start);

        let waves = forecast.waves.iter().map(|wave| wave.nodes.clone());
        let waves: Vec<_> = waves.filter(|nodes| !nodes.is_empty()).collect();
        let first = waves.iter().flatten().next().and_then(|name| self.fleet.get(name));
        let window =
            first.and_then(|node| Openings::new(&policy.windows, self.now).next(node).ok());
        let awaits_nodes = is_open && selection.nodes.is_empty();
        let cause = memory.halt.as_ref().filter(|_| !awaits_nodes).map(render::halt);
        let mut preview = Preview {
            unsupported: if is_open { selection.refused } else { Vec::new() },
            fenced_out: selection.fenced_out,
            has_canary: has_canary(task, terms, policy),
            opens_at: window.as_ref().map(|it| it.start).filter(|opens| *opens > self.now),
            closes_at: window.map(|it| it.end).filter(|closes| *closes < Timestamp::MAX),
            failure: begun.err().map(|fault| fault.to_string()).or(cause),
            waves,
            forecast,
            ..Preview::default()
        };
        preview.sort_out(&status);
        preview
    }
}

impl Preview {
    /// Lists the nodes that are in no wave.
    fn sort_out(&mut self, status: &JobStatus) {
        let excluded = |node: &NodeStatus| {
            let reason = Some(node.reason.clone()).filter(|reason| !reason.is_empty());
            Excluded {
                name: node.name.clone(),
                reason: reason.unwrap_or(Cause::AwaitsBudget.into()),
            }
        };
        for node in status.nodes() {
            match node.outcome() {
                Some(Outcome::Succeeded | Outcome::Unchanged) => {
                    self.unchanged
                        .push(Excluded { name: node.name.clone(), reason: node.reason.clone() });
                }
                Some(Outcome::Absent) => self.unsupported.push(excluded(node)),
                Some(_) => self.refused.push(excluded(node)),
                None => {}
            }
        }
        if self.failure.is_none() {
            let waiting = self.forecast.left_out.iter().filter_map(|name| status.node(name));
            self.waiting = waiting.map(excluded).collect();
        }
    }
}
