//! What the tests of this repository share: its files, its binaries and a running launcher.

mod account;
mod browser;
pub mod chart;
mod desired;
#[cfg(target_os = "linux")]
mod installation;
mod launcher;
pub mod plugin;
mod ui;
mod upgrade_job;

use std::{
    env,
    path::{Path, PathBuf},
};

pub use account::Account;
use anyhow::{Context, Result, ensure};
pub use browser::Browser;
pub use desired::DesiredState;
#[cfg(target_os = "linux")]
pub use installation::Installation;
pub use launcher::Launcher;
pub use ui::Ui;
pub use upgrade_job::{NodeResult, UpgradeJob};

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A binary of this workspace, from the build that made the running test.
pub fn binary(name: &str) -> Result<PathBuf> {
    let test = env::current_exe()?;
    let profile = test.ancestors().nth(2).context("the test is not in a target folder")?;
    let path = profile.join(name);
    ensure!(path.is_file(), "{} is missing: run `cargo build --workspace` first", path.display());
    Ok(path)
}

/// Installs the CRDs that every kind of job uses.
pub async fn apply_shared_crds(cluster: &nodeward_testkit::Cluster) -> anyhow::Result<()> {
    for crd in nodeward_rollout::crd::shared() {
        cluster.apply(&serde_json::json!(crd)).await?;
    }
    Ok(())
}

/// Runs these cases side by side on one world, and names each that fails.
#[macro_export]
macro_rules! cases {
    ($world:expr; $($case:ident),+ $(,)?) => {{
        use futures::FutureExt;
        let world = $world;
        let cases = vec![$(
            std::panic::AssertUnwindSafe($case(world)).catch_unwind().map(|end| match end {
                Ok(Ok(())) => None,
                Ok(Err(error)) => Some(format!("case {} failed: {error:#}", stringify!($case))),
                Err(_) => Some(format!("case {} failed: it panicked", stringify!($case))),
            }).boxed_local()
        ),+];
        let failures: Vec<_> = futures::future::join_all(cases).await.into_iter().flatten().collect();
        anyhow::ensure!(failures.is_empty(), "{}", failures.join("\n"));
    }};
}
