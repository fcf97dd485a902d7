//! What the controller writes to a job, and what readers make of it.

use anyhow::{Result, ensure};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use nodeward_testkit::eventually;
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

use crate::world::{ACCEPTED, JOBS, NEW, OURS, PAYLOAD, World, text};

#[tokio::test]
async fn an_annotation_that_git_no_longer_has_goes_after_our_status_writes() -> Result<()> {
    let world = World::start().await?;
    world.add(&["a"]).await?;
    let kind = GroupVersionKind::gvk("operations.kubeedge.io", "v1alpha2", "NodeUpgradeJob");
    let jobs = Api::<DynamicObject>::all_with(world.client(), &ApiResource::from_gvk(&kind));
    let apply = async |mut annotations: Value| {
        annotations["nodeward.dev/policy"] = json!("no-canary");
        let metadata = json!({"name": "spring", "annotations": annotations});
        let spec = json!({"version": NEW, "image": PAYLOAD, "nodeNames": ["a"], "requireConfirmation": true});
        let job = json!({"apiVersion": JOBS, "kind": "NodeUpgradeJob", "metadata": metadata, "spec": spec});
        jobs.patch("spring", &PatchParams::apply("flux"), &Patch::Apply(job)).await
    };
    apply(json!({"nodeward.dev/paused": "true", "nodeward.dev/confirmed": "*"})).await?;
    let job = UpgradeJob::track(&world, world.object(JOBS, "NodeUpgradeJob", "spring")).await?;
    job.tells("paused").await?;
    apply(json!({})).await?;
    job.says("a", "waiting for confirmation").await?;
    assert_eq!(
        world.record_of(job.uid()).await?.get().await?["spec"]["requester"]["manager"],
        "flux"
    );

    // Flux reverts what a manager named kubectl-something has set.
    world.plugin.run("confirm spring a").await?.succeeded();
    let managers = job.get().await?["metadata"]["managedFields"].to_string();
    assert!(managers.contains("nodeward-plugin") && !managers.contains("kubectl"), "{managers}");
    Ok(())
}

#[tokio::test]
async fn the_plugin_goes_by_the_accepted_spec_and_not_by_an_ignored_edit() -> Result<()> {
    let world = World::start().await?;
    let job = world.half_done("spring", &["a", "b"]).await?;
    job.patch(&json!({"spec": {"version": "v1.34.9", "requireConfirmation": false}})).await?;
    job.tells("edits ignored: requireConfirmation, version").await?;
    let work = format!("upgrade to {NEW}");
    assert!(world.plugin.run("status spring").await?.succeeded().contains(&work));
    world.plugin.run("confirm spring b").await?.succeeded();
    assert!(world.plugin.run("watch spring").await?.succeeded().contains(&work));

    let failed = world.upgrade("summer", &["a"], &[], json!({"version": "v1.33.1"})).await?;
    failed.fails().await?;
    failed.patch(&json!({"spec": {"version": "v1.34.9"}})).await?;
    failed.tells("edits ignored: version").await?;
    world.plugin.run("retry summer --yes").await?.failed("the job would fail at once");
    failed.patch(&json!({"spec": {"version": "v1.33.1"}})).await?;
    failed
        .wait_until("the note is gone", |it| !text(&it["status"]["reason"]).contains("edits"))
        .await?;
    Ok(())
}

#[tokio::test]
async fn a_token_is_copied_nowhere_and_old_copies_are_scrubbed() -> Result<()> {
    const TOKEN: &str = "hunter2";
    let mut world = World::start().await?;
    world.launcher.kill();
    world.add(&["a"]).await?;
    let digests =
        json!({"value": format!("sha256:{}", "a".repeat(64)), "registryAPI": {"token": TOKEN}});
    let mut jobs = Vec::new();
    for (name, phase) in [("finished", "Completed"), ("half-done", "InProgress"), ("restored", "")]
    {
        let job = world.upgrade(name, &["a"], &[], json!({"imageDigestGatter": digests})).await?;
        let mut fields = job.get().await?["spec"].take();
        fields.as_object_mut().unwrap().remove("nodeNames");
        let uid = if phase.is_empty() { "another" } else { job.uid() };
        job.annotate(
            "accepted",
            &json!({"version": 1, "uid": uid, "digests": {}, "fields": fields}).to_string(),
        )
        .await?;
        if !phase.is_empty() {
            let status = json!({"phase": phase, "nodeStatus": [{"nodeName": "a"}]});
            let body = json!({"status": status}).to_string().into_bytes();
            let path = format!("/apis/{JOBS}/nodeupgradejobs/{name}/status?fieldManager=nodeward");
            let request =
                http::Request::patch(path).header("content-type", "application/merge-patch+json");
            world.client().request_text(request.body(body)?).await?;
        }
        jobs.push(job);
    }
    world.restart(&[]).await?;
    for job in &jobs {
        job.wait_until("its mark is clean", |it| !it["metadata"].to_string().contains(TOKEN))
            .await?;
    }
    jobs[1].succeeds().await?;
    jobs[2].tells("restored or copied").await?;
    let records = json!(world.list(OURS, "NodeRollout", "").await?).to_string();
    assert!(records.contains("imageDigestGatter") && !records.contains(TOKEN));
    Ok(())
}

#[tokio::test]
async fn a_mark_that_admission_drops_is_reported_and_sent_ever_less_often() -> Result<()> {
    let mut world = World::with_mutation().await?;
    world.drop_annotation("operations.kubeedge.io", "nodeupgradejobs", ACCEPTED).await?;
    let probe = world.upgrade("probe", &["none"], &[], json!({})).await?;
    probe.fails().await?;
    eventually("admission has caught up", async || {
        let answer =
            probe.patch(&json!({"metadata": {"annotations": {ACCEPTED: "probe"}}})).await?;
        ensure!(answer["metadata"]["annotations"][ACCEPTED].is_null());
        Ok(())
    })
    .await?;
    let began = std::time::Instant::now();
    let job = world.half_done("spring", &["a", "b"]).await?;
    job.wait_for_event("AnnotationRefused").await?;
    // Each pause is at least half of one that doubles from 250 ms.
    let most = 2 + (began.elapsed().as_millis() / 125 + 1).ilog2() as usize;
    assert!(world.requests("PATCH", "/nodeupgradejobs/spring") <= most);

    world.restart(&[]).await?;
    job.annotate("confirmed", "*").await?;
    job.succeeds().await?;
    assert_eq!(world.runner.installs().len(), 2);
    Ok(())
}
