//! fuse-label on a real API server, with the real DaemonSet controller and simulated nodes.

mod consumers;
mod fluid;
mod health;
mod labels;
mod ordinary;
mod own;
mod plugin;
mod random;
mod site;
mod world;

use std::panic::AssertUnwindSafe;

use anyhow::{Result, anyhow, ensure};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use nodeward_testkit::{ControlPlane, Tool, proxy::Proxy, upstream_dir};
use nodeward_tests::{Launcher, plugin::Plugin};

use world::World;

/// Runs stories side by side, and names each that fails.
macro_rules! together {
    ($world:expr; $($story:expr),+ $(,)?) => {
        $world.while_scheduling(all_pass(vec![$((stringify!($story), $story.boxed_local())),+])).await
    };
}

async fn all_pass(stories: Vec<(&str, LocalBoxFuture<'_, Result<()>>)>) -> Result<()> {
    let failures = stories.into_iter().map(async |(name, story)| {
        let outcome = AssertUnwindSafe(story).catch_unwind().await;
        let error = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))).err()?;
        Some(format!("{name}: {error:#}"))
    });
    let failures: Vec<_> = join_all(failures).await.into_iter().flatten().collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

#[tokio::test]
async fn each_consumer_without_a_mount_is_named() -> Result<()> {
    if Tool::ControllerManager.or_skip().await?.is_none() {
        return Ok(());
    }
    let cluster = ControlPlane::builder().controller_manager().start().await?;
    let world = &World::new(&cluster).await?;
    let launcher =
        &world.account("consumers", |_| true).await?.launch(&["--controllers=fuse-label"]).await?;
    let plugin = &Plugin::on(cluster.kubeconfig());
    together![world;
        consumers::a_restarted_fuse_has_dead_mounts_until_its_consumers_are_new(world, launcher),
        consumers::a_mount_that_fluid_may_have_mended_gets_only_a_warning(world, launcher),
        consumers::a_consumers_own_word_counts(world, launcher),
        consumers::a_selector_or_a_taint_keeps_the_fuse_away(world, launcher),
        consumers::a_label_that_is_lost_and_put_back_mends_no_mount(world, launcher),
        consumers::the_volume_sets_another_key(world, launcher),
        consumers::a_lost_daemon_set_keeps_its_alert(world, launcher),
        consumers::a_crash_loop_shows_its_cause_and_its_true_count(world, launcher),
        consumers::a_reference_datasets_consumers_count(world, launcher),
        consumers::a_fault_of_the_node_is_called_that(world, launcher),
        consumers::a_runtime_that_is_never_installed_is_told(world, launcher),
        consumers::a_runtime_that_is_being_deleted_says_so(world, launcher),
        plugin::each_node_and_consumer_is_shown(world, plugin),
        plugin::wide_and_json_leave_nothing_out(world, plugin),
        plugin::a_user_of_one_namespace_is_told_what_is_hidden(world),
        plugin::dead_consumers_are_restarted_with_care(world, plugin),
    ]?;
    // Last, since the simulated kubelets cannot decode that Pod either.
    together![world; consumers::an_undecodable_pod_stops_no_other(world, launcher)]
}

#[tokio::test]
async fn everyday_changes_raise_no_warning() -> Result<()> {
    if Tool::ControllerManager.or_skip().await?.is_none() {
        return Ok(());
    }
    let cluster = ControlPlane::builder().controller_manager().start().await?;
    let (world, proxy) = (&World::new(&cluster).await?, Proxy::start(&cluster).await?);
    let mut launcher =
        Launcher::spawn(proxy.kubeconfig(), &["--controllers=fuse-label", "--leader-elect=false"])?;
    launcher.ready().await?;
    together![world;
        ordinary::a_first_mount(world, &launcher),
        ordinary::a_rolling_restart(world, &launcher),
        ordinary::a_scale_down(world, &launcher),
    ]?;
    together![world; ordinary::a_stalled_watch(world, &proxy, &launcher)]
}

#[tokio::test]
async fn a_label_that_is_set_again_stays() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    labels::a_removal_tests_the_nodes_revision(&World::new(&cluster).await?).await
}

#[tokio::test]
async fn health_is_told_beside_fluid() -> Result<()> {
    if Tool::ControllerManager.or_skip().await?.is_none() {
        return Ok(());
    }
    let cluster = ControlPlane::builder().controller_manager().audit().start().await?;
    let world = World::new(&cluster).await?;
    let account = world.account("health", |_| true).await?;
    let launcher = account.launch(&["--controllers=fuse-label"]).await?;
    together![world;
        health::every_kind_gets_the_condition(&world),
        health::the_condition_follows_the_fuses_both_ways(&world, &account, &launcher),
        health::one_fuse_in_a_hundred_degrades(&world),
        health::an_unused_on_demand_fuse_is_reported(&world),
        health::empty_and_borrowed_statuses_are_left_alone(&world, &account),
    ]?;
    health::a_crowd_costs_nothing(&world, &account).await
}

#[tokio::test]
async fn a_label_goes_only_when_nothing_claims_it() -> Result<()> {
    if Tool::ControllerManager.or_skip().await?.is_none() {
        return Ok(());
    }
    let cluster = ControlPlane::builder().controller_manager().audit().start().await?;
    let world = World::new(&cluster).await?;
    let account = world.account("labels", |_| true).await?;
    let launcher = account.launch(&["--controllers=fuse-label", "--fuse-orphan-grace=1h"]).await?;
    labels::a_deleted_runtimes_label_goes_at_once(&world, &launcher).await?;
    tokio::try_join!(
        labels::a_refusing_node_stops_no_other(&world),
        labels::each_claim_holds_the_label(&world),
        labels::a_shared_key_is_reported_and_kept(&world),
        labels::differing_keys_are_reported_and_both_kept(&world),
        labels::a_leftover_volume_is_named(&world, &launcher),
        labels::the_library_lists_fuses_and_cleans_up(&world),
    )?;
    drop(launcher);
    labels::an_orphan_goes_after_its_grace_unless_in_doubt(&world).await?;
    random::claims_that_change_hands_keep_their_labels(&world).await
}

#[tokio::test]
async fn on_generated_crds_it_can_take_fluids_place() -> Result<()> {
    let cluster = ControlPlane::builder().audit().start().await?;
    let world = World::without_crds(&cluster);
    let account = world.account("own", |_| true).await?;
    let launcher = account.launch(&["--controllers=fuse-label", "--fuse-status=own"]).await?;
    own::crds_may_arrive_one_by_one(&world, &launcher).await?;
    own::the_whole_fuse_status_is_kept(&world).await?;
    own::a_leftover_daemon_set_gets_no_phase(&world).await?;
    own::signs_of_fluid_are_heeded(&world).await?;
    account.wait_until_quiet().await
}

#[tokio::test]
async fn upstreams_samples_reach_their_final_state() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    let cluster = ControlPlane::start().await?;
    let world = World::new(&cluster).await?;
    let account = world.account("samples", |_| true).await?;
    let _launcher = account.launch(&["--fuse-status=own", "--controllers=fuse-label"]).await?;
    own::samples_get_a_whole_status(&world, &upstream.join("fluid/manifests")).await
}
