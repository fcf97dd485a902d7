//! Standing pre-pulls: a job whose policy says so gets ordinary follow-up jobs for the nodes that
//! join later, and again on each refresh.

mod decide;
pub(crate) mod ledger;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::Patch;
use nodeward_core::{ApiError, Cache, Context, Kind, Node, Rule, Subject, text};
use nodeward_rollout::{Job, PAUSED_ANNOTATION, Policies, ReadError, Record, Records, Standing};
use serde_json::{Value, json, value::RawValue};

use crate::spec::TEMPLATE;
use crate::{PULL_POLICY_ANNOTATION, SHAPE, inherited_annotations};
use decide::{Family, Member, Step};

/// On a follow-up: the UID of its standing job.
const FOLLOWS_LABEL: &str = "nodeward.dev/follows";
/// Each pass may read whole records, so changes are gathered for this long.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const PATCHES_AT_ONCE: usize = 16;

pub(crate) fn rules() -> [Rule; 2] {
    [
        Rule::new(SHAPE.kind, &["create", "delete"]).optional(),
        Rule::new(Kind::NODE, &["patch"]).optional(),
    ]
}

pub(crate) struct FollowUps {
    pub(crate) context: Context,
    pub(crate) jobs: Cache<Job>,
    pub(crate) nodes: Cache<Node>,
    pub(crate) policies: Policies,
}

/// By job UID, each with the job's resourceVersion when it was read.
type RecordsRead = HashMap<String, (String, Arc<Record>)>;

impl FollowUps {
    pub(crate) async fn run(mut self) {
        let (mut jobs, mut nodes) = (self.jobs.subscribe(), self.nodes.subscribe());
        let mut read = RecordsRead::new();
        loop {
            let mut earlier = std::mem::take(&mut read);
            let (mut pause, mut sleep) = (PAUSE, LONGEST_SLEEP);
            let mut labelled = HashMap::<_, HashSet<_>>::new();
            for (job, standing) in self.standing_jobs() {
                let spoken_for = labelled.entry(standing.warm_label.clone()).or_default();
                let step = async {
                    match self.members(&job, &mut earlier, &mut read).await? {
                        Some(members) => self.keep(&job, &members, &standing, spoken_for).await,
                        None => Ok(None),
                    }
                };
                match step.await {
                    Ok(None) => {}
                    Ok(Some(time)) => {
                        sleep = sleep.min(
                            time.duration_since(Timestamp::now()).try_into().unwrap_or_default(),
                        );
                    }
                    Err(error) => {
                        (pause, sleep) = (PAUSE_AFTER_FAILURE, Duration::ZERO);
                        self.complain(&job, &error);
                    }
                }
            }
            tokio::time::sleep(pause).await;
            tokio::select! {
                _ = jobs.next() => {}
                _ = nodes.next() => {}
                () = self.policies.changed() => {}
                () = tokio::time::sleep(sleep.saturating_sub(pause)) => {}
            }
            drop((jobs.take(), nodes.take()));
        }
    }

    /// The newest first.
    fn standing_jobs(&self) -> Vec<(Arc<Job>, Standing)> {
        let jobs = self.jobs.read();
        let live = jobs.values().filter(|job| {
            job.meta.deletion_timestamp.is_none() && !job.meta.labels.contains_key(FOLLOWS_LABEL)
        });
        let standing =
            |job: &Arc<Job>| Some((job.clone(), self.policies.of(job).ok()?.standing()?.clone()));
        let mut standing: Vec<_> = live.filter_map(standing).collect();
        standing.sort_by_key(|(job, _)| Reverse(job.meta.creation_timestamp));
        standing
    }

    /// Takes one step. Gives the time of the next, if it waits for nothing else.
    async fn keep(
        &self,
        job: &Arc<Job>,
        members: &[Member],
        standing: &Standing,
        spoken_for: &mut HashSet<String>,
    ) -> Result<Option<Timestamp>, ApiError> {
        let (is_paused, fence) = (
            job.switch(PAUSED_ANNOTATION).unwrap_or(true),
            &self.context.settings().eligible_nodes,
        );
        let (step, results) = {
            let family = Family {
                members,
                standing,
                is_paused,
                spoken_for,
                fleet: &self.nodes.read(),
                fence,
                now: Timestamp::now(),
            };
            (family.next_step(), family.results())
        };
        spoken_for.extend(results.into_keys());
        let endpoint = self.jobs.endpoint();
        match step {
            Step::Wait(time) => return Ok(time),
            Step::Label(nodes) => {
                self.label(standing.warm_label.as_deref().unwrap_or_default(), nodes).await?;
            }
            Step::Record(ledger, surplus) => {
                let patch = job.annotate([(ledger::ANNOTATION, json!(ledger).to_string())]);
                self.jobs.record(&endpoint.patch::<Box<RawValue>>(&job.meta.name, &patch).await?);
                for Member { job, .. } in
                    members.iter().filter(|member| surplus.contains(&member.number))
                {
                    endpoint.delete(&job.meta.name, Some(&job.meta.uid)).await?;
                }
            }
            Step::FollowUp { number, nodes, is_refresh } => {
                let follow_up =
                    follow_up(job, members, &endpoint.api_version(), number, &nodes, is_refresh);
                self.jobs.record(&endpoint.create::<Box<RawValue>>(&follow_up).await?);
                tracing::info!(
                    controller = SHAPE.name,
                    job = job.meta.name,
                    "made follow-up {number} for {}",
                    text::count(nodes.len(), "node")
                );
            }
        }
        Ok(Some(Timestamp::MIN))
    }

