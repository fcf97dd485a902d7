//! Measures how long nodes hold their slots, for the forecast.

use super::Pass;
use crate::Task;

/// What a node has finished in its slot.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Preparation,
    Change,
}

impl<T: Task> Pass<'_, T> {
    pub(super) fn note_start_of_slot(&mut self, name: &str) {
        let was_prepared = !self.node_status(name).actions.is_empty();
        self.memory.admitted.insert(name.to_owned(), (self.now(), was_prepared));
    }

    /// A slot that an earlier leader gave is not measured.
    pub(super) fn note_end_of_slot(&mut self, name: &str, finished: Option<Work>) {
        let (now, pace) = (self.now(), &mut self.memory.pace);
        let Some((since, was_prepared)) = self.memory.admitted.remove(name) else { return };
        let mean = match (finished, was_prepared) {
            (None, _) | (Some(Work::Preparation), true) => return,
            (Some(Work::Preparation), false) => &mut pace.preparation,
            (Some(Work::Change), false) => &mut pace.whole,
            (Some(Work::Change), true) => &mut pace.rest,
        };
        mean.add(now.duration_since(since));
    }
}
