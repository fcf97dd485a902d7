//! The cluster of the tutorial, which its readers and its test share.

use std::{ops::Deref, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Behavior, ControlPlane, Fleet, NodeSpec,
    fleet::{Release, Runner},
};

const SHOPS: [&str; 3] = ["berlin", "leeds", "porto"];
const NODES_PER_SHOP: usize = 2;
const AGENT: &str = "v1.31.12-kubeedge-v1.21.0";
const BAD_VERSION: &str = "v1.23.0";
/// A node is offline for as long as it has this label.
const UNPLUGGED_LABEL: &str = "example.org/unplugged";
/// Slow enough for a reader to see a rollout move.
const ONLINE: Behavior = Behavior::Slow(Duration::from_millis(200));

/// An API server with the simulated nodes of three shops, and nothing of nodeward.
/// Dereferences to its [`ControlPlane`].
///
/// The agent v1.23.0 crashes, and the label `example.org/unplugged` takes a node offline.
pub struct PracticeCluster {
    _plugs: AbortOnDropHandle<()>,
    control_plane: ControlPlane,
}

impl PracticeCluster {
    /// Starts it, with every node online.
    pub async fn start() -> Result<Self> {
        let control_plane = ControlPlane::start().await?;
        let fleet = Fleet::start(&control_plane);
        Runner::install(&fleet).set_release(BAD_VERSION, Release::Crashing);
        for shop in SHOPS {
            fleet.add((1..=NODES_PER_SHOP).map(|number| node(shop, number))).await?;
        }
        let plugs = tokio::spawn(follow_plugs(Api::all(control_plane.client()), fleet));
        Ok(Self { _plugs: AbortOnDropHandle::new(plugs), control_plane })
    }
}

impl Deref for PracticeCluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.control_plane
    }
}

fn node(shop: &str, number: usize) -> NodeSpec {
    let node = NodeSpec::new(format!("{shop}-{number}")).edge().version(AGENT);
    node.behavior(ONLINE).label("example.org/shop", shop)
}

async fn follow_plugs(nodes: Api<Node>, fleet: Fleet) {
    let changes = watcher(nodes, watcher::Config::default()).default_backoff();
    let mut changes = changes.applied_objects().boxed();
    while let Some(change) = changes.next().await {
        let Ok(node) = change else { continue };
        let is_unplugged = node.labels().contains_key(UNPLUGGED_LABEL);
        let behavior = if is_unplugged { Behavior::Offline } else { ONLINE };
        if let Err(error) = fleet.set(&node.name_any(), behavior).await {
            eprintln!("following the label {UNPLUGGED_LABEL}: {error:#}");
        }
    }
}
