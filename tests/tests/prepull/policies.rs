//! `RolloutPolicy`, pausing and the limit across jobs, as the running controller applies them.

use std::time::Duration;

use anyhow::Result;
use jiff::{Timestamp, ToSpan};
use nodeward_testkit::Behavior::{self, Healthy, Offline};
use nodeward_testkit::fleet::peak_concurrency;
use serde_json::{Value, json};

use crate::world::{World, edge_node};

const SLOW: Behavior = Behavior::Slow(Duration::from_millis(300));

pub(crate) fn by_policy(name: &str) -> Value {
    json!({"nodeward.dev/policy": name})
}

#[tokio::test]
async fn a_job_goes_by_its_policy() -> Result<()> {
    let world = World::start(&["--max-task-pods=4"]).await?;
    tokio::try_join!(
        Box::pin(a_missing_or_invalid_policy_holds_the_job(&world)),
        Box::pin(waves_soak_and_sites_have_budgets(&world)),
        Box::pin(a_latecomer_is_waited_for(&world)),
        Box::pin(a_job_pauses_and_resumes(&world)),
    )?;
    for spec in [
        json!({"waves": ["150%"]}),
        json!({"soak": "soon"}),
        json!({"windows": [{"start": "25:00", "end": "1:00"}]}),
        json!({"topology": [{"label": "a"}]}),
        json!({"gates": {"prometheus": [{"url": "http://localhost", "query": "up"}]}}),
    ] {
        assert!(world.policy("refused", spec).await.is_err());
    }

    world.add("shared", &vec![SLOW; 12]).await?;
    let half = |from: usize| json!({"nodeNames": (from..from + 6).map(|number| format!("shared-{number}")).collect::<Value>(), "concurrency": 6});
    let (one, other) = (world.job("one", half(0)).await?, world.job("other", half(6)).await?);
    tokio::try_join!(one.completes(), other.completes())?;
    assert!(peak_concurrency(&[one.runs(), other.runs()].concat()) <= 4);
    Ok(())
}

async fn a_missing_or_invalid_policy_holds_the_job(world: &World) -> Result<()> {
    world.add("held", &[Healthy]).await?;
    let job = world.annotated_job("held", &by_policy("late"), json!({})).await?;
    assert_eq!(job.says("\"late\", which does not exist").await?.0["phase"], "Init");
    let window = |from: i64, zone: &str| {
        let [start, end] = [from, from + 4]
            .map(|hours| (Timestamp::now() + hours.hours()).strftime("%H:%M").to_string());
        json!({"windows": [{"start": start, "end": end, "timeZone": zone}]})
    };
    world.policy("late", window(2, "Mars/Olympus")).await?;
    job.says("which is invalid: windows: \"Mars/Olympus\"").await?;
    world.policy("late", window(2, "UTC")).await?;
    job.says("waiting for the window that opens at").await?;
    assert!(job.owned("Pod").await?.is_empty());
    world.policy("late", window(-2, "UTC")).await?;
    job.completes().await.map(drop)
}

async fn waves_soak_and_sites_have_budgets(world: &World) -> Result<()> {
    let node = |number: usize| {
        edge_node("waves", number).label("site", (number / 3).to_string()).behavior(SLOW)
    };
    world.fleet.add((0..6).map(node)).await?;

    let policy = world.policy("waves", json!({"waves": [1], "soak": "1h", "topology": [{"label": "site", "maxUnavailable": 1}]})).await?;
    let job = world.annotated_job("waves", &by_policy("waves"), json!({"concurrency": 6})).await?;
    job.says("1 of 6 nodes succeeded, 5 not started; wave 1 of 2; waiting for the soak").await?;
    policy.patch(&json!({"spec": {"soak": "1s"}})).await?;
    job.completes().await?;
    let (first_site, second_site): (Vec<_>, Vec<_>) =
        job.runs().into_iter().partition(|run| run.node.as_str() < "waves-3");
    assert_eq!((peak_concurrency(&first_site), peak_concurrency(&second_site)), (1, 1));
    Ok(())
}

async fn a_latecomer_is_waited_for(world: &World) -> Result<()> {
    world.add("late", &[Offline]).await?;
    world.policy("patient", json!({"waitForOffline": "72h"})).await?;
    let job = world.annotated_job("late", &by_policy("patient"), json!({})).await?;
    let status = job.says("waiting for 1 offline node until").await?;
    let until: Timestamp =
        crate::world::text(&status.0["reason"]).rsplit(' ').next().unwrap_or_default().parse()?;
    assert_eq!(until.duration_since(Timestamp::now()).as_hours(), 71);
    world.fleet.set("late-0", Healthy).await?;
    job.completes().await.map(drop)
}

async fn a_job_pauses_and_resumes(world: &World) -> Result<()> {
    world.add("paused", &[Healthy]).await?;
    let paused = |value: Value| json!({"nodeward.dev/paused": value});
    let job = world.annotated_job("paused", &paused(json!("maybe")), json!({})).await?;
    job.says("must be \"true\" or \"false\"").await?;
    job.patch(&json!({"metadata": {"annotations": paused(json!("True"))}})).await?;
    job.says("1 not started; paused by the annotation").await?;
    assert!(job.owned("Pod").await?.is_empty());
    job.patch(&json!({"metadata": {"annotations": paused(Value::Null)}})).await?;
    job.completes().await.map(drop)
}
