//! Whether a node's window is open.

use nodeward_api::Wait;
use nodeward_api::policy::Prepare;
use nodeward_core::Node;

use super::Pass;
use crate::Task;

impl<'a, T: Task> Pass<'a, T> {
    /// If it is not, notes when the first of the windows that are asked for opens.
    pub(super) fn is_in_window(&mut self, node: &'a Node) -> bool {
        if self.policy().windows.is_empty() {
            return true;
        }
        let Ok(window) = self.openings.borrow_mut().next(node) else { return false };
        let is_open = window.start <= self.inputs.world.wall_clock;
        if !is_open {
            self.first_opening = self.first_opening.into_iter().chain([window.start]).min();
        }
        is_open
    }

    /// Whether its window is closed, and it may be prepared meanwhile.
    pub(super) fn is_early(&self, node: &'a Node) -> bool {
        let opens = || self.openings.borrow_mut().next(node).map(|window| window.start);
        self.policy().prepare == Prepare::Anytime
            && self.inputs.task.disrupts()
            && opens().is_ok_and(|time| time > self.inputs.world.wall_clock)
    }

    /// The label that should give the node its time zone, if it does not.
    pub(super) fn lacks_time_zone(&self, node: &'a Node) -> Option<&'a str> {
        self.openings.borrow_mut().next(node).err()
    }

    pub(super) fn await_window(&mut self) {
        if let Some(until) = self.first_opening {
            self.wake_at(self.inputs.world.by_our_clock(until));
            self.waits.push(Wait::Window { until });
        }
    }
}
