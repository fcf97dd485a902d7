//! The chart's defaults, and jobs with no policy.

use anyhow::Result;
use nodeward_testkit::Tool;
use nodeward_tests::{Installation, UpgradeJob, chart};
use serde_json::{Value, json};

use crate::host::{self, Gate};
use crate::{NEW, OLD, ROLLED_BACK, UPGRADED, payload};

#[tokio::test]
async fn a_job_that_sets_nothing_is_safe() -> Result<()> {
    let on_first = json!({"nodeSelector": {"kubernetes.io/hostname": "node-1"}});
    let site = Installation::start("upgrade-defaults", 4, &on_first).await?;
    a_bad_payload_touches_one_node_at_a_time_and_stops_by_the_third(&site).await?;
    a_tag_that_moves_after_the_canary_reaches_no_node(&site).await?;
    an_uninstall_waits_for_the_node_in_mid_swap(&site).await
}

/// The job's own limits would let it take all four nodes at once.
async fn a_bad_payload_touches_one_node_at_a_time_and_stops_by_the_third(
    site: &Installation,
) -> Result<()> {
    let image = payload::push(site.registry(), "exiting", payload::exiting()?).await?;
    let spec = json!({"version": NEW, "image": image, "labelSelector": {}, "concurrency": 4, "failureTolerate": "0.9"});
    let job = UpgradeJob::create(site, "bad", &[], spec).await?;
    let reason = job.fails().await?;
    assert!(reason.contains("the release looks bad"), "{reason}");

    let mut last_end = String::new();
    for node in &site.nodes()[1..] {
        let result = job.node(node.name()).await?;
        result.assert(ROLLED_BACK, &["the stand-in gives up"]);
        let [checked, ended] =
            [0, 3].map(|action| result.0["actionFlow"][action]["time"].to_string());
        assert!(checked > last_end, "{} was checked at {checked}, before {last_end}", node.name());
        last_end = ended;
        host::is_left_at(&job, node, OLD).await?;
    }
    job.node("node-1").await?.assert("Pending", &[]);
    assert!(!site.nodes()[0].images().await?.concat().contains("exiting"));
    Ok(())
}

async fn a_tag_that_moves_after_the_canary_reaches_no_node(site: &Installation) -> Result<()> {
    let image =
        payload::push(site.registry(), "moving", payload::real(Tool::Kubelet).await?).await?;
    let spec = json!({"version": NEW, "image": image, "nodeNames": ["node-2", "node-3"], "concurrency": 2});
    let job = UpgradeJob::create(site, "moving", &[], spec).await?;
    job.tells("waiting for the canary node-2 until").await?;
    let moved = site
        .registry()
        .push(&format!("moving:{NEW}"), &payload::image(payload::exiting()?).label("moved", ""))
        .await?;
    job.node("node-3").await?.assert("Pending", &[]);

    job.succeeds().await?;
    for node in &site.nodes()[1..3] {
        job.node(node.name()).await?.assert(UPGRADED, &[]);
        host::is_left_at(&job, node, NEW).await?;
        assert!(!node.images().await?.concat().contains(&moved));
    }
    Ok(())
}

async fn an_uninstall_waits_for_the_node_in_mid_swap(site: &Installation) -> Result<()> {
    let (node, queued) = (&site.nodes()[3], &site.nodes()[0]);
    site.apply(&host::profile("quick", "2s", "15m")).await?;
    site.apply(&json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "drain"}, "spec": {"soak": "0s", "drain": {}}})).await?;
    let image = payload::push(site.registry(), "good", payload::real(Tool::Kubelet).await?).await?;
    Gate::APPLY.close(node)?;
    let spec = json!({"version": NEW, "image": image, "nodeNames": [node.name(), queued.name()]});
    let job =
        UpgradeJob::create(site, "unfinished", &[("profile", "quick"), ("policy", "drain")], spec)
            .await?;
    Gate::APPLY.reached(node).await?;

    let let_go = async {
        job.tells("paused").await?;
        Gate::APPLY.open(node)
    };
    tokio::try_join!(chart::uninstall(site.kubeconfig()), let_go)?;
    assert!(host::is_left_at(&job, node, NEW).await?["spec"]["unschedulable"].is_null());
    job.leaves(queued.name(), OLD).await?;
    assert_eq!(site.controller_pods().await?, [] as [Value; 0]);
    Ok(())
}
