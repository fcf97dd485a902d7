//! Gates, through a soak and without one.

use std::fs;
use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use nodeward_testkit::{Object, documents, eventually};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::servers::{Prometheus, Server};
use crate::world::{Job, World, crash, reaches};
use nodeward_tests::cases;

const TOKEN: &str = "the-webhooks-token";

#[tokio::test]
async fn workloads_must_be_ready_again() -> Result<()> {
    let world = World::start(&[]).await?;
    cases!(&world;
        one_that_fails_in_the_soak_stops_the_canary,
        one_that_restarts_in_the_default_canarys_minute_stops_the_job,
        one_that_was_not_ready_before_does_not_count,
        a_policy_can_turn_the_gate_off,
    );
    with_no_soak_a_node_is_done_only_with_its_workloads(&world).await
}

async fn set_ready(pod: &Object, is_ready: bool) -> Result<()> {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "reason": "ContainersNotReady"});
    pod.patch_status(&json!({"status": {"conditions": [ready]}})).await.map(drop)
}

async fn one_that_fails_in_the_soak_stops_the_canary(world: &World) -> Result<()> {
    world.add("soak", "a1 b1").await?;
    let pod = world.workload("soak-a1").await?;
    let policy = json!({"waves": [1], "waveTolerance": 1, "soak": "40s", "notReadyGrace": "2s"});
    let job = world.upgrade("soak", policy, json!({"failureTolerate": "1"})).await?;
    job.tells("waiting for the soak").await?;
    set_ready(&pod, false).await?;
    let reason = job.fails().await?;
    let words = "the workloads gate failed on soak-a1: the DaemonSet default/till is not Ready (till-soak-a1: ContainersNotReady)";
    assert!(reason.contains(words) && world.swaps(&job) == "a1", "{reason}");
    Ok(())
}

async fn one_that_restarts_in_the_default_canarys_minute_stops_the_job(
    world: &World,
) -> Result<()> {
    world.add("crash", "a1 b1").await?;
    let pod = world.workload("crash-a1").await?;
    let job = world.named_upgrade("crash", "crash", &[], json!({"failureTolerate": "0.9"})).await?;
    job.tells("waiting for the canary crash-a1 until").await?;
    crash(&pod).await?;
    let reason = job.fails().await?;
    assert!(
        reason.contains("default/till has restarted 2 times") && world.swaps(&job) == "a1",
        "{reason}"
    );
    Ok(())
}

async fn one_that_was_not_ready_before_does_not_count(world: &World) -> Result<()> {
    world.add("sick", "a1").await?;
    set_ready(&world.workload("sick-a1").await?, false).await?;
    let job =
        world.upgrade("sick", json!({"soak": "2s", "notReadyGrace": "1s"}), json!({})).await?;
    job.succeeds().await.map(drop)
}

async fn a_policy_can_turn_the_gate_off(world: &World) -> Result<()> {
    world.add("off", "a1").await?;
    let pod = world.workload("off-a1").await?;
    let policy = json!({"soak": "1h", "notReadyGrace": "1s", "gates": {"workloads": false}});
    let job = world.upgrade("off", policy, json!({})).await?;
    job.tells("waiting for the soak").await?;
    set_ready(&pod, false).await?;
    world.policy("off", json!({"soak": "2s"})).await?;
    job.succeeds().await.map(drop)
}

async fn with_no_soak_a_node_is_done_only_with_its_workloads(world: &World) -> Result<()> {
    world.add("slow", "a1 b1").await?;
    let pod = world.workload("slow-a1").await?;
    world.runner.set_frozen(true);
    let job = world.upgrade("slow", json!({"soak": "0s"}), json!({})).await?;
    job.pod("settle", "Running").await?;
    set_ready(&pod, false).await?;
    world.runner.set_frozen(false);
    job.says("slow-a1", "waiting for its workloads to be Ready again: the DaemonSet default/till")
        .await?;
    assert_eq!(world.swaps(&job), "a1");
    set_ready(&pod, true).await?;
    job.succeeds().await.map(drop)
}

struct Gated {
    world: World,
    server: Server,
    prometheus: Prometheus,
}

impl Deref for Gated {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Gated {
    /// A pre-pull of two waves with one gate of this `kind`.
    async fn job(&self, group: &str, kind: &str, gate: Value, soak: &str) -> Result<Job> {
        self.add(group, "a1 b1").await?;
        self.prepull(group, json!({"waves": [1], "soak": soak, "gates": {kind: [gate]}}), json!({}))
            .await
    }

    async fn query(&self, group: &str, query: &str, soak: &str) -> Result<Job> {
        let gate = json!({"name": group, "url": self.prometheus.url, "query": query, "max": 0.05});
        self.job(group, "prometheus", gate, soak).await
    }

