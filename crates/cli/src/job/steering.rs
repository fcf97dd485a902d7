//! Pauses, resumes, approves and aborts, each by a `RolloutAction`.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeward_api::{ActionEntry, RolloutActionSpec, Target, Verb, Wait};
use nodeward_core::Meta;
use nodeward_rollout::{
    ACTION_KIND, ALLOW_OLD_ANNOTATION, Action, Desired, PAUSED_ANNOTATION, Record, first_hold,
    pauses_of_all,
};
use serde_json::{Map, Value, json};

use super::{Actions, DryRun, Found, refusal};
use crate::cluster::Cluster;

pub(crate) struct Steering<'a> {
    pub(crate) cluster: &'a Cluster,
    /// Why, for the job's record.
    pub(crate) reason: &'a str,
    pub(crate) dry_run: DryRun,
}

impl Steering<'_> {
    pub(crate) async fn pause(&self, found: &Found) -> Result<()> {
        self.send(self.spec(Verb::Pause, target_of(found)).await, None).await
    }

    pub(crate) async fn pause_all(&self) -> Result<()> {
        let all = Target { all: true, ..Target::default() };
        self.send(self.spec(Verb::Pause, all).await, None).await
    }

    pub(crate) async fn resume(&self, found: &Found, resumption: &Resumption<'_>) -> Result<()> {
        if resumption.is_paused || resumption.remaining_failure().is_none() {
            let actions = Actions::of(self.cluster).await?.all;
            let mut own = actions.iter().filter(|it| it.spec.target.uid == found.job.meta.uid);
            let pauses = own
                .clone()
                .filter(|it| it.spec.action == Verb::Pause)
                .chain(pauses_of_all(&actions));
            let last_pause = pauses.map(Action::time).max();
            let is_pending = |it: &Action| {
                it.spec.action == Verb::Resume
                    && Some(it.time()) > last_pause
                    && resumption.applied.iter().all(|entry| entry.uid != it.meta.uid)
            };
            ensure!(
                resumption.remaining_failure().is_none() || !own.any(is_pending),
                "the controller has yet to apply an earlier resume of {found}, and a second would \
                 also set its failure aside: look at its status first"
            );
            self.send(self.spec(Verb::Resume, target_of(found)).await, last_pause).await?;
        }
        if resumption.annotations.is_empty() {
            return Ok(());
        }
        let metadata = json!({ "uid": found.job.meta.uid, "annotations": resumption.annotations });
        let patched = found.patch_metadata(self.cluster, metadata, self.dry_run).await;
        patched.map_err(refusal).with_context(|| {
            let keys = resumption.annotation_keys();
            format!("{found} stays held until someone changes its annotation {keys}")
        })
    }

    /// `pauses` are pauses of all jobs.
    pub(crate) async fn resume_all(&self, pauses: &[Action]) -> Result<()> {
        for pause in pauses {
            let spec = self.spec(Verb::Resume, target(ACTION_KIND.name, &pause.meta)).await;
            self.send(spec, None).await?;
        }
        Ok(())
    }

    pub(crate) async fn approve(&self, found: &Found, wave: usize) -> Result<()> {
        let mut spec = self.spec(Verb::Approve, target_of(found)).await;
        (spec.rollout, spec.wave) = (Some(found.record_name()), Some(wave));
        self.send(spec, None).await
    }

    pub(crate) async fn abort(&self, found: &Found) -> Result<()> {
        let mut spec = self.spec(Verb::Abort, target_of(found)).await;
        // It ends one revision, and an edit begins the next.
        spec.rollout = found.status.as_ref().map(|_| found.record_name());
        self.send(spec, None).await
    }

    async fn spec(&self, action: Verb, target: Target) -> RolloutActionSpec {
        let by = self.cluster.user().await.unwrap_or_else(|| "unknown".to_owned());
        let reason = self.reason.to_owned();
        RolloutActionSpec { action, target, rollout: None, wave: None, by, reason }
    }

    async fn send(&self, spec: RolloutActionSpec, after: Option<Timestamp>) -> Result<()> {
        Actions::create(self.cluster, spec, after, self.dry_run).await
    }
}

fn target(kind: &str, Meta { name, uid, .. }: &Meta) -> Target {
    Target { kind: kind.to_owned(), name: name.clone(), uid: uid.clone(), all: false }
}

fn target_of(found: &Found) -> Target {
    target(found.kind.api().name, &found.job.meta)
}

/// The wave that waits for approval.
pub(crate) fn waiting_wave(record: &Record) -> Option<usize> {
    record.status.waits.iter().find_map(|wait| match wait {
        Wait::Approval { wave } => Some(*wave),
        _ => None,
    })
}

/// What a resume would lift.
pub(crate) struct Resumption<'a> {
    /// Whether a `RolloutAction` has paused the job.
    pub(crate) is_paused: bool,
    pub(crate) annotations: Map<String, Value>,
    /// The failure for which the job has paused itself.
    pub(crate) failure: Option<&'a Wait>,
    applied: &'a [ActionEntry],
}

impl<'a> Resumption<'a> {
    pub(crate) fn of(found: &Found, record: &'a Record) -> Result<Self> {
        ensure!(
            !found.desired.as_ref().is_some_and(Desired::is_paused_by_spec),
            "{found} has spec.paused, which only an edit lifts: remove it where the manifest is kept"
        );
        let waits = &record.status.waits;
        // An annotation that holds the job too hides a pause from its waits.
        let mut own = record.status.actions.iter().rev().filter(|it| !it.all && !it.ignored);
        let is_paused = waits.iter().any(|wait| matches!(wait, Wait::PausedBy { .. }))
            || own.find(|it| it.action != Verb::Approve).is_some_and(|it| it.action == Verb::Pause);
        let failure =
            waits.iter().find(|it| matches!(it, Wait::Stopped { .. } | Wait::DarkSites { .. }));
        Ok(Self {
            is_paused,
            annotations: lifted_annotations(found, record),
            failure,
            applied: &record.status.actions,
        })
    }

    /// Whether a person's pause, or an annotation, holds the job.
    pub(crate) fn lifts_a_hold(&self) -> bool {
        self.is_paused || !self.annotations.is_empty()
    }

    /// Whoever lifts a pause may not know of a failure, and must say so again to set that aside.
    pub(crate) fn remaining_failure(&self) -> Option<&'a Wait> {
        self.failure.filter(|_| self.lifts_a_hold())
    }

    pub(crate) fn annotation_keys(&self) -> String {
        self.annotations.keys().cloned().collect::<Vec<_>>().join(" and ")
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
