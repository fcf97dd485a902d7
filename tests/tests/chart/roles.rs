//! The roles for people, with the real plugin, under the chart's admission policy.

use anyhow::{Context, Result, ensure};
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec, User, eventually, fleet::Runner};
use nodeward_tests::plugin::{Plugin, Terminal};
use nodeward_tests::{DesiredState, UpgradeJob, cases, chart};
use serde_json::{Value, json};

use crate::permissions::{check_rights, install_and_launch};
use crate::render;

const OURS: &str = "nodeward.dev/v1alpha1";

struct Team {
    cluster: ControlPlane,
    viewer: Person,
    on_call: Person,
    releaser: Person,
}

struct Person {
    user: User,
    plugin: Plugin,
}

impl Person {
    /// A user who has only the role `nodeward-<name>`.
    async fn with_role(cluster: &ControlPlane, name: &str) -> Result<Self> {
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": format!("nodeward-{name}")},
            "subjects": [{"kind": "User", "name": name}],
        });
        cluster.apply(&binding).await?;
        check_rights(
            cluster,
            name,
            &["may list nodes", "cannot get secrets in nodeward", "cannot list secrets"],
        )
        .await?;
        let user = cluster.user(name).await?;
        Ok(Self { plugin: Plugin::on(user.kubeconfig()), user })
    }

    async fn says(&self, arguments: &str, text: &str) -> Result<()> {
        self.plugin.wait_until_it_says(arguments, text).await.map(drop)
    }

    async fn does(&self, arguments: &str) -> Result<()> {
        self.plugin.run(arguments).await?.succeeded();
        Ok(())
    }

    async fn is_refused(&self, arguments: &str, cause: &str) -> Result<()> {
        self.plugin.run(arguments).await?.failed(cause);
        Ok(())
    }

    async fn cannot_patch(&self, api_version: &str, kind: &str, name: &str) {
        let patch = json!({"metadata": {"labels": {"edited": "true"}}});
        let error = self.user.object(api_version, kind, name).patch(&patch).await.expect_err(kind);
        assert!(format!("{error:#}").contains("cannot patch resource"), "{error:#}");
    }
}

#[tokio::test]
async fn each_role_can_do_its_part_and_no_more() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let cluster = ControlPlane::start().await?;
    let fleet = Fleet::start(&cluster);
    Runner::install(&fleet);
    let nodes = [("a", "job"), ("b", "job"), ("c", "release")];
    fleet.add(nodes.map(|(name, group)| NodeSpec::new(name).label("group", group))).await?;
    let _launcher = install_and_launch(&cluster).await?;
    let team = Team {
        viewer: Person::with_role(&cluster, "viewer").await?,
        on_call: Person::with_role(&cluster, "on-call").await?,
        releaser: Person::with_role(&cluster, "releaser").await?,
        cluster,
    };
    let policy = json!({
        "apiVersion": OURS, "kind": "RolloutPolicy", "metadata": {"name": "ask"},
        "spec": {"waves": [1], "soak": "0s", "approval": "Manual"},
    });
    team.releaser.user.apply(&policy).await?;
    cases!(&team;
        a_job_is_read_stopped_and_retried,
        only_the_releaser_edits_and_retries_a_release,
        the_on_call_acts_only_in_their_own_name,
        nobody_writes_records_or_reads_what_may_hold_secrets,
    );
    fuses_and_domains_have_roles_of_their_own(&team).await
}

