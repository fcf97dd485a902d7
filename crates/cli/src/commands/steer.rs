//! `pause`, `resume`, `approve` and `abort`: each makes a `RolloutAction`.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeward_api::{RolloutActionSpec, Target, Verb, Wait};
use nodeward_core::Meta;
use nodeward_rollout::{
    ACTION_KIND, ALLOW_OLD_ANNOTATION, Desired, PAUSED_ANNOTATION, Record, first_hold,
    pauses_of_all, render,
};
use serde_json::{Map, Value, json};

use crate::cluster::{Cluster, Connection};
use crate::job::{Actions, DryRunFlag, Found, JobName, refusal};
use crate::show::Stream;

#[derive(Debug, clap::Args)]
struct ActionFlags {
    /// Why, for the job's record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    dry_run: DryRunFlag,
}

impl ActionFlags {
    async fn spec(&self, cluster: &Cluster, action: Verb, target: Target) -> RolloutActionSpec {
        let by = cluster.user().await.unwrap_or_else(|| "unknown".to_owned());
        let reason = self.reason.clone().unwrap_or_default();
        RolloutActionSpec { action, target, rollout: None, wave: None, by, reason }
    }

    async fn send(
        &self,
        cluster: &Cluster,
        action: Verb,
        target: Target,
        after: Option<Timestamp>,
    ) -> Result<()> {
        let spec = self.spec(cluster, action, target).await;
        Actions::create(cluster, spec, after, self.dry_run.mode).await
    }
}

fn target(kind: &str, Meta { name, uid, .. }: &Meta) -> Target {
    Target { kind: kind.to_owned(), name: name.clone(), uid: uid.clone(), all: false }
}

fn target_of(found: &Found) -> Target {
    target(found.kind.api().name, &found.job.meta)
}

#[derive(Debug, clap::Args)]
pub(crate) struct Steer {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    #[arg(required_unless_present = "all")]
    job: Option<JobName>,

    /// Pause every job, also those that are made later, or lift such a pause
    #[arg(long, conflicts_with = "job")]
    all: bool,

    #[command(flatten)]
    flags: ActionFlags,
}

impl Steer {
    pub(super) async fn pause(self, connection: &Connection) -> Result<()> {
        let (cluster, mode) = (connection.open().await?, self.flags.dry_run.mode);
        let Some(job) = &self.job else {
            let all = Target { all: true, ..Target::default() };
            self.flags.send(&cluster, Verb::Pause, all, None).await?;
            return mode.announce("all jobs", "paused");
        };
        let found = job.find_unfinished(&cluster).await?;
        self.flags.send(&cluster, Verb::Pause, target_of(&found), None).await?;
        mode.announce(found, "paused")
    }

    pub(super) async fn resume(self, connection: &Connection) -> Result<()> {
        let (cluster, mode) = (connection.open().await?, self.flags.dry_run.mode);
        let actions = Actions::of(&cluster).await?;
        let Some(job) = &self.job else {
            return self.resume_all(&cluster, &actions).await;
        };
        let found = job.find_unfinished(&cluster).await?;
        let record = found.record(&cluster).await?;
        ensure!(
            !found.desired.as_ref().is_some_and(Desired::is_paused_by_spec),
            "{found} has spec.paused, which only an edit lifts: remove it where the manifest is kept"
        );
        let own = actions.all.iter().filter(|it| it.spec.target.uid == found.job.meta.uid);
        let pauses =
            own.filter(|it| it.spec.action == Verb::Pause).chain(pauses_of_all(&actions.all));
        let last_pause = pauses.map(nodeward_rollout::Action::time).max();

        let annotations = lifted_annotations(&found, &record);
        let waits = &record.status.waits;
        // An annotation that holds the job too hides a pause from its waits.
        let mut own = record.status.actions.iter().rev().filter(|it| !it.all && !it.ignored);
        let is_paused = waits.iter().any(|wait| matches!(wait, Wait::PausedBy { .. }))
            || own.find(|it| it.action != Verb::Approve).is_some_and(|it| it.action == Verb::Pause);
        let failure =
            waits.iter().find(|it| matches!(it, Wait::Stopped { .. } | Wait::DarkSites { .. }));
        // Whoever lifts a pause may not know of a failure, and must say so again to set that aside.
        let unseen = failure.filter(|_| is_paused || !annotations.is_empty());
        if is_paused || unseen.is_none() {
            self.flags.send(&cluster, Verb::Resume, target_of(&found), last_pause).await?;
        }
        if !annotations.is_empty() {
            let keys = annotations.keys().cloned().collect::<Vec<_>>().join(" and ");
            let metadata = json!({ "uid": found.job.meta.uid, "annotations": annotations });
            let patched = found.patch_metadata(&cluster, metadata, mode).await.map_err(refusal);
            patched.with_context(|| {
                format!("{found} stays held until someone changes its annotation {keys}")
            })?;
        }
        mode.announce(&found, "resumed")?;
        unseen.map_or(Ok(()), |wait| {
            Ok(Stream::Err.say(format!("It is still {}.", render::wait(wait, &record.spec)))?)
        })
    }

