//! The Helm chart, through the real `helm`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use nodeward_testkit::{Tool, documents, output};
use serde_json::Value;
use tokio::process::Command;

use crate::{Launcher, repository};

fn ours() -> PathBuf {
    repository("charts/nodeward")
}

/// Runs `helm` with a chart and its values after `args`, on the cluster of `kubeconfig` only.
async fn helm(kubeconfig: &Path, args: &[&str], chart: Option<(&Path, &Value)>) -> Result<String> {
    let home = tempfile::tempdir()?;
    let mut command = Command::new(Tool::Helm.path().await?);
    command.env_clear().env("HOME", home.path()).env("KUBECONFIG", kubeconfig);
    command.args(args).args(["--namespace", Launcher::NAMESPACE]);
    if let Some((chart, values)) = chart {
        let file = home.path().join("values.json");
        fs::write(&file, values.to_string())?;
        command.arg(chart).arg("--values").arg(file);
    }
    output(&mut command).await
}

/// Whether there is a `helm`. If not, says that the current test is skipped.
pub async fn has_helm() -> Result<bool> {
    Ok(Tool::Helm.or_skip().await?.is_some())
}

/// The objects that the chart makes of `values`.
pub async fn render(values: &Value) -> Result<Vec<Value>> {
    let args = ["template", "nodeward"];
    documents(&helm(Path::new("/dev/null"), &args, Some((&ours(), values))).await?)
}

/// Installs or upgrades the release `nodeward` in [`Launcher::NAMESPACE`]. Does not wait for Pods.
pub async fn install(kubeconfig: &Path, values: &Value) -> Result<()> {
    install_from(&ours(), kubeconfig, values).await
}

/// As [`install`], with the chart in another folder.
pub async fn install_from(chart: &Path, kubeconfig: &Path, values: &Value) -> Result<()> {
    let args = ["upgrade", "--install", "--create-namespace", "nodeward"];
    helm(kubeconfig, &args, Some((chart, values))).await.map(drop)
}

/// Upgrades the release with `changes` laid over its values, which include the defaults of the
/// chart that it has now. Does not wait for Pods.
pub async fn upgrade_reusing_values(kubeconfig: &Path, changes: &Value) -> Result<()> {
    let args = ["upgrade", "--reuse-values", "nodeward"];
    helm(kubeconfig, &args, Some((&ours(), changes))).await.map(drop)
}

/// Uninstalls the release. Returns only when its hook has run, which takes a node or a stand-in.
pub async fn uninstall(kubeconfig: &Path) -> Result<()> {
    helm(kubeconfig, &["uninstall", "nodeward"], None).await.map(drop)
}

/// Uninstalls the release from a cluster that has nothing to run its hook.
pub async fn uninstall_without_hook(kubeconfig: &Path) -> Result<()> {
    helm(kubeconfig, &["uninstall", "--no-hooks", "nodeward"], None).await.map(drop)
}
