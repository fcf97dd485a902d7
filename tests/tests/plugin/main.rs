//! The binary `kubectl-nodeward`: alone, and on a real API server with simulated nodes.

mod alone;
mod defaults;
mod files;
mod prepull;
mod upgrade;
mod views;

use anyhow::Result;
use nodeward_testkit::{ControlPlane, Fleet, Tool, fleet::Runner, output, upstream_dir};
use nodeward_tests::Launcher;
use nodeward_tests::plugin::{self, Plugin};

const RUNNER_IMAGE: &str = "--runner-image=registry.example.com/nodeward:1";

/// As the manual says to. A second time changes nothing.
async fn install_crds(cluster: &ControlPlane, plugin: &Plugin) -> Result<()> {
    let file = cluster.dir().join("crds.yaml");
    std::fs::write(&file, plugin.run("crds --platform kubernetes").await?.succeeded())?;
    let kubectl = Tool::Kubectl.path().await?;
    for verb in [
        "apply --server-side",
        "wait --for=condition=Established --timeout=2m",
        "apply --server-side",
    ] {
        let mut command = plugin.command_for(&kubectl, &format!("{verb} -f {}", file.display()));
        output(command.env("HOME", cluster.dir()).env("KUBECONFIG", cluster.kubeconfig())).await?;
    }
    // Waits until each kind is in discovery.
    cluster.apply_path(&file).await.map(drop)
}

#[tokio::test]
async fn jobs_are_made_planned_followed_and_steered() -> Result<()> {
    let cluster = ControlPlane::builder().audit().start().await?;
    let plugin = Plugin::on(cluster.privileged_user("operator").await?.kubeconfig());
    plugin.run("prepull nginx").await?.failed("has no CRD for ImagePrePullJob");
    install_crds(&cluster, &plugin).await?;
    let mut launcher = Launcher::start(&cluster, &[RUNNER_IMAGE, "--eligible-nodes=fleet"]).await?;
    let fleet = Fleet::start(&cluster);
    let runner = Runner::install(&fleet);

    upgrade::add_nodes_and_policy(&cluster, &fleet).await?;
    upgrade::a_plan_changes_nothing(&cluster, &plugin).await?;
    upgrade::it_asks_first_and_follows_its_plan(&cluster, &plugin, &runner).await?;
    upgrade::nodes_are_confirmed(&cluster, &plugin, &runner).await?;
    upgrade::a_rollback_is_told_and_retried(&plugin, &runner).await?;
    upgrade::a_soaking_job_shows_its_wave_and_time_left(&cluster, &plugin).await?;
    prepull::images_come_from_workloads(&cluster, &plugin).await?;
    prepull::failures_are_grouped_and_retried(&cluster, &plugin, &fleet).await?;
    prepull::a_job_pauses_and_resumes_under_a_live_bar(&cluster, &plugin, &fleet).await?;
    prepull::kubectl_runs_and_completes_it(&cluster, &plugin).await?;
    launcher.terminate().await?;
    prepull::a_job_with_no_controller_says_so(&cluster, &plugin).await
}

#[tokio::test]
async fn views_need_no_controller() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let plugin = Plugin::on(cluster.kubeconfig());
    let fleet = Fleet::start(&cluster);
    views::the_fleet_is_shown_by_version(&cluster, &plugin, &fleet).await?;
    views::fuses_are_shown(&cluster, &plugin).await?;
    views::domains_are_shown_without_tokens(&cluster, &plugin).await?;
    views::no_escape_sequence_gets_through(&cluster, &plugin).await?;
    views::flags_choose_the_cluster(&cluster).await?;
    views::a_user_sees_what_they_may(&cluster).await
}

#[tokio::test]
async fn jobs_run_on_upstreams_crds() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    let cluster = ControlPlane::start().await?;
    let plugin = Plugin::on(cluster.kubeconfig());
    let fleet = Fleet::start(&cluster);
    let _runner = Runner::install(&fleet);
    fleet
        .add([nodeward_testkit::NodeSpec::new("edge").edge().version("v1.30.7-kubeedge-v1.20.0")])
        .await?;
    cluster.apply_yaml(&plugin.run("crds").await?.succeeded()).await?;
    for (crds, version) in [("v1.20.0", "v1.21.0"), ("head-16cd8548", "v1.22.0")] {
        cluster.apply_path(upstream.join("kubeedge/crds").join(crds)).await?;
        let mut launcher = Launcher::start(&cluster, &[RUNNER_IMAGE]).await?;
        for command in [
            "prepull nginx --check disk".to_owned(),
            format!("upgrade {version} --tolerate 100% --yes"),
        ] {
            let text = plugin.run(&format!("{command} --wait")).await?.succeeded();
            plugin::assert_lines(&text, &["Phase: Completed", "Nodes: 1 succeeded"]);
        }
        launcher.terminate().await?;
    }
    Ok(())
}
