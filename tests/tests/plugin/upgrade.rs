//! `plan`, `upgrade` and `confirm`.

use anyhow::Result;
use nodeward_testkit::fleet::{Release, Runner};
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec};
use nodeward_tests::plugin::{Plugin, Terminal, assert_lines};
use serde_json::{Value, json};

const IMAGE: &str = "--image registry.example.com/kubelet";
const CAREFUL: &str = "--policy careful -l site --concurrency 2";

pub(crate) async fn add_nodes_and_policy(cluster: &ControlPlane, fleet: &Fleet) -> Result<()> {
    let node = |name: &str, site: &str| NodeSpec::new(name).label("fleet", "").label("site", site);
    fleet
        .add([
            node("a-1", "a"),
            node("a-2", "a"),
            node("a-3", "a"),
            node("b-1", "b"),
            node("b-2", "b").architecture("arm64"),
            node("done", "b").version("v1.34.1"),
            node("away", "c").behavior(Behavior::Offline),
            node("windows", "c").os("windows"),
            NodeSpec::new("cloud").label("site", "a"),
        ])
        .await?;
    let spec = json!({"waves": [2, 4], "topology": [{"label": "site", "maxUnavailable": 2}], "waitForOffline": "1s"});
    let policy = json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "careful"}, "spec": spec});
    cluster.apply(&policy).await.map(drop)
}

pub(crate) async fn a_plan_changes_nothing(cluster: &ControlPlane, plugin: &Plugin) -> Result<()> {
    let plan = plugin
        .run(&format!("plan upgrade 1.34.1 {IMAGE} {CAREFUL} --tolerate 25%"))
        .await?
        .succeeded();
    assert_lines(
        &plan,
        &[
            "Work: upgrade to v1.34.1 from registry.example.com/kubelet",
            "Budgets: at most 2 out in each site",
            "Halts: when 2 of the 7 nodes have failed, or when a wave",
            "Forecast: ends at",
            "unsupported 1 ",
            "windows",
            "waiting 1 ",
            "away",
            "unchanged 1 already at v1.34.1",
            "done",
            "ineligible 1 outside --eligible-nodes (fleet)",
            "cloud",
        ],
    );
    let waves =
        plugin.json(&format!("plan upgrade 1.34.1 {IMAGE} {CAREFUL}")).await?["waves"].take();
    assert_eq!(waves, json!([["a-1", "b-2"], ["b-1", "a-2"], ["a-3"]]));
    plugin
        .run(&format!("upgrade v1.34.1 {IMAGE} --nodes a-1,windows --yes"))
        .await?
        .failed("the job would fail at once: 1/2 nodes failed");
    plugin.run("upgrade latest --yes").await?.failed("is not of the form v1.21.0");
    plugin.run("plan prepull nginx -l site=z").await?.failed("no node matches");
    plugin
        .run("prepull nginx --policy carefree")
        .await?
        .failed("there is no RolloutPolicy carefree");

    plugin
        .run(&format!("upgrade v1.34.1 {IMAGE} --eligible-nodes site=a --yes"))
        .await?
        .failed("the controller runs with --eligible-nodes \"fleet\"");
    let reckless = plugin.run("plan prepull nginx --eligible-nodes fleet --tolerate 100%").await?;
    assert_lines(&reckless.succeeded(), &["Halts: never"]);

    // A job as a file, with a policy that the cluster does not have yet.
    let job = plugin
        .run("prepull nginx --nodes a-1,a-2,a-3 --policy draft --dry-run -o yaml")
        .await?
        .succeeded();
    let opens = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(3);
    let window = json!({"start": opens.strftime("%H:00").to_string(), "end": opens.strftime("%H:30").to_string()});
    let policy = json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "draft"}, "spec": {"waves": [1], "windows": [window]}});
    let file = cluster.dir().join("policy.json");
    std::fs::write(&file, policy.to_string())?;
    let plan = plugin
        .feed(&format!("plan -f - -f {} -o json", file.display()), job.as_bytes())
        .await?
        .succeeded();
    let plan: Value = serde_json::from_str(&plan)?;
    assert_eq!(plan["waves"], json!([["a-1"], ["a-2", "a-3"]]));
    assert_eq!(plan["startsAt"], opens.strftime("%FT%H:00:00Z").to_string());

    let dry = plugin
        .run(&format!("upgrade v1.34.1 {IMAGE} --nodes a-1 --name dry --dry-run"))
        .await?
        .succeeded();
    assert_lines(&dry, &["Canary:", "nodeupgradejob.operations.kubeedge.io/dry created (dry run)"]);
    let mut requests = cluster.audit_log()?;
    requests.retain(|request| request["user"]["username"] == "operator");
    assert!(
        !requests.is_empty()
            && requests.iter().all(|request| request["verb"] == "get" || request["verb"] == "list")
    );

    let checked =
        plugin.json(&format!("upgrade v1.34.1 {IMAGE} --nodes a-1 --dry-run=server")).await?;
    assert!(checked["metadata"]["uid"].is_string());
    assert_eq!(plugin.json("status").await?, json!([]));
    Ok(())
}

