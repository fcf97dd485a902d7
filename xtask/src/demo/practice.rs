//! `cargo xtask demo --empty`: the cluster on which a reader follows the tutorial.

use std::{fs, path::Path};

use anyhow::Result;
use nodeward_testkit::PracticeCluster;

use super::shell;

pub(super) async fn keep(plugin: &Path, is_done: &mut bool) -> Result<()> {
    println!("Starting etcd and kube-apiserver on loopback.");
    let cluster = PracticeCluster::start().await?;
    println!("The API server is real. The nodes are simulated, and nodeward is not installed.");
    // The reader's files go with the cluster.
    let folder = cluster.dir().join("tutorial");
    fs::create_dir(&folder)?;
    shell::print_exports(&cluster, plugin).await?;
    println!("  cd {}\n", folder.display());
    println!("Then follow docs/tutorial.md.");
    *is_done = true;
    std::future::pending().await
}
