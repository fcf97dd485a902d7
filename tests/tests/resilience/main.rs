//! What all controllers rely on when the API server is busy or restored, or when they are installed twice.

mod backoff;
mod installations;
mod lists;
mod restore;

use std::path::Path;

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use nodeward_core::{Kind, Metrics};

const CONFIG_MAP: Kind = Kind::core("ConfigMap", "configmaps");

/// The client that the launcher and the plugin use.
async fn connect(kubeconfig: &Path) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(nodeward_core::connect(config, &Metrics::default())?)
}
