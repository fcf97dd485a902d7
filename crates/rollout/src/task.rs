//! What one node needs next. A task sees the cluster only through [`AtNode`], and has no clock and no client.

use std::sync::{Arc, LazyLock};

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, Findings, Item};
use nodeward_core::Node;
use nodeward_core::task::{NodeStatus, NodeTask, Outcome, Stage};
use serde_json::{Map, Value};

use crate::pod::TaskPod;
use crate::pod_template::NewPod;
use crate::policy::Policy;
use crate::record::Record;

/// One job's work on a node.
///
/// The process may die after any step, and anyone may delete a Pod. So derive each answer from what
/// [`AtNode`] shows, and make each step safe to repeat.
pub trait Task: NodeTask + Send + Sync + 'static {
    /// Says where the node is. Called often, also for nodes that have not started: keep it cheap.
    fn observe(&self, at: &AtNode) -> Observation;

    /// The steps that begin or resume work, once a [`Progress::Ready`] node has a slot.
    fn start(&self, at: &AtNode) -> Vec<Step>;

    /// The node's results by item. Asked once, when a node that was worked on ends or times out.
    fn items(&self, _at: &AtNode) -> Vec<Item> {
        Vec::new()
    }

    /// Whether the work can take a node down. Then topology budgets count nodes that are down or
    /// held, a canary goes first, a node that drops out soon after its work has failed, a forgotten
    /// job is held, and the controller's own node goes last.
    fn disrupts(&self) -> bool {
        false
    }

    /// For work that disrupts: a canary speaks only for the nodes that have the same group.
    fn canary_group(&self, node: &Node) -> String {
        node.architecture.clone()
    }

    /// `Some` if the work must not fill a node's disk. Its observations then say [`Disk`].
    fn size_hint(&self) -> Option<SizeHint> {
        None
    }

    /// Whether the Node shows the change, if a Node can. A revision restores it where it is lost.
    fn is_current(&self, _node: &Node) -> Option<bool> {
        None
    }

    /// When a node that has the change must be looked at again, if it ever must. A revision then
    /// gives it another turn.
    fn next_look(&self, _node: &Node, _status: &NodeStatus) -> Option<Timestamp> {
        None
    }

    /// Whether the work would boot the node.
    fn boots(&self, _node: &Node) -> bool {
        false
    }

    /// Whether undoing the work takes a second boot. A change that the node undoes is then not tried again.
    fn boots_to_roll_back(&self, _node: &Node) -> bool {
        false
    }

    /// For `onFailure: Rollback`: the version that a node which has the change should go back to, or
    /// why it cannot. `None` if it does not have it. The task then finds it in the node's findings.
    fn way_back(&self, _node: &Node, _status: &NodeStatus) -> Option<Result<String, String>> {
        None
    }

    /// For a revision's findings: what still holds of what the previous one has learnt.
    fn inherit(&self, _previous: &Record) -> Findings {
        Findings::default()
    }

    /// Whether a node that had the previous revision has this one too.
    fn repeats(&self, _previous: &Record) -> bool {
        false
    }

    /// For a revision's pending node: those of its `items` in the previous one that need no more work.
    fn inherit_items(&self, _items: &[Item]) -> Vec<Item> {
        Vec::new()
    }

    /// The specs of the profiles that it works by, by name. The record keeps a copy, as history.
    fn profiles(&self) -> Map<String, Value> {
        Map::new()
    }

    /// Whether any job's work of this kind still holds the node, even after its time is up.
    fn is_held(&self, _node: &Node) -> bool {
        false
    }

    /// Whether a node that has succeeded shows that it has lost the change again.
    fn is_undone(&self, _node: &Node, _status: &NodeStatus) -> bool {
        false
    }
}

/// All that a task knows about one node.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct AtNode<'a> {
    /// The node.
    pub node: &'a Node,
    /// The job's Pods on it, in no order.
    pub pods: &'a [Arc<TaskPod>],
    /// What has been reported so far.
    pub status: &'a NodeStatus,
    /// Whether the API server has that status, so that the Pods which it came from may go.
    pub is_stored: bool,
    /// Whether the API server has the permits of that status.
    pub are_permits_stored: bool,
    /// Whether the node has a slot.
    pub has_slot: bool,
    /// Whether the job has halted. A node that then says it is ready or parked counts as not started.
    pub is_halted: bool,
    /// Whether its window is closed, and the policy lets [harmless](Impact::Harmless) work run ahead of it.
    pub is_early: bool,
    /// The job's policy; `None` while the one that it names is missing or invalid.
    pub policy: Option<&'a Policy>,
    /// What the job's nodes have shown so far.
    pub findings: &'a Findings,
    /// What the API server last refused in this attempt, without failing the node.
    pub refusal: Option<&'a Refusal>,
    /// The time.
    pub now: Timestamp,
}