    /// `None` if the standing job's own record cannot be read. A job's status changes after its
    /// record has, so a record is read again only then.
    async fn members(
        &self,
        standing: &Arc<Job>,
        earlier: &mut RecordsRead,
        read: &mut RecordsRead,
    ) -> Result<Option<Vec<Member>>, ApiError> {
        let follows =
            |job: &&Arc<Job>| job.meta.labels.get(FOLLOWS_LABEL) == Some(&standing.meta.uid);
        let numbered = |job: &Arc<Job>| {
            let number = job.meta.name.rsplit('-').next()?.parse().ok().filter(|it| *it > 0)?;
            Some((number, job.clone()))
        };
        let mut jobs: Vec<_> =
            self.jobs.read().values().filter(follows).filter_map(numbered).collect();
        jobs.push((0, standing.clone()));
        jobs.sort_by_key(|(number, _)| *number);
        let (records, mut members) = (Records::new(self.context.client()), Vec::new());
        for (number, job) in jobs {
            let (uid, version) = (&job.meta.uid, &job.meta.resource_version);
            let record = match earlier.remove(uid).filter(|(read_at, _)| read_at == version) {
                Some((_, record)) => record,
                None => match records.of_job(self.jobs.endpoint(), &SHAPE, &job).await {
                    Ok(record) => Arc::new(record),
                    Err(ReadError::Api(error)) => return Err(error),
                    Err(_) if number == 0 => return Ok(None),
                    Err(_) => continue,
                },
            };
            read.insert(uid.clone(), (version.clone(), record.clone()));
            members.push(Member { number, job, record });
        }
        Ok(Some(members))
    }

    async fn label(&self, label: &str, nodes: Vec<(String, bool)>) -> Result<(), ApiError> {
        let patches = stream::iter(nodes).map(|(name, is_warm)| async move {
            let patch =
                Patch::Merge(json!({"metadata": {"labels": {label: is_warm.then_some("true")}}}));
            self.nodes
                .endpoint()
                .patch::<Box<RawValue>>(&name, &patch)
                .await
                .map(|node| self.nodes.record(&node))
        });
        let results: Vec<_> = patches.buffer_unordered(PATCHES_AT_ONCE).collect().await;
        results.into_iter().collect()
    }

    fn complain(&self, job: &Job, error: &ApiError) {
        if !error.is_conflict() && !error.is_not_found() {
            self.context.metrics().failed(SHAPE.name);
            tracing::warn!(controller = SHAPE.name, job = job.meta.name, "{error}");
            self.context.events().warning(
                &Subject::new(self.jobs.endpoint(), job.meta.key(), &job.meta.uid),
                "FollowUpFailed",
                &error.to_string(),
            );
        }
    }
}

fn follow_up(
    standing: &Job,
    members: &[Member],
    api_version: &str,
    number: u32,
    nodes: &[String],
    is_refresh: bool,
) -> Value {
    let mut fields = members[0].record.fields().unwrap_or_default();
    fields.remove("labelSelector");
    fields.insert("nodeNames".to_owned(), json!(nodes));
    let mut annotations = inherited_annotations(
        standing,
        members.iter().map(|member| &member.record.status.findings),
    );
    if is_refresh {
        annotations.entry(PULL_POLICY_ANNOTATION.to_owned()).or_insert_with(|| "Always".to_owned());
    }
    // The UID's start keeps the name apart from those that users choose.
    let (name, uid) = (&standing.meta.name, &standing.meta.uid);
    let name = format!(
        "{}-{}-{number}",
        name[..name.len().min(200)].trim_end_matches(['.', '-']),
        &uid[..uid.len().min(5)]
    );
    json!({
        "apiVersion": api_version,
        "kind": SHAPE.kind.name,
        "metadata": {"name": name, "labels": {FOLLOWS_LABEL: uid}, "annotations": annotations, "ownerReferences": [standing.as_owner(&SHAPE)]},
        "spec": {TEMPLATE: fields},
    })
}
