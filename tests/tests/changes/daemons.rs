//! Profiles for daemons other than the node's agent, whose versions are their own.

use anyhow::Result;
use nodeward_tests::{UpgradeJob, cases};
use serde_json::{Value, json};

use crate::world::{OLD, OURS, PAYLOAD, World};

#[tokio::test]
async fn a_profile_is_not_taken_for_the_agent() -> Result<()> {
    let world = &World::start(&[]).await?;
    cases!(world; a_runtime_is_judged_by_its_own_version, another_daemon_is_asked_for_its_version);
    Ok(())
}

async fn job(
    world: &World,
    (name, group): (&str, &str),
    profile: Value,
    version: &str,
) -> Result<UpgradeJob> {
    world.policy(group, json!({"soak": "0s"})).await?;
    world.apply(&json!({"apiVersion": OURS, "kind": "UpgradeProfile", "metadata": {"name": group}, "spec": profile})).await?;
    world
        .named_upgrade(
            name,
            group,
            &[("policy", group), ("profile", group)],
            json!({"version": version, "image": PAYLOAD}),
        )
        .await
}

async fn a_runtime_is_judged_by_its_own_version(world: &World) -> Result<()> {
    world.add("runtime", "a1").await?;
    let info = json!({"containerRuntimeVersion": "containerd://1.6.20~ds1"});
    world.node("runtime-a1").patch_status(&json!({"status": {"nodeInfo": info}})).await?;
    let profile = json!({"unit": "containerd.service", "agent": "/containerd", "trial": {"args": ["--version"]}});
    let upgrade = job(world, ("runtime", "runtime"), profile.clone(), "v1.7.24").await?;
    upgrade.succeeds().await?;
    upgrade
        .node("runtime-a1")
        .await?
        .assert("Successful v1.6.20-ds1>v1.7.24 Check BackUp Upgrade", &[]);
    upgrade.leaves("runtime-a1", OLD).await?;
    let older = job(world, ("runtime-older", "runtime"), profile, "v1.7.0").await?;
    older.says("runtime-a1", "v1.7.24 to v1.7.0 is a downgrade").await.map(drop)
}

/// Its new version happens to be the one that the kubelet has.
async fn another_daemon_is_asked_for_its_version(world: &World) -> Result<()> {
    world.add("till", "a1").await?;
    let profile =
        json!({"unit": "till.service", "agent": "/till", "trial": {"args": ["--version"]}});
    let upgrade = job(world, ("till", "till"), profile.clone(), OLD).await?;
    upgrade.succeeds().await?;
    upgrade.node("till-a1").await?.assert("Successful v0.1.0>v1.33.4 Check BackUp Upgrade", &[]);

    let again = job(world, ("till-again", "till"), profile.clone(), OLD).await?;
    again.says("till-a1", "already at v1.33.4").await?;
    let older = job(world, ("till-older", "till"), profile, "v1.0.0").await?;
    older.says("till-a1", "v1.33.4 to v1.0.0 is a downgrade").await?;
    assert_eq!(world.runner.installs_on("till-a1"), [OLD]);
    Ok(())
}