/// A Pod that the API server did not take, with the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Admission refuses an [optional](NewPod::is_optional) Pod.
    Admission(String),
    /// The namespace's quota had no room for an optional Pod.
    Quota(String),
    /// It has no room for a Pod that the work needs, so optional ones should go.
    QuotaOfWork(String),
}

impl Refusal {
    /// For so long, a quota is taken to be still full.
    pub(crate) const QUOTA_LASTS: SignedDuration = SignedDuration::from_secs(30);

    /// For the operator.
    pub fn reason(&self) -> &str {
        match self {
            Self::Admission(reason) | Self::Quota(reason) | Self::QuotaOfWork(reason) => reason,
        }
    }
}

impl<'a> AtNode<'a> {
    /// A node with a slot, in a running job with no policy. For a task's unit tests.
    pub fn new(
        node: &'a Node,
        pods: &'a [Arc<TaskPod>],
        status: &'a NodeStatus,
        now: Timestamp,
    ) -> Self {
        static NO_FINDINGS: LazyLock<Findings> = LazyLock::new(Findings::default);
        Self {
            node,
            pods,
            status,
            is_stored: false,
            are_permits_stored: false,
            has_slot: true,
            is_halted: false,
            is_early: false,
            policy: Some(Policy::none()),
            findings: &NO_FINDINGS,
            refusal: None,
            now,
        }
    }

    /// Whether the stored record allows this change to the host.
    pub fn has_permits(&self, permits: &[String]) -> bool {
        self.are_permits_stored && self.status.permits == permits
    }

    /// The Pod of a stage's latest attempt.
    pub fn latest(&self, stage: &str) -> Option<&'a Arc<TaskPod>> {
        self.pods.iter().filter(|pod| pod.stage == stage).max_by_key(|pod| pod.attempt)
    }

    /// Whether a later attempt of the Pod's stage has a Pod.
    pub fn is_replaced(&self, pod: &TaskPod) -> bool {
        self.latest(&pod.stage).is_some_and(|latest| latest.attempt > pod.attempt)
    }

    /// The steps that delete those of the Pods that are spent, and are not being deleted yet.
    pub fn delete_pods(&self, is_spent: impl Fn(&TaskPod) -> bool) -> Vec<Step> {
        let spent = self.pods.iter().filter(|pod| !pod.is_deleting && is_spent(pod));
        spent.cloned().map(Step::DeletePod).collect()
    }
}

/// Where a node is. Each text is for the operator, and may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Work can begin or resume, by [`Task::start`], as soon as the node has a slot.
    Ready,
    /// Work is under way. The node holds a slot, and its timeout runs.
    Working(String),
    /// Work with a bound of its own is under way. The node holds a slot, and its timeout starts afresh after it.
    Untimed(String),
    /// The node waits for someone else, with no slot and no timeout.
    Parked(String),
    /// The node has its result.
    Ended(Outcome, String),
}

/// What the work has done to the host, for a task that [disrupts](Task::disrupts).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Impact {
    /// It changes nothing, and no change follows by itself. It need not wait for a canary.
    Harmless,
    /// It leads up to a change, and has made none.
    Preparing,
    /// The observation's steps begin the change. They are dropped while the job may change no host.
    /// The node then gives up its slot or, if its progress is [`Progress::Untimed`], waits in it.
    Beginning,
    /// It may have changed the host.
    #[default]
    Changing,
}

/// Why a node that has failed should be tried again, with a new transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interruption {
    /// Its host was not touched, and the cause was not the work's.
    Untouched,
    /// It undid its change only because no confirmation reached it. It gets one more try.
    Unconfirmed,
}

/// A time limit that takes the place of `timeoutSeconds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// What the operator knows it as.
    pub name: &'static str,
    /// How long the node may go without progress.
    pub duration: SignedDuration,
    /// How far the work has come. Each step further than ever before starts the time afresh.
    pub step: u8,
}

/// The digest of something that a node has fetched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Digest {
    /// A short key, for [`Findings::digest`].
    pub key: String,
    /// What the operator calls it.
    pub name: String,
    /// The digest.
    pub value: String,
}

