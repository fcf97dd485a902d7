//! Versions as vendors write them.

use anyhow::Result;
use nodeward_testkit::fleet::Release;
use nodeward_tests::cases;
use serde_json::json;

use crate::world::{World, node};

#[tokio::test]
async fn a_vendors_version_is_understood() -> Result<()> {
    let world = World::start(&[]).await?;
    cases!(&world; a_later_build_with_a_plus, a_later_build_with_a_dash, a_suffix_that_was_not_asked_for, no_v);
    Ok(())
}

/// A job takes a node `from` one version `to` another, whose agent `reports` so. A release of that
/// version then finds nothing to do.
async fn check(world: &World, group: &str, [from, to, reports]: [&str; 3]) -> Result<()> {
    world.fleet.add([node(group, "a1").version(from)]).await?;
    world.runner.set_release(
        &format!("v{}", to.trim_start_matches('v')),
        Release::Mislabelled(reports.into()),
    );
    world.upgrade(group, json!({"soak": "0s"}), json!({"version": to})).await?.succeeds().await?;
    let release = world.named_release(group, group, json!({"version": to})).await?;
    release.is("Ready", "1 of 1").await?;
    assert_eq!(world.runner.installs_on(&format!("{group}-a1")).len(), 1);
    Ok(())
}

async fn a_later_build_with_a_plus(world: &World) -> Result<()> {
    check(world, "plus", ["v1.33.4+k3s1", "v1.33.4+k3s2", "v1.33.4+k3s2"]).await?;
    assert!(world.pulls("plus-a1")[0].ends_with(":v1.33.4-k3s2"));
    Ok(())
}

async fn a_later_build_with_a_dash(world: &World) -> Result<()> {
    check(world, "dash", ["v1.33.4+k3s1", "v1.33.4-k3s2", "v1.33.4+k3s2"]).await
}

async fn a_suffix_that_was_not_asked_for(world: &World) -> Result<()> {
    check(world, "eks", ["v1.33.4-eks-fed321", "v1.33.5", "v1.33.5-eks-abc123"]).await
}

async fn no_v(world: &World) -> Result<()> {
    check(world, "bare", ["v1.30.7-kubeedge-v1.21.0", "1.22.0", "v1.22.0"]).await
}