async fn a_job_is_read_stopped_and_retried(team: &Team) -> Result<()> {
    let Team { viewer, on_call, releaser, .. } = team;
    let spec =
        json!({"nodeNames": ["a", "b"], "version": "v1.33.5", "image": "registry.example/kubelet"});
    let job = UpgradeJob::create(&releaser.user, "night", &[("policy", "ask")], spec).await?;
    job.tells("wave 2 waits for approval").await?;

    let watch = Terminal::start(viewer.plugin.command("watch night")?)?;
    watch.wait_for("waits for approval").await?;
    viewer.says("status", "night").await?;
    viewer.says("history --node a", "night").await?;
    viewer.says("fleet", "v1.33.5").await?;
    viewer.says("why b", "night").await?;
    viewer
        .says(
            "plan upgrade v1.33.5 --image registry.example/kubelet -l group=job --policy ask",
            "1 node",
        )
        .await?;
    for action in ["pause", "resume", "approve", "abort"] {
        viewer.is_refused(&format!("{action} night"), "ask for create on rolloutactions").await?;
    }

    on_call.does("pause night").await?;
    job.tells("paused by on-call").await?;
    watch.wait_for("paused by on-call").await?;
    on_call.does("resume night").await?;
    let is_resumed = |job: &Value| !job["status"]["reason"].to_string().contains("paused");
    job.wait_until("it is resumed", is_resumed).await?;
    on_call.does("abort night").await?;
    ensure!(job.fails().await?.contains("aborted by on-call"));
    watch.end().await?.failed("aborted by on-call");

    let record = team
        .cluster
        .list(OURS, "NodeRollout", &format!("nodeward.dev/job-uid={}", job.uid()))
        .await?;
    let record = record[0]["metadata"]["name"].as_str().context("the job has no record")?;
    for person in [viewer, on_call] {
        person.cannot_patch("operations.kubeedge.io/v1alpha2", "NodeUpgradeJob", "night").await;
        person.cannot_patch(OURS, "RolloutPolicy", "ask").await;
        person.is_refused("retry night --yes", "cannot create resource").await?;
    }
    for person in [viewer, on_call, releaser] {
        person.cannot_patch(OURS, "NodeRollout", record).await;
    }
    releaser.does("retry night --yes").await?;
    let is_upgraded = |node: &Value| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.33.5";
    team.cluster.object("v1", "Node", "b").wait_until("it is upgraded", is_upgraded).await.map(drop)
}

async fn only_the_releaser_edits_and_retries_a_release(team: &Team) -> Result<()> {
    let spec = json!({
        "labelSelector": {"matchLabels": {"group": "release"}}, "policy": "missing",
        "version": "v1.33.5", "image": "registry.example/kubelet",
    });
    let release = DesiredState::create(&team.releaser.user, "HostRelease", "agent", spec).await?;
    release.is("Stalled", "missing").await?;
    release.edit(json!({"policy": "ask"})).await?;
    let revision = release.is("Ready", "1 of 1").await?["revision"]["number"]
        .as_u64()
        .context("it has no revision")?;
    for person in [&team.viewer, &team.on_call] {
        person.says("status agent", "1 of 1").await?;
        person.cannot_patch(OURS, "HostRelease", "agent").await;
        person.is_refused("retry agent --yes", "cannot patch resource").await?;
    }
    team.releaser.does("retry agent --yes").await?;
    let is_retried = |release: &Value| release["status"]["revision"]["number"] == revision + 1;
    release.wait_until("a revision has begun", is_retried).await.map(drop)
}

async fn the_on_call_acts_only_in_their_own_name(team: &Team) -> Result<()> {
    // The API server takes a moment to put a new admission policy in force.
    eventually("another's name is refused", async || {
        let action = json!({
            "apiVersion": OURS, "kind": "RolloutAction", "metadata": {"name": format!("a-{}", rand::random::<u32>())},
            "spec": {"action": "Pause", "by": "releaser", "target": {"kind": "ImageSet", "name": "none", "uid": "0"}},
        });
        let answer = team.on_call.user.apply(&action).await.map(drop).map_err(|it| format!("{it:#}"));
        ensure!(answer.as_ref().is_err_and(|it| it.contains("your own user name, on-call")), "{answer:?}");
        Ok(())
    })
    .await
}

