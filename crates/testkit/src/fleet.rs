//! Simulated nodes: Node objects, and a kubelet's answers to the Pods that are bound to them.

mod behavior;
mod disk;
mod host;
mod kubelet;
mod node;
mod pod;
mod program;
mod record;
mod runner;
mod spec;
mod status;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

pub use self::{
    behavior::{Behavior, Pull},
    node::SimulatedNode,
    program::{Container, Exit, Program},
    record::{Run, peak_concurrency},
    runner::{Install, Release, Runner},
    spec::NodeSpec,
};
use crate::Cluster;

/// Keeps thousands of nodes from opening a connection each.
const PARALLEL_REQUESTS: usize = 32;

/// Simulated nodes. They stop answering when this value is dropped; their Node objects stay.
///
/// Every image can be pulled, until [`set_pull`](Self::set_pull) says otherwise. What a container
/// then does is the first of these that fits:
///
/// - a [`Program`] claims it, and decides;
/// - its command starts with `/nodeward-never-runs`, and it ends in `StartError`;
/// - it is `nodeward-runner check --room`, and reports on the node's [disk](NodeSpec::disk);
/// - it is an init container and succeeds (see [`Behavior::FailingCheck`]);
/// - it runs until its Pod is deleted.
pub struct Fleet {
    shared: Arc<Shared>,
    _kubelet: AbortOnDropHandle<()>,
}

struct Shared {
    cluster: Cluster,
    requests: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    nodes: HashMap<String, SimulatedNode>,
    pulls: HashMap<String, Pull>,
    contents: HashMap<String, disk::Content>,
    programs: Vec<Arc<dyn Program>>,
    runs: record::Runs,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }
}

impl Fleet {
    /// Starts a fleet with no nodes yet. Several fleets can share a cluster.
    pub fn start(cluster: &Cluster) -> Self {
        let shared = Arc::new(Shared {
            cluster: cluster.clone(),
            requests: Semaphore::new(PARALLEL_REQUESTS),
            state: Mutex::default(),
        });
        let kubelet = AbortOnDropHandle::new(tokio::spawn(kubelet::serve(shared.clone())));
        Self { shared, _kubelet: kubelet }
    }

    /// Creates Nodes, and answers the Pods that are bound to them from now on.
    pub async fn add(&self, nodes: impl IntoIterator<Item = NodeSpec>) -> Result<()> {
        let add = |spec: NodeSpec| async move {
            let node = SimulatedNode::new(&self.shared.cluster, &spec);
            let index = {
                let mut state = self.shared.state();
                state.nodes.insert(spec.name.clone(), node);
                state.nodes.len()
            };
            self.shared.cluster.apply(&spec.manifest(index)).await.map(drop)
        };
        stream::iter(nodes).map(add).buffer_unordered(PARALLEL_REQUESTS).try_collect().await
    }

    /// One of the fleet's nodes.
    pub fn node(&self, name: &str) -> Result<SimulatedNode> {
        let node = self.shared.state().nodes.get(name).cloned();
        node.with_context(|| format!("the fleet has no node {name}"))
    }

    /// Changes how a node behaves, also towards the Pods that wait on it.
    pub async fn set(&self, node: &str, behavior: Behavior) -> Result<()> {
        self.node(node)?.set(behavior).await
    }

    /// Decides how later pulls of `image`, spelled as in the Pod, end on every node.
    pub fn set_pull(&self, image: &str, pull: Pull) {
        self.shared.state().pulls.insert(image.into(), pull);
    }

    /// Pushes other content as `image`, spelled as in the Pod, and returns its digest. It takes `size`
    /// bytes on a node; an image that was never pushed takes 50 MiB.
    pub fn push(&self, image: &str, content: &str, size: u64) -> String {
        let digest = crate::image::digest(content);
        let content = disk::Content { digest: digest.clone(), size };
        self.shared.state().contents.insert(image.into(), content);
        digest
    }

    /// Offers every container that starts from now on to `program`, before earlier programs.
    pub fn install(&self, program: impl Program) {
        self.shared.state().programs.insert(0, Arc::new(program));
    }

    /// Every Pod that a node has taken up, in that order.
    pub fn runs(&self) -> Vec<Run> {
        self.shared.state().runs.all()
    }

    /// How many [`runs`](Self::runs) there are.
    pub fn run_count(&self) -> usize {
        self.shared.state().runs.count()
    }

    /// The [`runs`](Self::runs) of the job with this UID.
    pub fn runs_of(&self, job_uid: &str) -> Vec<Run> {
        let mut runs = self.runs();
        runs.retain(|run| run.label("nodeward.dev/job-uid") == Some(job_uid));
        runs
    }
}
