//! `prepull`, and following and steering a job.

use std::os::unix::fs::symlink;

use anyhow::{Result, ensure};
use nodeward_testkit::{Behavior, ControlPlane, Fleet, NodeSpec, Tool, eventually, output};
use nodeward_tests::binary;
use nodeward_tests::plugin::{Plugin, Terminal, assert_lines};
use serde_json::json;

const JOBS: &str = "operations.kubeedge.io/v1alpha2";

pub(crate) async fn images_come_from_workloads(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    cluster.create_namespace("shop").await?;
    let pod = json!({
        "imagePullSecrets": [{"name": "login"}],
        "initContainers": [{"name": "migrate", "image": "migrate:2"}], "containers": [{"name": "web", "image": "web:2"}],
    });
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod}});
    cluster.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "web"}, "spec": spec})).await?;

    plugin
        .run("prepull --from deploy/web")
        .await?
        .failed("the namespace default has no Deployment web");
    let ended = plugin
        .run("prepull --from deployments.apps/web -n shop -l site=a --name asked --wait")
        .await?;
    assert!(ended.err.contains("--secret shop/login"), "{}", ended.err);
    assert_lines(&ended.succeeded(), &["Work: pull migrate:2, web:2", "Nodes: 3 succeeded"]);

    // An upgrade has that name too.
    plugin.run("status asked").await?.failed("say prepull/asked or upgrade/asked");
    assert_eq!(
        plugin.json("status imageprepulljob.operations.kubeedge.io/asked").await?["counts"]["total"],
        3
    );
    plugin.run("prepull nginx --name asked").await?.failed("\"asked\" already exists");
    plugin.run("watch typo").await?.failed("there is no job, release or set typo");
    Ok(())
}

pub(crate) async fn failures_are_grouped_and_retried(
    cluster: &ControlPlane,
    plugin: &Plugin,
    fleet: &Fleet,
) -> Result<()> {
    let behavior = |number: usize| match number {
        0..40 => Behavior::FailingPulls(format!(
            "read tcp 10.1.0.{number}:4{number:04}->10.9.9.9:443: tls: bad certificate"
        )),
        40 => Behavior::FailingPulls("no space left on device".into()),
        _ => Behavior::Healthy,
    };
    let name = |number| format!("many-{number:02}");
    fleet
        .add((0..42).map(|number| {
            NodeSpec::new(name(number)).label("fleet", "many").behavior(behavior(number))
        }))
        .await?;
    let request = "prepull app:1 -l fleet=many --name many --concurrency 50 --retries 0 --tolerate 97% --always --wait";
    plugin.run(request).await?.failed("many failed");

    let status = plugin.run("status many").await?.succeeded();
    assert_lines(
        &status,
        &[
            "Nodes: 1 succeeded, 41 failed",
            "failed 40 ",
            "many-00, many-01, many-02 and 37 more",
            "failed 1 ",
            "many-40",
        ],
    );
    assert_eq!(status.matches("bad certificate").count(), 1);
    assert!(plugin.run("status many -o wide").await?.succeeded().contains("many-38, many-39"));
    assert_lines(
        &plugin.run("status").await?.succeeded(),
        &["NAME KIND PHASE", "many prepull Failure 1/42 41"],
    );

    for number in 0..=40 {
        fleet.set(&name(number), Behavior::Healthy).await?;
    }
    cluster.object("v1", "Node", "many-40").delete().await?;
    let job = plugin.json("retry many --wait").await?;
    let template = &job["spec"]["imagePrePullTemplate"];
    assert_eq!(template["nodeNames"], json!((0..40).map(name).collect::<Vec<_>>()));
    assert_eq!((&template["images"], template.get("labelSelector")), (&json!(["app:1"]), None));
    assert_eq!(
        job["metadata"]["annotations"],
        json!({"nodeward.dev/pull-policy": "Always", "nodeward.dev/images-size": "50Mi+", "nodeward.dev/requested-by": "operator"})
    );
    Ok(())
}

