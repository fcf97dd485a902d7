//! What must hold after any fault.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use nodeward_testkit::fleet::{Run, peak_concurrency};
use nodeward_testkit::{Behavior, eventually};
use serde_json::{Value, json};

use crate::job::{Job, entries, text};
use crate::round::{CHECK_FAILURE, CONCURRENCY, GOOD_VERSION, Member, OLD_VERSION, Round};
use crate::world::{MOST_IN_A_SITE, World};

impl Round {
    /// Waits for the jobs to end, and checks their results, their limits and what they left.
    pub(crate) async fn verify(&self, world: &World) -> Result<()> {
        let story = || format!("in the round {}", self.prepull.name());
        self.verify_pulls(world).await.with_context(story)?;
        self.verify_upgrades(world).await.with_context(story)?;
        self.verify_limits(world).with_context(story)?;
        nothing_is_left(world).await.with_context(story)
    }

    async fn verify_pulls(&self, world: &World) -> Result<()> {
        let results = one_result_each(&self.prepull, self.nodes.iter()).await?;
        let runs = world.fleet.runs_of(&self.prepull.uid);
        for (node, result) in results {
            let (phase, reason) = match node.behavior {
                Behavior::FailingCheck(_) => ("Failure", CHECK_FAILURE),
                _ => ("Successful", ""),
            };
            ensure_result(&result, phase, reason)?;
            let own = runs.iter().filter(|run| run.node == node.name);
            let pods: Vec<_> = own.map(|run| &run.pod.metadata).collect();
            ensure!(
                pods.len() == 1 || (pods.len() > 1 && !self.pulls_once),
                "{} ran these Pods for one pre-pull: {}",
                node.name,
                json!(pods)
            );
        }
        Ok(())
    }

    async fn verify_upgrades(&self, world: &World) -> Result<()> {
        for (job, is_bad, phase, reason, version) in [
            (&self.good, false, "Successful", "", GOOD_VERSION),
            (&self.bad, true, "Failure", "a simulated crash", OLD_VERSION),
        ] {
            let members = self.nodes.iter();
            let members = members.filter(|node| node.gets_bad_release == is_bad);
            for (node, result) in one_result_each(job, members).await? {
                ensure_result(&result, phase, reason)?;
                ensure!(
                    result["historicVersion"] == OLD_VERSION
                        && result["currentVersion"] == version
                        && world.fleet.node(&node.name)?.version() == version,
                    "it should be at {version}: {result:#}"
                );
                let installs = world.runner.installs_on(&node.name);
                ensure!(installs.len() == 1, "{} got {installs:?}", node.name);
            }
        }
        Ok(())
    }

    fn verify_limits(&self, world: &World) -> Result<()> {
        let runs_of = |job: &Job| {
            let mut runs = world.fleet.runs_of(&job.uid);
            runs.retain(|run| !self.member(run).is_removed);
            runs
        };
        for job in self.jobs() {
            let runs = runs_of(job);
            let limited = if self.keeps_slots { &runs[..] } else { &[] };
            let peak = peak_concurrency(&[&disruptions(&runs), limited].concat());
            ensure!(peak <= CONCURRENCY, "{} ran on {peak} nodes", **job);
        }
        let mut sites = BTreeMap::<_, Vec<_>>::new();
        for run in disruptions(&[runs_of(&self.good), runs_of(&self.bad)].concat()) {
            sites.entry(&self.member(&run).site).or_default().push(run);
        }
        for (site, runs) in sites {
            let peak = peak_concurrency(&runs);
            ensure!(peak <= MOST_IN_A_SITE, "{peak} nodes of {site} were out");
        }
        Ok(())
    }

    fn member(&self, run: &Run) -> &Member {
        let member = self.nodes.iter().find(|node| node.name == run.node);
        member.expect("a job runs on its own nodes only")
    }
}

/// Checks that each node has one final entry, and gives those of the nodes that were not removed.
async fn one_result_each<'a>(
    job: &Job,
    nodes: impl Iterator<Item = &'a Member>,
) -> Result<Vec<(&'a Member, Value)>> {
    let status = job.ended().await?;
    ensure!(status["phase"] == "Completed", "{status:#}");
    let mut left = entries(&status).to_vec();
    let mut results = Vec::new();
    for node in nodes {
        let own = left.extract_if(.., |entry| entry["nodeName"] == *node.name);
        let [result] = &own.collect::<Vec<_>>()[..] else {
            anyhow::bail!("{} has not exactly one entry: {status:#}", node.name);
        };
        let is_final = matches!(text(&result["phase"]), "Successful" | "Failure" | "Unknown");
        ensure!(is_final, "{result:#}");
        results.extend((!node.is_removed).then(|| (node, result.clone())));
    }
    ensure!(left.is_empty(), "{} has strangers: {left:?}", **job);
    Ok(results)
}

pub(crate) fn ensure_result(result: &Value, phase: &str, reason: &str) -> Result<()> {
    ensure!(
        result["phase"] == phase && text(&result["reason"]).contains(reason),
        "it should be {phase} {reason:?}: {result:#}"
    );
    Ok(())
}

/// For each node, one run from the start of its Apply to the end of its Settle.
fn disruptions(runs: &[Run]) -> Vec<Run> {
    let mut spans = BTreeMap::<_, Run>::new();
    for run in runs {
        let stage = run.pod.metadata.annotations.iter().flatten();
        let mut stage = stage.filter(|(key, _)| *key == "nodeward.dev/stage");
        if stage.any(|(_, stage)| stage == "apply" || stage == "settle") {
            let span = spans.entry(&run.node).or_insert_with(|| run.clone());
            span.ended = span.ended.max(run.ended);
        }
    }
    spans.into_values().collect()
}

/// Waits until no task Pod, copied Secret, claim or cordon exists.
pub(crate) async fn nothing_is_left(world: &World) -> Result<()> {
    eventually("nothing is left behind", async || {
        for kind in ["Pod", "Secret"] {
            let left = world.list("v1", kind, "nodeward.dev/job-uid").await?;
            let names: Vec<_> = left.iter().map(|one| &one["metadata"]["name"]).collect();
            ensure!(left.is_empty(), "a {kind} is: {}", json!(names));
        }
        for node in world.list("v1", "Node", "").await? {
            let (metadata, conditions) = (&node["metadata"], &node["status"]["conditions"]);
            let marks = json!([metadata["annotations"], node["spec"], conditions]).to_string();
            let signs = ["nodeward", "Nodeward", "scale-down", "unschedulable"];
            let is_marked = signs.iter().any(|sign| marks.contains(sign));
            ensure!(!is_marked, "{} has {marks}", metadata["name"]);
        }
        Ok(())
    })
    .await
}
