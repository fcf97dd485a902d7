//! The first contact with the cluster. Each way it can fail is one line with a remedy.

use std::env;
use std::path::Path;

use anyhow::{anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use nodeward_core::{ApiError, Election, Metrics, Settings, base_rules, check_permissions};

use crate::flags::Flags;

pub(crate) async fn connect(
    flags: &Flags,
    metrics: &Metrics,
) -> anyhow::Result<(Client, Settings)> {
    let config = load_config(flags.kubeconfig.as_deref()).await.map_err(|cause| {
        anyhow!(
            "no usable kubeconfig ({cause}): give --kubeconfig, set KUBECONFIG, or run in a Pod"
        )
    })?;
    let server = config.cluster_url.clone();
    let mut settings = Settings::default();
    settings.namespace =
        flags.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    settings.eligible_nodes = flags.eligible_nodes.clone();
    settings.own_node.clone_from(&flags.node_name);

    let client = nodeward_core::connect(config, metrics).map_err(|cause| {
        anyhow!("cannot make a client ({cause}): check the kubeconfig's certificates and user")
    })?;
    let rules =
        [base_rules(), if flags.leader_elect { Election::rules() } else { Vec::new() }].concat();
    if let Err(error) = check_permissions(&client, &settings.namespace, &rules).await {
        match error.downcast_ref::<ApiError>() {
            None => bail!("{error}"),
            Some(ApiError { code: Some(401 | 403), message, .. }) => {
                bail!(
                    "the API server at {server} rejects our credentials ({message}): renew them in the kubeconfig"
                )
            }
            Some(ApiError { message, .. }) => {
                bail!(
                    "cannot reach the API server at {server} ({message}): check that it is up, and the kubeconfig's address"
                )
            }
        }
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %server, namespace = settings.namespace, "connected");
    Ok((client, settings))
}

/// Sends nothing. While that cluster is away, only domain-status fails, and it keeps trying.
#[cfg(feature = "domain-status")]
pub(crate) async fn connect_to_domains(
    kubeconfig: &Path,
    metrics: &Metrics,
) -> anyhow::Result<Client> {
    let unusable = |cause: String| {
        anyhow!("--domain-kubeconfig {} is not usable ({cause})", kubeconfig.display())
    };
    let config = load_config(Some(kubeconfig)).await.map_err(unusable)?;
    tracing::info!(server = %config.cluster_url, "domain-status works on a cluster of its own");
    nodeward_core::connect(config, metrics).map_err(|cause| unusable(cause.to_string()))
}

/// The error is its first line only: a YAML error goes on to quote the file, credentials included.
async fn load_config(file: Option<&Path>) -> Result<Config, String> {
    let loaded = read_config(file).await;
    loaded.map_err(|cause| cause.to_string().lines().next().unwrap_or_default().to_owned())
}

async fn read_config(file: Option<&Path>) -> anyhow::Result<Config> {
    let options = KubeConfigOptions::default();
    Ok(match file {
        Some(path) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
        }
        // `infer` would answer a broken file with the Pod's own cluster, which is another one.
        None if env::var_os("KUBECONFIG").is_some_and(|files| !files.is_empty()) => {
            Config::from_kubeconfig(&options).await?
        }
        None => Config::infer().await?,
    })
}
