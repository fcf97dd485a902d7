//! Each way in which an upgrade can go wrong ends with the old agent, and with no help.

use std::fs;

use anyhow::{Result, ensure};
use nodeward_testkit::real::RealNode;
use nodeward_testkit::{Tool, eventually_within};
use nodeward_tests::UpgradeJob;
use serde_json::json;

use crate::host::{self, Gate, Workload};
use crate::site::Site;
use crate::{NEW, OLD, ROLLED_BACK, payload};

#[tokio::test]
async fn a_node_finds_its_own_way_back() -> Result<()> {
    let site = Site::start("upgrade-rollbacks", 2).await?;
    site.apply(&host::profile("impatient", "2s", "35s")).await?;
    let [first, second] = [0, 1].map(|index| &site.nodes()[index]);
    let bad_agents = async {
        let workload = Workload::start(&site, first).await?;
        an_agent_that_crashes_after_ten_seconds(&site, first).await?;
        an_agent_that_never_contacts_the_api_server(&site, first).await?;
        a_hook_that_fails(&site, first).await?;
        workload.assert_undisturbed().await
    };
    let bad_luck = async {
        let workload = Workload::start(&site, second).await?;
        let good =
            payload::push(site.registry(), "good", payload::real(Tool::Kubelet).await?).await?;
        an_agent_that_rewrites_its_configuration(&site, second).await?;
        a_link_that_is_cut(&site, second, &good).await?;
        workload.assert_undisturbed().await
    };
    tokio::try_join!(bad_agents, bad_luck).map(drop)
}

async fn is_rolled_back(job: &UpgradeJob, node: &RealNode, causes: &[&str]) -> Result<()> {
    job.fails().await?;
    job.node(node.name()).await?.assert(ROLLED_BACK, causes);
    host::is_left_at(job, node, OLD).await?;
    assert_eq!(host::steady_kubelet(node).await?, OLD);
    Ok(())
}

/// Until it crashes it is a real kubelet, which reports the new version and takes work.
async fn an_agent_that_crashes_after_ten_seconds(site: &Site, node: &RealNode) -> Result<()> {
    fs::copy(Tool::Kubelet.path().await?, node.path("/opt/kubelet")?)?;
    let agent = payload::stand_in(json!({"delegate": ["/opt/kubelet"], "exitAfterSeconds": 10}))?;
    let image = payload::push(site.registry(), "crashing", agent).await?;
    let job = site.job("crashing", node, &image, "kubelet").await?;
    is_rolled_back(&job, node, &["step health", "the new agent exited", "the stand-in gives up"])
        .await
}

async fn an_agent_that_never_contacts_the_api_server(site: &Site, node: &RealNode) -> Result<()> {
    let image =
        payload::push(site.registry(), "mute", payload::stand_in(json!({"healthPort": 10248}))?)
            .await?;
    let job = site.job("mute", node, &image, "impatient").await?;
    is_rolled_back(&job, node, &["step confirm", "within 35s (commitWithin)"]).await
}

async fn a_hook_that_fails(site: &Site, node: &RealNode) -> Result<()> {
    let mut profile = host::profile("migrating", "2s", "15m");
    profile["spec"]["hooks"]["beforeStart"] =
        json!([["sh", "-c", "seq 100; echo no such schema; exit 3"]]);
    site.apply(&profile).await?;
    let job = site.job("migrating", node, &site.registry().reference("mute"), "migrating").await?;
    is_rolled_back(&job, node, &["step install", "beforeStart hook", "100\nno such schema"])
        .await?;
    assert!(host::log(node)?.contains("1\n2\n3\n"), "the whole output stays on the node");
    Ok(())
}

/// The release is good, so the node takes it when it is back.
async fn a_link_that_is_cut(site: &Site, node: &RealNode, image: &str) -> Result<()> {
    site.apply(&host::profile("cut-off", "2s", "35s")).await?;
    Gate::SWAPPED.close(node)?;
    let job = site.job("cut-off", node, image, "cut-off").await?;
    Gate::SWAPPED.reached(node).await?;
    let transaction = job.transaction(node.name()).await?;
    node.cut_link().await?;
    Gate::SWAPPED.open(node)?;
    eventually_within(
        std::time::Duration::from_secs(240),
        "the node has rolled back alone",
        async || {
            let log = host::log(node)?;
            ensure!(log.contains(&format!("{transaction}: ended")), "{log}");
            Ok(())
        },
    )
    .await?;
    assert_eq!(host::steady_kubelet(node).await?, OLD);
    site.apply(&host::profile("cut-off", "2s", "15m")).await?;
    node.restore_link().await?;
    job.succeeds().await?;
    assert_ne!(job.transaction(node.name()).await?, transaction);
    host::is_left_at(&job, node, NEW).await.map(drop)
}

/// The real kubelet does not start on what it has written.
async fn an_agent_that_rewrites_its_configuration(site: &Site, node: &RealNode) -> Result<()> {
    const CONFIG: &str = "/var/lib/kubelet/config.yaml";
    let before = fs::read(node.path(CONFIG)?)?;
    let rewrite = [CONFIG, "apiVersion: kubelet.config.k8s.io/v9\nkind: KubeletConfiguration\n"];
    let agent = payload::stand_in(json!({"write": [rewrite], "exitAfterSeconds": 0}))?;
    let image = payload::push(site.registry(), "rewriting", agent).await?;
    let job = site.job("rewriting", node, &image, "plain").await?;
    is_rolled_back(&job, node, &["the new agent exited", "the stand-in gives up"]).await?;
    assert_eq!(fs::read(node.path(CONFIG)?)?, before);
    // What a rollback has put back counts as proven.
    let job = site.job("again", node, &image, "plain").await?;
    is_rolled_back(&job, node, &["the stand-in gives up"]).await
}
