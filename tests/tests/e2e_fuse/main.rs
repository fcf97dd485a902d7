//! fuse-label and domain-status on a real node, installed by Helm and running as a Pod.
#![cfg(target_os = "linux")]

mod dead_mount;
mod domain_secret;

use anyhow::Result;
use nodeward_tests::Installation;
use serde_json::json;

#[tokio::test]
async fn a_dead_mount_is_named_and_mended_and_domains_are_watched_through_a_secret() -> Result<()> {
    let cluster = Installation::start("fuse", 1, &json!({})).await?;
    for crd in [nodeward_fuse_label::crds(), nodeward_domain_status::crds()].concat() {
        cluster.apply(&json!(crd)).await?;
    }
    Box::pin(dead_mount::story(&cluster)).await?;
    Box::pin(domain_secret::story(&cluster)).await
}
