//! Clocks that are wrong, or that step. `libfaketime` sets the launcher's.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodeward_testkit::Behavior::{Healthy, Offline, Silent};
use nodeward_testkit::skip;
use nodeward_tests::Launcher;
use serde_json::json;

use crate::world::{World, has_pods};
use nodeward_tests::cases;

struct Clock {
    library: PathBuf,
    file: tempfile::NamedTempFile,
}

impl Clock {
    fn find() -> Result<Option<Self>> {
        let folder = format!("/usr/lib/{}-linux-gnu/faketime", env::consts::ARCH);
        let library = Path::new(&folder).join("libfaketimeMT.so.1");
        if !library.exists() {
            skip("Debian's libfaketime is not installed");
            return Ok(None);
        }
        Ok(Some(Self { library, file: tempfile::NamedTempFile::new()? }))
    }

    /// `offset` is such as `+31m`.
    fn set(&self, offset: &str) -> Result<()> {
        let next = self.file.path().with_extension("next");
        fs::write(&next, offset)?;
        Ok(fs::rename(next, &self.file)?)
    }

    fn launcher(&self) -> Result<Command> {
        let mut command = Launcher::command()?;
        command.arg("--leader-elect=false").env("LD_PRELOAD", &self.library);
        command.env("FAKETIME_TIMESTAMP_FILE", self.file.path()).env("FAKETIME_NO_CACHE", "1");
        command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        Ok(command)
    }
}

#[tokio::test]
async fn only_our_own_clock_times_anything() -> Result<()> {
    let Some(clock) = Clock::find()? else { return Ok(()) };
    clock.set("+31m")?;
    let mut world = World::start_with(&mut clock.launcher()?).await?;
    cases!(&world; a_node_gets_one_check_though_our_clock_is_ahead, a_dead_canary_fails_though_its_clock_is_ahead);
    a_step_times_out_no_node_and_ends_no_soak(&world, &clock).await?;
    a_node_that_drops_long_after_its_wave_halts_nothing(&mut world, &clock).await
}

async fn a_node_gets_one_check_though_our_clock_is_ahead(world: &World) -> Result<()> {
    world.add("ahead", "a1").await?;
    let job = world.upgrade("ahead", json!({"soak": "0s"}), json!({"timeoutSeconds": 30})).await?;
    job.succeeds().await?;
    assert_eq!(world.runs(&job), "a1 a1 a1", "one Pod each to check, apply and settle");
    let began: Timestamp =
        serde_json::from_value(world.record(&job).await?["spec"]["began"].take())?;
    assert!(began.duration_since(Timestamp::now()).as_mins() > 20, "the clock is not ahead");
    Ok(())
}

async fn a_dead_canary_fails_though_its_clock_is_ahead(world: &World) -> Result<()> {
    world.add("stamp", "a1 b1").await?;
    let policy = json!({"waves": [1], "soak": "1h", "notReadyGrace": "1h"});
    let job = world.upgrade("stamp", policy, json!({})).await?;
    job.tells("waiting for the soak").await?;
    let stamp = Timestamp::now() + SignedDuration::from_hours(9);
    let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": stamp});
    world.node("stamp-a1").patch_status(&json!({"status": {"conditions": [condition]}})).await?;
    job.tells("waiting for stamp-a1 to be Ready again").await?;
    world.policy("stamp", json!({"soak": "1s", "notReadyGrace": "3s"})).await?;
    job.fails().await?;
    assert_eq!(world.swaps(&job), "a1");
    Ok(())
}

async fn a_step_times_out_no_node_and_ends_no_soak(world: &World, clock: &Clock) -> Result<()> {
    world.add("step", "a1").await?;
    world.add("soak", "a1 b1").await?;
    world.set("step", "a1", Silent).await?;
    let pull = world.prepull("step", json!({}), json!({})).await?;
    let soak = world.upgrade("soak", json!({"waves": [1], "soak": "5m"}), json!({})).await?;
    tokio::try_join!(has_pods(&pull, 1), soak.tells("waiting for the soak"))?;

    clock.set("+41m")?;
    // A new node wakes every job, and a third job then takes as long as a timeout would.
    world.add("after", "a1").await?;
    world.upgrade("after", json!({"soak": "3s"}), json!({})).await?.succeeds().await?;
    world.set("step", "a1", Healthy).await?;
    pull.succeeds().await?;
    assert_eq!(world.swaps(&soak), "a1");
    Ok(())
}

async fn a_node_that_drops_long_after_its_wave_halts_nothing(
    world: &mut World,
    clock: &Clock,
) -> Result<()> {
    world.add("late", "a1 b1 c1").await?;
    world.set("late", "b1", Silent).await?;
    let policy = json!({"waves": [1, 2], "soak": "2s", "notReadyGrace": "1s"});
    let job = world.upgrade("late", policy, json!({})).await?;
    job.tells("wave 2 of 3").await?;
    clock.set("+9h")?;
    world.restart_with(&mut clock.launcher()?).await?;
    // The new leader has looked at every node once it runs another job.
    world.prepull("after", json!({}), json!({})).await?.succeeds().await?;
    world.set("late", "a1", Offline).await?;
    world.set("late", "b1", Healthy).await?;
    assert_eq!(job.succeeds().await?["reason"], "3 of 3 nodes succeeded");
    Ok(())
}