    async fn resume_all(&self, cluster: &Cluster, actions: &Actions) -> Result<()> {
        let pauses: Vec<_> = pauses_of_all(&actions.all).collect();
        ensure!(!pauses.is_empty(), "no pause of all jobs is in force; to resume one job, name it");
        for pause in pauses {
            self.flags
                .send(cluster, Verb::Resume, target(ACTION_KIND.name, &pause.meta), None)
                .await?;
        }
        self.flags
            .dry_run
            .mode
            .announce("all jobs", "resumed, except those with a pause of their own")
    }
}

/// The changes to a job's annotations that a resume needs.
fn lifted_annotations(found: &Found, record: &Record) -> Map<String, Value> {
    // No controller may have seen it yet.
    let is_unseen = record.status.conditions.is_empty();
    let is_forgotten = found.kind.is_upgrade()
        && found.desired.is_none()
        && found.job.switch(ALLOW_OLD_ANNOTATION) != Ok(true)
        && (record.status.findings.is_forgotten
            || is_unseen && first_hold(&found.job, Timestamp::now()) == Some(Wait::Forgotten));
    let is_annotated = found.job.switch(PAUSED_ANNOTATION) != Ok(false);
    let changes = [
        is_annotated.then_some((PAUSED_ANNOTATION, Value::Null)),
        is_forgotten.then(|| (ALLOW_OLD_ANNOTATION, json!("true"))),
    ];
    changes.into_iter().flatten().map(|(key, value)| (key.to_owned(), value)).collect()
}

#[derive(Debug, clap::Args)]
pub(crate) struct Abort {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    job: JobName,

    #[command(flatten)]
    flags: ActionFlags,
}

impl Abort {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let found = self.job.find_unfinished(&cluster).await?;
        let mut spec = self.flags.spec(&cluster, Verb::Abort, target_of(&found)).await;
        // It ends one revision, and an edit begins the next.
        spec.rollout = found.status.as_ref().map(|_| found.record_name());
        Actions::create(&cluster, spec, None, self.flags.dry_run.mode).await?;
        self.flags.dry_run.mode.announce(found, "aborted")
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Approve {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    job: JobName,

    /// Approve only if this is the wave that waits
    #[arg(long, value_name = "NUMBER")]
    wave: Option<usize>,

    #[command(flatten)]
    flags: ActionFlags,
}

impl Approve {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let found = self.job.find_unfinished(&cluster).await?;
        let (Meta { name, .. }, record) = (&found.job.meta, found.record(&cluster).await?);
        let waiting = record.status.waits.iter().find_map(|wait| match wait {
            Wait::Approval { wave } => Some(*wave),
            _ => None,
        });
        let wave = waiting.with_context(|| {
            format!(
                "no wave of {name} waits for approval, and none is given in advance: see `kubectl \
                 nodeward status {name}`"
            )
        })?;
        ensure!(
            self.wave.is_none_or(|meant| meant == wave),
            "it is wave {wave} of {name} that waits"
        );
        let mut spec = self.flags.spec(&cluster, Verb::Approve, target_of(&found)).await;
        (spec.rollout, spec.wave) = (Some(found.record_name()), Some(wave));
        Actions::create(&cluster, spec, None, self.flags.dry_run.mode).await?;
        self.flags.dry_run.mode.announce(&found, &format!("approved for wave {wave}"))
    }
}