pub(crate) async fn a_job_pauses_and_resumes_under_a_live_bar(
    cluster: &ControlPlane,
    plugin: &Plugin,
    fleet: &Fleet,
) -> Result<()> {
    fleet.set("a-1", Behavior::Silent).await?;
    plugin.run("prepull app:2 --nodes a-1,a-2,a-3 --concurrency 1 --retries 0 --tolerate 0.5 --name slow").await?.succeeded();
    let terminal = Terminal::start(plugin.command("watch slow")?)?;
    terminal.wait_for("1 running, 2 pending").await?;

    plugin.run("confirm slow a-1").await?.failed("asks for no confirmation");
    plugin.run("pause slow --dry-run").await?.succeeded();
    assert!(cluster.list("nodeward.dev/v1alpha1", "RolloutAction", "").await?.is_empty());
    plugin.run("pause slow").await?.succeeded();
    assert_lines(&plugin.wait_until_it_says("status slow", "paused by").await?, &["Phase: Paused"]);
    fleet.set("a-1", Behavior::FailingPulls("the registry is down".into())).await?;
    for text in
        ["the registry is down", "[==========>                   ] 1/3", "1 failed, 2 pending"]
    {
        terminal.wait_for(text).await?;
    }

    let lines = eventually("a wait through a pipe shows the pause", async || {
        let lines = plugin.run("watch slow --timeout 2s").await?.failed("slow has not ended in 2s");
        ensure!(lines.contains("1/3; 1 failed, 2 pending; paused by"), "{lines}");
        Ok(lines)
    })
    .await?;
    assert!(!lines.contains(['\u{1b}', '\r']), "{lines:?}");
    let impatient = Terminal::start(plugin.command("watch slow")?)?;
    impatient.wait_for("1/3").await?;
    impatient.interrupt()?;
    impatient.end().await?.failed("slow carries on");

    plugin.run("resume slow").await?.succeeded();
    assert!(terminal.end().await?.succeeded().contains("2 succeeded, 1 failed"));
    Ok(())
}

pub(crate) async fn kubectl_runs_and_completes_it(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    for name in ["kubectl-nodeward", "kubectl_complete-nodeward"] {
        symlink(binary("kubectl-nodeward")?, cluster.dir().join(name))?;
    }
    let kubectl = Tool::Kubectl.path().await?;
    let run = async |arguments: &str| {
        output(
            plugin
                .command_for(&kubectl, arguments)
                .env("PATH", cluster.dir())
                .env("HOME", cluster.dir()),
        )
        .await
    };
    assert_lines(&run("nodeward status slow").await?, &["Phase: Completed"]);
    let cases = [
        ("pa", "pause"),
        ("watch sl", "slow"),
        ("plan upgrade --allow-d", "--allow-downgrade"),
        ("fleet -o w", "wide"),
    ];
    for (typed, offered) in cases {
        assert_eq!(run(&format!("__complete nodeward {typed}")).await?, format!("{offered}\n:4\n"));
    }
    Ok(())
}

pub(crate) async fn a_job_with_no_controller_says_so(
    cluster: &ControlPlane,
    plugin: &Plugin,
) -> Result<()> {
    plugin.run("prepull app:3 --name unheard").await?.succeeded();
    let spec = json!({"holderIdentity": "nodeward", "renewTime": "2200-01-01T00:00:00.000000Z"});
    let metadata = json!({"namespace": "kube-node-lease", "name": "nodeward"});
    let of_a_node = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
    cluster.apply(&of_a_node).await?;
    assert!(
        plugin.run("status unheard").await?.succeeded().contains("no controller holds the Lease")
    );
    assert_lines(
        &plugin.run("status unheard").await?.succeeded(),
        &["Phase: Init", "Reason: no controller"],
    );
    let terminal = Terminal::start(plugin.command("watch unheard")?)?;
    terminal.wait_for("no controller has taken it up").await?;
    cluster.object(JOBS, "ImagePrePullJob", "unheard").delete().await?;
    terminal.end().await?.failed("unheard was deleted");
    Ok(())
}
