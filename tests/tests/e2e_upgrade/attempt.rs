//! One upgrade among many on the same node, which is stopped at a step to meet a fault there.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use nodeward_testkit::Tool;
use nodeward_testkit::real::RealNode;
use nodeward_tests::{NodeResult, UpgradeJob};
use serde_json::json;

use crate::site::Site;
use crate::steps::Steps;
use crate::{NEW, OLD, UNDRAINED, host, payload};

/// A place in an upgrade, in the order in which it comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Arming,
    Staging,
    Stopping,
    BackingUp,
    Swapping,
    Probing,
    Committing,
    Ending,
    CleaningUp,
    // Those of an agent that exits.
    StoppingAgain,
    PuttingBack,
    Reviving,
}

impl Step {
    pub(crate) const ALL: [Self; 12] = [
        Self::Arming,
        Self::Staging,
        Self::Stopping,
        Self::BackingUp,
        Self::Swapping,
        Self::Probing,
        Self::Committing,
        Self::Ending,
        Self::CleaningUp,
        Self::StoppingAgain,
        Self::PuttingBack,
        Self::Reviving,
    ];

    /// The lines of the runner's log that come last before the step's own line, and that line.
    pub(crate) fn lines(self) -> [&'static str; 2] {
        match self {
            Self::Arming => [r#"{"name":"staging"}"#, "arming the guard"],
            Self::Staging => ["arming the guard", "staging /usr/bin/kubelet"],
            Self::Stopping => [r#"{"name":"staged"}"#, r#"{"name":"backingUp"}"#],
            Self::BackingUp => [r#"{"name":"backingUp"}"#, "backing up /usr/bin/kubelet"],
            Self::Swapping => [r#"{"name":"installing"}"#, "installing /usr/bin/kubelet"],
            Self::Probing => ["installing /usr/bin/kubelet", r#"{"name":"probing"}"#],
            Self::Committing => [r#"{"name":"probing"}"#, r#""name":"healthy""#],
            Self::Ending => [r#""name":"healthy""#, r#"{"name":"committed"}"#],
            Self::CleaningUp => [": ended", "removing the guard"],
            Self::StoppingAgain => ["installing /usr/bin/kubelet", r#""name":"restoring""#],
            Self::PuttingBack => [r#""name":"restoring""#, "putting back /usr/bin/kubelet"],
            Self::Reviving => [r#""name":"reviving""#, "starting kubelet.service"],
        }
    }

    /// The guard has yet to take over, so a boot only calls for a new check.
    pub(crate) fn is_of_apply(self) -> bool {
        self <= Self::Staging
    }

    pub(crate) fn is_of_rollback(self) -> bool {
        self >= Self::StoppingAgain
    }

    pub(crate) fn is_after_commit(self) -> bool {
        matches!(self, Self::Ending | Self::CleaningUp)
    }
}

/// Runs each case on the next node that is free. A node takes no more after one has failed.
pub(crate) async fn on_any_node<T>(
    site: &Site,
    cases: &[T],
    run: impl AsyncFn(&RealNode, &T) -> Result<()>,
) -> Result<()>
where
    T: std::fmt::Debug,
{
    for (version, kubelet) in [(OLD, Tool::OldKubelet), (NEW, Tool::Kubelet)] {
        let exiting = payload::stand_in(json!({"version": version, "exitAfterSeconds": 0}))?;
        for (name, agent) in [("good", payload::real(kubelet).await?), ("exiting", exiting)] {
            site.registry().push(&format!("{name}:{version}"), &payload::image(agent)).await?;
        }
    }
    let next = AtomicUsize::new(0);
    let work = async |node: &RealNode| {
        while let Some(case) = cases.get(next.fetch_add(1, Ordering::Relaxed)) {
            let result =
                run(node, case).await.with_context(|| format!("{case:?} on {}", node.name()));
            result.inspect_err(|error| eprintln!("{error:?}"))?;
        }
        anyhow::Ok(())
    };
    join_all(site.nodes().iter().map(work)).await.into_iter().collect()
}

pub(crate) struct Attempt<'a> {
    node: &'a RealNode,
    pub job: UpgradeJob,
    /// The id of the one that is held.
    pub transaction: String,
    pub from: &'static str,
    pub to: &'static str,
}

impl<'a> Attempt<'a> {
    /// Takes the node towards the version that it does not have, and holds it before `step`.
    pub(crate) async fn up_to(
        step: Step,
        site: &Site,
        node: &'a RealNode,
        profile: &str,
    ) -> Result<(Self, Steps)> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let is_old = node.wait_until_ready().await?["status"]["nodeInfo"]["kubeletVersion"] == OLD;
        let (from, to) = if is_old { (OLD, NEW) } else { (NEW, OLD) };
        let image =
            site.registry().reference(if step.is_of_rollback() { "exiting" } else { "good" });
        let spec = json!({"version": to, "image": image, "nodeNames": [node.name()], "timeoutSeconds": 900});
        let annotations =
            [("profile", profile), ("allow-downgrade", "true"), UNDRAINED, UpgradeJob::NO_CANARY];
        let name = format!("attempt-{}", COUNT.fetch_add(1, Ordering::Relaxed));

        let mut steps = Steps::hold(node).await?;
        let job = UpgradeJob::create(site, &name, &annotations, spec).await?;
        steps.pass(step.lines()[0]).await?;
        steps.reached().await?;
        let transaction = job.transaction(node.name()).await?;
        Ok((Self { node, job, transaction, from, to }, steps))
    }

    /// Whether the node has had a further try.
    pub(crate) async fn was_retried(&self) -> Result<bool> {
        Ok(self.job.transaction(self.node.name()).await? != self.transaction)
    }

    /// The job has ended, and the node has one whole agent: the new one if `is_upgraded`.
    pub(crate) async fn ends(&self, is_upgraded: bool) -> Result<NodeResult> {
        let version = if is_upgraded {
            self.job.succeeds().await?;
            self.to
        } else {
            self.job.fails().await?;
            self.from
        };
        ensure!(host::steady_kubelet(self.node).await? == version, "it does not run {version}");
        self.job.node(self.node.name()).await
    }
}
