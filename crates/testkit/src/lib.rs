//! A real Kubernetes control plane and a simulated fleet, for testing controllers.
//!
//! [`ControlPlane`] runs etcd and kube-apiserver on loopback ports. It dereferences to a
//! [`Cluster`], which reads and writes any object as JSON. A [`Fleet`] creates Nodes and answers
//! their Pods as kubelets do. Everything stops when it is dropped, or when the test process dies.
//!
//! ```no_run
//! use nodeward_testkit::{ControlPlane, Fleet, NodeSpec};
//!
//! # async fn test() -> anyhow::Result<()> {
//! let cluster = ControlPlane::start().await?;
//! let fleet = Fleet::start(&cluster);
//! fleet.add([NodeSpec::new("edge-1").edge()]).await?;
//!
//! let node = cluster.object("v1", "Node", "edge-1");
//! node.wait_until("it is Ready", |node| node["status"]["conditions"][0]["status"] == "True")
//!     .await?;
//! # Ok(())
//! # }
//! ```

mod cluster;
mod control_plane;
pub mod fleet;
mod image;
mod object;
mod pki;
mod practice;
mod process;
pub mod proxy;
#[cfg(target_os = "linux")]
pub mod real;
mod scratch;
mod skip;
mod tools;
mod wait;

pub use cluster::{Cluster, documents};
pub use control_plane::{ControlPlane, ControlPlaneBuilder, Snapshot, User};
pub use fleet::{Behavior, Fleet, NodeSpec, Pull};
pub use image::Image;
pub use object::Object;
pub use practice::PracticeCluster;
pub use process::{Process, free_port, output};
pub use rustix::process::Signal;
pub use skip::{skip, upstream_dir};
pub use tools::Tool;
pub use wait::{eventually, eventually_within};
