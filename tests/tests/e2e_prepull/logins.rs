//! Which logins reach which registry, by the registries' own logs.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use nodeward_testkit::real::Registry;
use nodeward_tests::{Installation, Launcher};
use serde_json::json;

use crate::job::{self, Ended};
use crate::{account, pull_secret, pull_secret_in, push_scratch, values};

const NODE: &str = "node-2";

#[tokio::test]
async fn each_registry_sees_only_its_own_login() -> Result<()> {
    let cluster = Installation::start("logins", 2, &values()).await?;
    our_own_login_pulls_our_image_and_no_other(&cluster).await?;
    a_flat_login_goes_only_to_the_registry_that_it_names(&cluster).await?;
    for (registry, user) in cluster.private_registries().iter().zip(["first", "second"]) {
        assert_eq!(BTreeSet::from_iter(registry.logins()), BTreeSet::from([user.to_owned()]));
    }
    Ok(())
}

/// How many logins the registry is offered during `work`.
async fn logins_during<T>(
    registry: &Registry,
    work: impl Future<Output = Result<T>>,
) -> Result<(usize, T)> {
    let before = registry.logins().len();
    let result = work.await?;
    Ok((registry.logins().len() - before, result))
}

async fn our_own_login_pulls_our_image_and_no_other(cluster: &Installation) -> Result<()> {
    let registry = &cluster.private_registries()[0];
    let layout = env::var_os("NODEWARD_E2E_IMAGE").context("there is no image")?;
    registry.push_layout("nodeward:e2e", Path::new(&layout)).await?;
    let auths = json!({"auths": {registry.host(): account(registry)}});
    pull_secret_in(cluster, Launcher::NAMESPACE, "ours", &auths).await?;
    let mut values = values();
    values["image"] =
        json!({"repository": registry.reference("nodeward"), "pullSecrets": ["ours"]});
    cluster.upgrade(&values).await?;

    let (public, payroll) = (
        push_scratch(cluster.registry(), "public:1").await?,
        push_scratch(registry, "payroll:1").await?,
    );
    let job = job::run(cluster, "ours", json!({"nodeNames": [NODE], "images": [public, payroll]}))
        .await?;
    job.assert_pulled(NODE, &[public]);
    job.assert_not_pulled(NODE, &payroll, "401 Unauthorized");
    assert!(cluster.nodes()[1].images().await?.contains(&registry.reference("nodeward:e2e")));
    Ok(())
}

async fn a_flat_login_goes_only_to_the_registry_that_it_names(
    cluster: &Installation,
) -> Result<()> {
    let [other, own] = cluster.private_registries();
    let images = [push_scratch(own, "app:1").await?, push_scratch(other, "app:1").await?];
    let secret = pull_secret(cluster, "flat", &account(own)).await?;
    let template = json!({"nodeNames": [NODE], "images": images, "imageSecrets": secret});
    let unnamed = job::start(cluster, "unnamed", template.clone()).await?;
    Ended::wait_for(&unnamed).await?;
    assert!(unnamed.get().await?["status"]["reason"].to_string().contains("names no registry"));

    let annotation = json!({"metadata": {"annotations": {"nodeward.dev/registry": own.host()}}});
    cluster.object("v1", "Secret", &secret).patch(&annotation).await?;
    let (offered, job) = logins_during(other, job::run(cluster, "named", template)).await?;
    job.assert_pulled(NODE, &images[..1]);
    job.assert_not_pulled(NODE, &images[1], "401 Unauthorized");
    assert_eq!(offered, 0);
    Ok(())
}
