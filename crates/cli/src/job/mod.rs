//! Jobs of either kind: finding one, drafting one, and describing them.

mod action;
mod draft;
mod follow;
mod forecast;
mod groups;
mod other_work;
mod outcome;
mod plan;
mod preview;
mod summary;
mod write;

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use nodeward_core::{ApiError, Endpoint, Kind};
use nodeward_rollout::{Job, ReadError, Record, Records, Shape};

use crate::cluster::{Cluster, object_name};
use crate::show::Stream;
pub(crate) use action::Actions;
pub(crate) use draft::{Draft, JobFlags, Submission};
pub(crate) use follow::{WaitFlags, follow};
pub(crate) use forecast::Forecaster;
pub(crate) use groups::state_name;
pub(crate) use outcome::LeftBehind;
pub(crate) use plan::{FenceFlag, Plan, policy_of};
pub(crate) use summary::{Summary, describe_work};
pub(crate) use write::{DryRun, DryRunFlag, FIELD_MANAGER, create_strictly, refusal};

pub(crate) const PREPULL: Shape = nodeward_prepull::SHAPE;
pub(crate) const UPGRADE: Shape = nodeward_upgrade::SHAPE;
pub(crate) const SHAPES: [Shape; 2] = [PREPULL, UPGRADE];

/// Whether kubectl would take `word` for this kind: singular, plural or short, with or without the group.
pub(crate) fn names_kind(word: &str, kind: Kind, short: &str) -> bool {
    let word = word.strip_suffix(&format!(".{}", kind.group)).unwrap_or(word);
    [kind.name, kind.plural, short].iter().any(|name| word.eq_ignore_ascii_case(name))
}

/// A job as the user names it: `NAME`, or `KIND/NAME` where both kinds have one.
#[derive(Clone, Debug)]
pub(crate) struct JobName {
    shapes: Vec<Shape>,
    name: String,
}

impl FromStr for JobName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, name) =
            text.trim().split_once('/').map_or((None, text), |(word, name)| (Some(word), name));
        let mut shapes = SHAPES.to_vec();
        shapes.retain(|shape| word.is_none_or(|word| names_kind(word, shape.kind, shape.name)));
        if shapes.is_empty() {
            return Err("expected NAME, prepull/NAME or upgrade/NAME".to_owned());
        }
        Ok(Self { shapes, name: object_name(name)? })
    }
}

impl JobName {
    pub(crate) async fn find_unfinished(&self, cluster: &Cluster) -> Result<Found> {
        let found = self.find(cluster).await?;
        let name = &found.job.meta.name;
        ensure!(
            !found.job.is_finished(),
            "{name} has ended; `kubectl nodeward retry {name}` takes up the nodes that it left"
        );
        Ok(found)
    }

    pub(crate) async fn find(&self, cluster: &Cluster) -> Result<Found> {
        let (name, mut found, mut refusal) = (&self.name, Vec::new(), None);
        for &shape in &self.shapes {
            let Some(endpoint) = cluster.discover(shape.kind).await? else {
                continue;
            };
            match endpoint.get(name).await {
                Ok(job) => found.extend(job.map(|job| Found { shape, endpoint, job })),
                // Many may pre-pull who may not see upgrades.
                Err(error) if error.is_forbidden() => refusal = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
        match (found.pop(), found.is_empty(), refusal) {
            (Some(job), true, _) => Ok(job),
            (Some(_), false, _) => {
                bail!("two jobs have that name: say prepull/{name} or upgrade/{name}")
            }
            (None, _, Some(refusal)) => Err(refusal.into()),
            (None, _, None) => {
                bail!("there is no job {name}; `kubectl nodeward status` lists the jobs")
            }
        }
    }
}

/// A job in the cluster.
pub(crate) struct Found {
    pub(crate) shape: Shape,
    pub(crate) endpoint: Endpoint,
    pub(crate) job: Job,
}

impl Found {
    /// Every job that the user may list, the oldest first.
    pub(crate) async fn all(cluster: &Cluster) -> Result<Vec<Self>> {
        let (mut lists, mut refusal) = (Vec::new(), None);
        for shape in SHAPES {
            let Some(endpoint) = cluster.discover(shape.kind).await? else {
                continue;
            };
            match endpoint.list(&Job::query()).await {
                Ok(jobs) => lists.push(jobs.into_iter().map(move |job| Self {
                    shape,
                    endpoint: endpoint.clone(),
                    job,
                })),
                Err(error) if error.is_forbidden() => refusal = Some((shape.kind.name, error)),
                Err(error) => return Err(error.into()),
            }
        }
        match refusal {
            Some((_, error)) if lists.is_empty() => return Err(error.into()),
            Some((kind, _)) => Stream::Err.say(format!("Left out: you may not list {kind}s."))?,
            None => {}
        }
        let mut all: Vec<_> = lists.into_iter().flatten().collect();
        all.sort_by_key(|found| found.job.meta.creation_timestamp);
        Ok(all)
    }

    pub(crate) async fn record(&self, cluster: &Cluster) -> Result<Record> {
        read_record(cluster, self, &self.job).await
    }
}

/// As kubectl prints an object's name.
impl fmt::Display for Found {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&full_name(&self.shape, &self.job.meta.name))
    }
}

fn full_name(shape: &Shape, name: &str) -> String {
    format!("{}.{}/{name}", shape.kind.name.to_lowercase(), shape.kind.group)
}

/// `job` is the one that was `found`, as it is now.
async fn read_record(cluster: &Cluster, found: &Found, job: &Job) -> Result<Record> {
    let record = Records::new(&cluster.client).of_job(&found.endpoint, &found.shape, job).await;
    record.map_err(|error| unreadable(job, error))
}

pub(crate) fn unreadable(job: &Job, error: ReadError) -> anyhow::Error {
    match error {
        ReadError::Api(error) => record_error(error),
        other => anyhow::anyhow!("cannot read the status of {}: {other}", job.meta.name),
    }
}

/// A role that was written for release 0.1 has no word on records.
pub(crate) fn record_error(error: ApiError) -> anyhow::Error {
    if !error.is_forbidden() || !error.resource.starts_with("noderollout") {
        return error.into();
    }
    anyhow::anyhow!(
        "{error}: ask for get, list and watch on noderollouts and noderolloutslices of nodeward.dev"
    )
}
