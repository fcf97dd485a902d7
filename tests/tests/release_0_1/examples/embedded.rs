//! A program that embeds only domain-status. It runs against the cluster of `KUBECONFIG` until it
//! is killed.

use nodeward_core::{BoxError, Context, Metrics, Registry, Settings};
use nodeward_domain_status::DomainStatus;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let metrics = Metrics::default();
    let client = nodeward_core::connect(kube::Config::infer().await?, &metrics)?;
    let mut registry = Registry::default();
    registry.register(DomainStatus::default())?;
    registry.run(Context::new(client, Settings::default(), metrics)).await;
    Ok(())
}
