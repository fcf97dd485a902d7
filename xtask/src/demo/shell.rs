//! How another terminal reaches a cluster that is left running.

use std::path::Path;

use anyhow::Result;
use nodeward_testkit::{ControlPlane, Tool};

/// The plugin's folder holds the launcher too.
pub(super) async fn print_exports(cluster: &ControlPlane, plugin: &Path) -> Result<()> {
    let kubectl = Tool::Kubectl.path().await?;
    let folders =
        [plugin, &kubectl].map(|program| program.parent().unwrap_or(program).display().to_string());
    println!("\nThe cluster runs until Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG={}", cluster.kubeconfig().display());
    println!("  export PATH=\"{}:$PATH\"", folders.join(":"));
    Ok(())
}