pub(crate) async fn it_asks_first_and_follows_its_plan(
    cluster: &ControlPlane,
    plugin: &Plugin,
    runner: &Runner,
) -> Result<()> {
    let request = format!("upgrade v1.34.1 {IMAGE} --policy careful -l site!=c");
    let waves = plugin.json(&format!("plan {request}")).await?["waves"].take();
    plugin.feed(&request, b"y\n").await?.failed("pass --yes");
    let answer = async |text| {
        let mut terminal = Terminal::start(plugin.command(&format!("{request} --name asked"))?)?;
        terminal.wait_for("Upgrade 5 nodes? [y/N]").await?;
        terminal.type_in(text)?;
        terminal.end().await
    };
    answer("\n").await?.failed("no job was made");
    assert_eq!(
        cluster.list("operations.kubeedge.io/v1alpha2", "NodeUpgradeJob", "").await?,
        [] as [Value; 0]
    );

    answer("Y\n").await?.succeeded();
    let progress = plugin.run("watch asked").await?.succeeded();
    assert_lines(&progress, &["Phase: Completed", "Nodes: 5 succeeded, 1 unchanged"]);
    let installed: Vec<_> = runner.installs().into_iter().map(|install| install.node).collect();
    assert_eq!(installed, serde_json::from_value::<Vec<Vec<String>>>(waves)?.concat());
    plugin.run("pause asked").await?.failed("asked has ended");
    plugin.run("retry asked").await?.failed("left no node to retry");
    Ok(())
}

pub(crate) async fn nodes_are_confirmed(
    cluster: &ControlPlane,
    plugin: &Plugin,
    runner: &Runner,
) -> Result<()> {
    let request = format!(
        "upgrade v1.34.2 {IMAGE} --nodes a-1,a-2,b-1 --require-confirmation --tolerate 100% --name gated -y -o name"
    );
    assert_eq!(
        plugin.run(&request).await?.succeeded(),
        "nodeupgradejob.operations.kubeedge.io/gated\n"
    );
    plugin.wait_until_it_says("status gated", "3 nodes waiting for confirmation").await?;
    plugin.run("retry gated").await?.failed("gated has not ended");
    plugin.run("confirm gated a-1 a-9").await?.failed("not among the job's nodes: a-9");
    plugin.run("confirm gated --all --dry-run=server").await?.succeeded();

    let (by_name, by_label) = tokio::try_join!(
        plugin.run("confirm gated node/a-1"),
        plugin.run("confirm gated -l site=b")
    )?;
    by_name.succeeded();
    by_label.succeeded();
    let job =
        cluster.object("operations.kubeedge.io/v1alpha2", "NodeUpgradeJob", "gated").get().await?;
    assert_eq!(job["metadata"]["annotations"]["nodeward.dev/confirmed"], "a-1,b-1");
    plugin.wait_until_it_says("status gated", "2 succeeded").await?;
    assert_eq!(runner.installs_on("a-2"), ["v1.34.1"]);

    plugin.run("confirm gated --all").await?.succeeded();
    assert_lines(
        &plugin.run("watch upgrade/gated --timeout=0").await?.succeeded(),
        &["Nodes: 3 succeeded"],
    );
    Ok(())
}

pub(crate) async fn a_rollback_is_told_and_retried(plugin: &Plugin, runner: &Runner) -> Result<()> {
    runner.set_release("v1.34.3", Release::Crashing);
    let request =
        format!("upgrade v1.34.3 {IMAGE} --policy careful -l site=a --name bad --yes --wait");
    let progress = plugin.run(&request).await?.failed("bad failed");
    assert_lines(
        &progress,
        &[
            "Phase: Failure",
            "Nodes: 1 failed, 2 pending",
            "failed 1 rolled back to v1.34.2",
            "pending 2 not started",
        ],
    );

    runner.set_release("v1.34.3", Release::Good);
    plugin.run("retry bad").await?.failed("pass --yes");
    let progress = plugin.run("retry bad --yes --wait").await?.succeeded();
    assert_lines(
        &progress,
        &[
            "Policy: careful",
            "nodeupgradejob.operations.kubeedge.io/bad-retry-",
            "Nodes: 3 succeeded",
        ],
    );
    Ok(())
}

pub(crate) async fn a_soaking_job_shows_its_wave_and_time_left(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    let spec = json!({"waves": [1, 2], "soak": "10h"});
    let policy = json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": "RolloutPolicy", "metadata": {"name": "slow"}, "spec": spec});
    cluster.apply(&policy).await?;
    plugin
        .run(&format!(
            "upgrade v1.34.3 {IMAGE} --policy slow --nodes b-1,b-2,done --name soaking --yes"
        ))
        .await?
        .succeeded();
    let status = plugin.wait_until_it_says("status soaking", "waiting for the soak").await?;
    // A soak follows each of the three waves.
    assert_lines(
        &status,
        &[
            "Nodes: 1 succeeded, 2 pending",
            "Progress: wave 1 of 3, about 1d",
            "Reason: waiting for the soak to end at ",
        ],
    );
    Ok(())
}
