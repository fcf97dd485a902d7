//! A copy of all that the page and `why` show, kept by watches. So more tabs cost the API
//! server nothing.

mod gaps;
mod probe;
mod sites;
mod snapshot;
mod source;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use nodeward_core::{ApiError, Kind, Node, Objects, Query};
use nodeward_rollout::{
    ACTION_KIND, Action, DesiredObject, Job, POLICY_ANNOTATION, POLICY_KIND, Policy, ROLLOUT_KIND,
    Record, Records, SLICE_KIND, Stored, StoredSlice, pauses_of_all,
};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::cluster::{Cluster, lease_query};
use crate::job::{Found, Plan, WorkKind};
pub(crate) use gaps::Gaps;
use probe::Probe;
pub(crate) use sites::{SiteFlag, Sites};
pub(crate) use snapshot::{Rollout, Snapshot};
pub(crate) use source::Gap;
use source::Source;

/// For a job with no record, a snapshot has to ask the API server, and all screens wait meanwhile.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Live {
    records: Records,
    site_flag: SiteFlag,
    nodes: Source<Node>,
    work: [(WorkKind, Source<DesiredObject>); WorkKind::ALL.len()],
    rollouts: Source<Stored>,
    slices: Source<StoredSlice>,
    policies: Source<Value>,
    actions: Source<Action>,
    leases: Source<Lease>,
    probe: Probe,
    /// By the UID of their job, so that only those are put together again whose objects have changed.
    assembled: Mutex<HashMap<String, Assembled>>,
}

#[derive(Clone)]
struct Assembled {
    /// `None` if it should be read again in any case.
    versions: Option<u64>,
    record: Arc<Record>,
    problem: Option<String>,
}

impl Live {
    /// Returns at once, and reads in the background.
    pub(crate) fn start(Cluster { client, .. }: &Cluster, site_flag: SiteFlag) -> Self {
        let records = Records::new(client);
        Self {
            nodes: Source::start(client, Kind::NODE, Query::default()),
            work: WorkKind::ALL.map(|kind| (kind, Source::start(client, kind.api(), Job::query()))),
            rollouts: Source::start(client, ROLLOUT_KIND, Query::default()),
            slices: Source::start(client, SLICE_KIND, Records::slice_query()),
            policies: Source::start(client, POLICY_KIND, Query::default()),
            actions: Source::start(client, ACTION_KIND, Query::default()),
            leases: Source::start(client, Kind::LEASE, lease_query()),
            probe: Probe::start(client),
            assembled: Mutex::default(),
            records,
            site_flag,
        }
    }

    /// Waits until each collection has been read, or has failed to be.
    pub(crate) async fn loaded(&self) {
        for (_, source) in &self.work {
            source.tried().await;
        }
        tokio::join!(
            self.nodes.tried(),
            self.rollouts.tried(),
            self.slices.tried(),
            self.policies.tried(),
            self.actions.tried(),
            self.leases.tried(),
            self.probe.tried(),
        );
    }