    async fn webhook(&self, group: &str) -> Result<Job> {
        self.job(group, "webhook", json!({"url": self.server.url(&format!("/{group}"))}), "1s")
            .await
    }
}

#[tokio::test]
async fn servers_are_asked_through_the_soak() -> Result<()> {
    let server = Server::start().await?;
    server.answer("/metrics", 200, "errors{shop=\"a\"} 0\nerrors{shop=\"b\"} 0.01\n");
    let Some(prometheus) = Prometheus::start(&server).await? else { return Ok(()) };
    let mut world = World::start(&[]).await?;
    let (token, ca) = (world.dir().join("token"), world.dir().join("gate-ca.crt"));
    fs::write(&token, format!("{TOKEN}\n"))?;
    let kubeconfig = documents(&fs::read_to_string(world.kubeconfig())?)?;
    let authority = kubeconfig[0]["clusters"][0]["cluster"]["certificate-authority-data"].as_str();
    fs::write(&ca, BASE64_STANDARD.decode(authority.context("the kubeconfig has no CA")?)?)?;
    let webhooks = ["/yes", "/no", "/moved", "/large", "/mute"]
        .map(|path| json!({"url": server.url(path), "tokenFile": token}));
    let others = [
        json!({"url": prometheus.url}),
        json!({"url": format!("{}/trusted", world.url()), "caFile": ca}),
        json!({"url": format!("{}/untrusted", world.url())}),
    ];
    let endpoints: Value = webhooks.into_iter().chain(others).collect();
    world.restart_with(Launcher::command()?.arg(format!("--gate-endpoints={endpoints}"))).await?;

    let mut gated = Gated { world, server, prometheus };
    cases!(&gated;
        a_value_beyond_its_threshold_stops_the_job,
        no_data_never_passes,
        a_bad_query_is_named,
        a_webhook_that_errs_is_waited_out,
        a_webhook_that_says_no_stops_the_job,
        a_reply_has_limits,
        a_certificate_must_be_the_listed_authoritys,
        a_url_that_is_not_listed_is_never_called,
    );
    gated.prometheus.process.kill();
    let job = gated.query("down", "vector(0)", "1s").await?;
    job.tells("waiting for the Prometheus gate \"down\", which cannot be asked").await?;
    assert!(!gated.launcher.log().contains(TOKEN) && gated.runs(&job) == "a1");
    Ok(())
}

async fn a_value_beyond_its_threshold_stops_the_job(gated: &Gated) -> Result<()> {
    gated.query("fine", "errors", "2s").await?.succeeds().await?;
    let job = gated.query("rising", "sum by (shop) (errors)", "50s").await?;
    job.tells("waiting for the soak").await?;
    gated.server.answer("/metrics", 200, "errors{shop=\"a\"} 0\nerrors{shop=\"b\"} 0.2\n");
    let reason = job.fails().await?;
    let words =
        r#"the Prometheus gate "rising" failed: it gives 0.2 for {shop="b"}, above the max 0.05"#;
    assert!(reason.contains(words) && gated.runs(&job) == "a1", "{reason}");
    Ok(())
}

async fn no_data_never_passes(gated: &Gated) -> Result<()> {
    for (group, query) in [("empty", "erorrs"), ("nan", "vector(0) / 0")] {
        let job = gated.query(group, query, "0s").await?;
        job.tells("which has no data").await?;
        assert_eq!(gated.runs(&job), "a1");
    }
    Ok(())
}

async fn a_bad_query_is_named(gated: &Gated) -> Result<()> {
    let reason =
        gated.query("syntax", "sum(errors & 1", "1s").await?.tells("400 Bad Request").await?;
    assert!(reason.contains("parse error"), "{reason}");
    gated.query("range", "up[1m]", "1s").await?.tells("neither an instant vector").await.map(drop)
}

async fn a_webhook_that_errs_is_waited_out(gated: &Gated) -> Result<()> {
    gated.server.answer("/yes", 503, "");
    let job = gated.webhook("yes").await?;
    job.tells("waiting for the webhook \"127.0.0.1\", which answers 503").await?;
    assert_eq!(gated.runs(&job), "a1");
    gated.server.answer("/yes", 204, "");
    job.succeeds().await?;
    let (token, body) = gated.server.calls("/yes").remove(0);
    let body: Value = serde_json::from_str(&body)?;
    assert_eq!(token, format!("Bearer {TOKEN}"));
    assert_eq!(json!([body["name"], body["wave"], body["nodes"]]), json!(["yes", 1, ["yes-a1"]]));
    Ok(())
}

async fn a_webhook_that_says_no_stops_the_job(gated: &Gated) -> Result<()> {
    gated.server.answer("/no", 409, &format!("the tills are slow, says {TOKEN}"));
    let job = gated.webhook("no").await?;
    let reason = job.fails().await?;
    assert!(
        reason.contains("409 Conflict: \"the tills are slow") && !reason.contains(TOKEN),
        "{reason}"
    );
    reaches(&job, "no-b1", "Pending").await
}

async fn a_reply_has_limits(gated: &Gated) -> Result<()> {
    gated.server.answer("/moved", 307, "");
    gated.server.answer("/elsewhere", 200, "");
    gated.server.answer("/large", 200, &"x".repeat(2 << 20));
    let held = async |group, words| gated.webhook(group).await?.tells(words).await;
    tokio::try_join!(
        held("moved", "redirects are not followed"),
        held("large", "more than 1 MiB"),
        held("mute", "no answer within 10s"),
    )?;
    assert_eq!(gated.server.calls("/elsewhere"), []);
    Ok(())
}

/// The API server is the nearest server that speaks TLS.
async fn a_certificate_must_be_the_listed_authoritys(gated: &Gated) -> Result<()> {
    for (group, words) in [("trusted", "which answers 40"), ("untrusted", "which cannot be asked")]
    {
        let gate = json!({"url": format!("{}/{group}", gated.url())});
        gated.job(group, "webhook", gate, "1s").await?.tells(words).await?;
    }
    Ok(())
}

async fn a_url_that_is_not_listed_is_never_called(gated: &Gated) -> Result<()> {
    let job = gated.webhook("other").await?;
    job.tells("the chart's gateEndpoints) does not list").await?;
    eventually("the record says so too", async || {
        let conditions = gated.record(&job).await?["status"]["conditions"].take();
        ensure!(conditions[2]["status"] == "True", "{conditions}");
        Ok(())
    })
    .await?;
    assert!(gated.server.calls("/other").is_empty() && gated.runs(&job).is_empty());
    Ok(())
}
