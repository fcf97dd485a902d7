//! The controllers that this build has, each made from its flags.

#[cfg(feature = "fuse-label")]
pub(crate) mod fuse_label;
#[cfg(any(feature = "prepull", feature = "upgrade"))]
pub(crate) mod jobs;

use nodeward_core::{Metrics, Registry};

use crate::flags::Flags;

#[allow(
    unused_mut,
    unused_variables,
    clippy::unused_async,
    reason = "what is used depends on the features"
)]
pub(crate) async fn registry(flags: &Flags, metrics: &Metrics) -> anyhow::Result<Registry> {
    let mut registry = Registry::default();
    #[cfg(any(feature = "prepull", feature = "upgrade"))]
    let options = flags.jobs.options();
    #[cfg(feature = "prepull")]
    registry.register(flags.jobs.prepull(&options))?;
    #[cfg(feature = "upgrade")]
    registry.register(flags.jobs.upgrade(&options))?;
    #[cfg(feature = "fuse-label")]
    registry.register(flags.fuse_label.controller())?;
    #[cfg(feature = "domain-status")]
    registry.register(nodeward_domain_status::DomainStatus::default())?;
    #[cfg(feature = "domain-status")]
    if let Some(kubeconfig) = &flags.domain_kubeconfig {
        let client = crate::cluster::connect_to_domains(kubeconfig, metrics).await?;
        registry.set_client("domain-status", client);
    }
    Ok(registry)
}
