//! The planner's first pass, for a job that does not exist.

use jiff::Timestamp;
use nodeward_api::Findings;
use nodeward_core::task::{JobStatus, NodeState, Outcome};
use nodeward_core::{Excluded, Fence, Fleet};

use super::canary::has_canary;
use super::{Admission, Freshness, Inputs, Memory, PodsByNode, World, begin, plan};
use crate::capacity::Share;
use crate::policy::next_opening;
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
    /// The nodes that match the selector but lie outside the fence.
    pub fenced_out: Vec<String>,
    /// When the first node could start, if a window is closed until then.
    pub opens_at: Option<Timestamp>,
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
    let world = World { fleet, fence, own_node: None, freshness: Freshness::PERFECT, now };
    let selection = task.validate_nodes(&terms.targets, fleet, fence);
    let (mut status, mut memory) = (JobStatus::default(), Memory::default());
    let begun = begin((task, policy), &selection, &world, (&mut status, &mut memory));
    let inputs = Inputs {
        world,
        task,
        terms,
        policy: Some(policy),
        admission: &Admission::Preparing,
        pods: &PodsByNode::new(),
        is_taken: &|_| false,
        share: Share::alone(0),
        is_disrupted: &|_| false,
        stored_findings: &Findings::default(),
    };
    plan(&inputs, &mut status, &mut memory);

    let cause = memory.halt.as_ref().map(render::halt);
    let mut preview = Preview {
        fenced_out: selection.fenced_out,
        has_canary: has_canary(task, terms, policy),
        opens_at: Some(next_opening(&policy.windows, now)).filter(|opens| *opens > now),
        failure: begun.err().map(|fault| fault.to_string()).or(cause),
        ..Preview::default()
    };
    let mut queue = Vec::new();
    for node in status.nodes() {
        let excluded = Excluded { name: node.name.clone(), reason: node.reason.clone() };
        match node.state {
            NodeState::Ended(Outcome::Succeeded | Outcome::Unchanged) => {
                preview.unchanged.push(excluded);
            }
            NodeState::Ended(_) => preview.refused.push(excluded),
            NodeState::Pending | NodeState::Running if node.reason.is_empty() => {
                queue.push(excluded.name);
            }
            NodeState::Pending | NodeState::Running => preview.waiting.push(excluded),
        }
    }
    let (mut queue, mut start) = (queue.into_iter(), 0);
    let waves = policy.wave_ends(status.nodes().len()).into_iter().map(|end| {
        queue.by_ref().take(end - std::mem::replace(&mut start, end)).collect::<Vec<_>>()
    });
    preview.waves = waves.filter(|wave| !wave.is_empty()).collect();
    preview
}