    pub(crate) async fn snapshot(&self) -> Snapshot {
        let mut assembled = self.assembled.lock().await;
        let (fleet, records, slices) =
            (self.nodes.read(), self.rollouts.read(), self.slices.read());
        let gaps = self.gaps();
        let policies = self.policies.read();
        let policies: HashMap<_, _> = policies
            .values()
            .filter_map(|it| Some((it["metadata"]["name"].as_str()?, Plan::parse_policy(it).ok()?)))
            .collect();

        let cached = self.records.clone().cached(records.clone(), slices.clone());
        let (versions, earlier) = (versions(&records, &slices), std::mem::take(&mut *assembled));
        let (mut rollouts, deadline) = (Vec::new(), Instant::now() + LONGEST_WAIT);
        for mut found in self.found() {
            let policy = match found.as_job().annotation(POLICY_ANNOTATION) {
                Some(name) => policies.get(name.trim()).cloned(),
                None => Some(Policy::none().clone()),
            };
            found.note_policy(policy.as_ref());
            let mut hasher =
                versions.get(found.record_name().as_str()).cloned().unwrap_or_default();
            found.job.meta.resource_version.hash(&mut hasher);
            let (uid, versions) = (found.job.meta.uid.clone(), hasher.finish());
            let whole = match earlier.get(&uid).filter(|it| it.versions == Some(versions)) {
                Some(unchanged) => unchanged.clone(),
                None => Box::pin(assemble(&found, &cached, &records, versions, deadline)).await,
            };
            assembled.insert(uid, whole.clone());
            rollouts.push(Rollout { found, record: whole.record, policy, problem: whole.problem });
        }

        let actions: Vec<_> = self.actions.read().values().map(|it| Action::clone(it)).collect();
        Snapshot {
            sites: Sites::of(&fleet, &self.site_flag, policies.values()),
            pause_of_all: pauses_of_all(&actions).next().cloned(),
            leases: self
                .leases
                .current()
                .iter()
                .flat_map(|all| all.values())
                .map(|it| Lease::clone(it))
                .collect(),
            api_server: self.probe.last().version,
            fleet,
            rollouts,
            records,
            slices,
            gaps,
        }
    }

    /// The oldest first.
    fn found(&self) -> Vec<Found> {
        let mut all = Vec::new();
        // Without the list of records, each job would be asked for its own status.
        let has_records = !matches!(self.rollouts.gap(), Some((_, Gap::Loading)));
        for (kind, source) in &self.work {
            if let Some(endpoint) = source.endpoint().filter(|_| has_records) {
                all.extend(source.read().values().map(|it| Found::new(*kind, &endpoint, it)));
            }
        }
        all.sort_by_key(|found| found.job.meta.creation_timestamp);
        all
    }

    /// A cluster need not have every kind of job, and nobody needs the right to list Leases.
    fn gaps(&self) -> Gaps {
        let work = self.work.iter().filter_map(|(_, source)| source.gap());
        let others = [
            self.nodes.gap(),
            self.rollouts.gap(),
            self.slices.gap(),
            self.policies.gap(),
            self.actions.gap(),
        ];
        let all = others.into_iter().flatten().chain(work.filter(|(_, gap)| *gap != Gap::NoCrd));
        let gaps = Gaps(all.collect());
        if self.probe.last().is_silent { gaps.in_silence() } else { gaps }
    }
}

/// For each record, a hash of the versions of all its objects.
fn versions<'a>(
    records: &'a Objects<Stored>,
    slices: &'a Objects<StoredSlice>,
) -> HashMap<&'a str, DefaultHasher> {
    let heads = records.values().filter_map(|it| it.readable()).map(|it| &it.metadata);
    let heads = heads.map(|it| (it.name.as_deref(), it.resource_version.as_deref()));
    let parts = slices.values().map(|it| (it.rollout(), Some(&*it.metadata.resource_version)));
    let mut all = HashMap::<_, DefaultHasher>::new();
    for (name, version) in heads.chain(parts) {
        version.hash(all.entry(name.unwrap_or_default()).or_default());
    }
    all
}

/// A record whose nodes cannot be read still says where it stands.
async fn assemble(
    found: &Found,
    cached: &Records,
    heads: &Objects<Stored>,
    versions: u64,
    deadline: Instant,
) -> Assembled {
    let (problem, is_lasting) = match timeout_at(deadline, found.record_in(cached)).await {
        Ok(Ok(record)) => {
            return Assembled { versions: Some(versions), record: Arc::new(record), problem: None };
        }
        Ok(Err(error)) => {
            (format!("{error:#}"), !error.downcast_ref().is_some_and(ApiError::is_transient))
        }
        Err(_) => (format!("the status of {} is still being read", found.job.meta.name), false),
    };
    let mut record = Record::default();
    if let Some(head) = heads.get(&found.record_name()).and_then(|it| it.readable()) {
        (record.spec, record.status) = (head.spec.clone(), head.status.clone().unwrap_or_default());
    }
    Assembled {
        versions: is_lasting.then_some(versions),
        record: Arc::new(record),
        problem: Some(problem),
    }
}