/// What a job that must fill no disk knows of its work's size, in bytes, before any node has shown it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeHint {
    /// Nodes with little room need not wait for another to show the size.
    KnownSize(u64),
    /// A node with less room is refused. Other nodes with little room wait for the size.
    LeastSize(u64),
}

/// What a node has shown of its disk. Room is what may be written before the kubelet evicts Pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    /// Its agent has not reported on the Pod.
    Silent,
    /// It has written nothing, since this room may be too little. It is ready to try again.
    Short {
        /// In bytes.
        room: u64,
    },
    /// It had this room, and is at work.
    Writing {
        /// In bytes.
        room: u64,
    },
    /// Its work has ended.
    Written {
        /// What it had before, in bytes.
        room: u64,
        /// How much the disk has filled since, in bytes.
        size: u64,
        /// Whether so little room is left that the kubelet may yet find it too little.
        is_tight: bool,
    },
    /// It works with no measurement.
    Unmeasured,
}

/// A task's answer about one node.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Observation {
    /// Where the node is.
    pub progress: Progress,
    /// The kind of cause. The text of `progress` then gives only the details.
    pub cause: Option<Cause>,
    /// Digests of the change that the task is about to begin. It may take that step once
    /// [`AtNode::has_permits`], so that whoever carries out the change can check it against the record.
    pub permits: Vec<String>,
    /// The stages seen to have ended, in order, each with its failure if it had one. Repeats are harmless.
    pub stages: Vec<(Stage, Option<String>)>,
    /// The version that the node had, and the one that it has.
    pub versions: Option<(String, String)>,
    /// What to do now, in order. A failed step drops those after it.
    pub steps: Vec<Step>,
    /// When to ask again even if nothing changes.
    pub wake_at: Option<Timestamp>,
    /// What the work has done to the host.
    pub impact: Impact,
    /// The limit on [`Progress::Working`], if it is not `timeoutSeconds`.
    pub limit: Option<Limit>,
    /// The first of each architecture is kept in the [`Findings`]. A node that succeeds with another
    /// must have asked the registry for it: the nodes that ended before it are then run again, once.
    pub digests: Vec<Digest>,
    /// What the node has shown of its disk.
    pub disk: Option<Disk>,
    /// Set if the failure in `progress` need not be the node's result.
    pub interruption: Option<Interruption>,
    /// How many bytes it has downloaded. Its timeout starts afresh whenever that grows.
    pub received: Option<u64>,
    /// Why its download cannot resume.
    pub unresumed: Option<String>,
    /// Why images that should be held on it are not.
    pub unheld: Option<String>,
}

impl From<Progress> for Observation {
    fn from(progress: Progress) -> Self {
        Self {
            progress,
            cause: None,
            permits: Vec::new(),
            stages: Vec::new(),
            versions: None,
            steps: Vec::new(),
            wake_at: None,
            impact: Impact::default(),
            limit: None,
            digests: Vec::new(),
            disk: None,
            interruption: None,
            received: None,
            unresumed: None,
            unheld: None,
        }
    }
}

impl Observation {
    /// This stage has ended well.
    #[must_use]
    pub fn passed(mut self, stage: Stage) -> Self {
        self.stages.push((stage, None));
        self
    }

    /// This stage has ended badly.
    #[must_use]
    pub fn failed(mut self, stage: Stage, reason: impl Into<String>) -> Self {
        self.stages.push((stage, Some(reason.into())));
        self
    }

    /// This is why the node waits, or has ended.
    #[must_use]
    pub fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// The node went from one version to the other.
    #[must_use]
    pub fn versions(self, historic: impl Into<String>, current: impl Into<String>) -> Self {
        Self { versions: Some((historic.into(), current.into())), ..self }
    }

    /// Take this step.
    #[must_use]
    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// This is what the work has done to the host.
    #[must_use]
    pub fn impact(self, impact: Impact) -> Self {
        Self { impact, ..self }
    }

    /// Ask again at this time.
    #[must_use]
    pub fn wake_at(self, time: Timestamp) -> Self {
        Self { wake_at: Some(time), ..self }
    }
}

/// A write that the engine makes for a node. The node is not observed again until its effect shows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Step {
    /// Creates a Pod that the job owns. The engine deletes it once the node's result is stored.
    CreatePod(Box<NewPod>),
    /// Deletes a Pod sooner than that.
    DeletePod(Arc<TaskPod>),
    /// Sends a strategic merge patch to the Node's status. After a conflict the node is observed again.
    PatchNodeStatus(Value),
}

impl From<NewPod> for Step {
    fn from(pod: NewPod) -> Self {
        Self::CreatePod(Box::new(pod))
    }
}