async fn nobody_writes_records_or_reads_what_may_hold_secrets(team: &Team) -> Result<()> {
    let claims = [
        "may watch configupdatejobs.operations.kubeedge.io",
        "may watch imageprepulljobs.operations.kubeedge.io",
        "may watch imagesets.nodeward.dev",
        "may watch rolloutactions.nodeward.dev",
        "may watch rolloutpolicies.nodeward.dev",
        "may watch upgradeprofiles.nodeward.dev",
        "may watch nodes",
        "cannot create noderollouts.nodeward.dev",
        "cannot update noderollouts.nodeward.dev/status",
        "cannot update noderolloutslices.nodeward.dev",
        "cannot delete noderollouts.nodeward.dev",
        "cannot patch hostreleases.nodeward.dev/status",
        "cannot patch nodeupgradejobs.operations.kubeedge.io/status",
        "cannot create upgradeprofiles.nodeward.dev",
        "cannot delete rolloutactions.nodeward.dev",
        "cannot patch nodes",
        "cannot list leases.coordination.k8s.io",
        "cannot list pods in default",
        "cannot list domains.kuscia.secretflow",
    ];
    for user in ["viewer", "on-call", "releaser"] {
        check_rights(&team.cluster, user, &claims).await?;
    }
    // The plugin knows the controller's fence only from the Lease.
    let other_fence = "plan prepull app:1 -l group=job --eligible-nodes=other";
    team.viewer.is_refused(other_fence, "the controller runs with --eligible-nodes").await
}

async fn fuses_and_domains_have_roles_of_their_own(team: &Team) -> Result<()> {
    let cluster = &team.cluster;
    cluster.apply(&json!({"apiVersion": "data.fluid.io/v1alpha1", "kind": "AlluxioRuntime", "metadata": {"name": "data"}, "spec": {}})).await?;
    cluster.apply(&json!({"apiVersion": "kuscia.secretflow/v1alpha1", "kind": "Domain", "metadata": {"name": "shop"}, "spec": {}})).await?;
    let roles = json!({"roles": {"fuseViewer": true, "domainViewer": true}});
    chart::upgrade_reusing_values(cluster.kubeconfig(), &roles).await?;
    for (role, command, text) in
        [("fuse-viewer", "fuses -A", "default/data"), ("domain-viewer", "domains", "shop")]
    {
        let ended = Person::with_role(cluster, role).await?.plugin.run(command).await?;
        assert_eq!(ended.err, "");
        assert!(ended.succeeded().contains(text));
        team.viewer.is_refused(command, "forbidden").await?;
    }

    let in_one_namespace = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "fuses"},
        "roleRef": {"kind": "ClusterRole", "name": "nodeward-fuse-viewer"},
        "subjects": [{"kind": "User", "name": "viewer"}],
    });
    cluster.apply(&in_one_namespace).await?;
    check_rights(cluster, "viewer", &["may list pods in default", "cannot list pods in shop"])
        .await?;
    let ended = team.viewer.plugin.run("fuses -n default").await?;
    assert!(ended.err.contains("Some consumers may be missing"), "{ended:?}");
    assert!(ended.succeeded().contains("default/data"));
    Ok(())
}

#[tokio::test]
async fn roles_follow_the_values_and_are_bound_to_nobody() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let off = json!({"enabled": false});
    let cases = [
        (json!({}), "on-call releaser viewer"),
        // As after `helm upgrade --reuse-values` from release 0.1.
        (json!({"roles": null}), "on-call releaser viewer"),
        (json!({"roles": {"create": false, "fuseViewer": true}}), "fuse-viewer"),
        (json!({"controllers": {"prepull": off, "upgrade": off}}), ""),
    ];
    for (values, expected) in cases {
        let objects = render(&values).await?;
        let roles = objects.iter().filter(|it| it["kind"] == "ClusterRole");
        let names: Vec<_> = roles
            .filter_map(|it| it["metadata"]["name"].as_str()?.strip_prefix("nodeward-"))
            .collect();
        assert_eq!(names.join(" "), expected, "{values}");
        assert!(
            objects.iter().filter_map(|it| it.get("roleRef")).all(|it| it["name"] == "nodeward")
        );
    }

    let objects = render(&json!({"controllers": {"upgrade": off}})).await?;
    let releaser = objects.iter().find(|it| it["metadata"]["name"] == "nodeward-releaser").unwrap();
    let rules = releaser["rules"].as_array().unwrap().iter();
    let writes = rules.filter(|rule| rule["verbs"].to_string().contains("patch"));
    let written: Value = writes.map(|rule| rule["resources"].clone()).collect();
    assert_eq!(written, json!([["imageprepulljobs"], ["rolloutpolicies", "imagesets"]]));
    Ok(())
}
