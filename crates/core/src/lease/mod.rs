//! Leader election, for each controller and across the cluster.
//!
//! One Lease in `kube-system` says who runs which controller. Whoever runs any also holds the Lease
//! `nodeward` of its own namespace, which keeps release 0.1 out, and which the plugin reads. So a
//! renewal is two writes, however many controllers there are.

mod holders;
mod liveness;
mod lock;
mod standby;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{ApiError, Kind, Rule, Scope, Term};
use holders::ALL;
pub use holders::Holder;
use lock::{Lock, Reading};
use standby::taken;
pub use standby::{Standby, Standbys};
use survey::Survey;

const NAMESPACE_LEASE: &str = "nodeward";
const CLUSTER_LEASE: &str = "nodeward-controllers";
/// Every cluster has it, and no installation owns it.
const CLUSTER_NAMESPACE: &str = "kube-system";
const LEASE_SECONDS: u8 = 15;
/// A leader that could not renew for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(3);
/// Leaves a leader the rest of an attempt for its renewal.
const SURVEY_DEADLINE: Duration = Duration::from_secs(1);
/// Processes that share a Lease may renew it at the same moment.
const CONFLICT_RETRIES: usize = 2;

/// This process's part in electing leaders.
pub struct Election {
    namespace: String,
    annotations: BTreeMap<String, String>,
    namespace_lock: Lock,
    cluster_lock: Lock,
    survey: Survey,
    wanted: BTreeSet<&'static str>,
    /// The controllers of the present term.
    held: BTreeSet<&'static str>,
    standbys: watch::Sender<Standbys>,
    /// When this process must stop acting as the leader.
    term_end: watch::Sender<Instant>,
}

impl Election {
    /// A candidate for the Lease `nodeward`, which elects one leader in the namespace. No two
    /// processes may share an `identity`.
    pub fn new(client: &kube::Client, namespace: &str, identity: String) -> Self {
        Self {
            namespace: namespace.to_owned(),
            annotations: BTreeMap::new(),
            namespace_lock: Lock::new(client, namespace, NAMESPACE_LEASE, identity.clone()),
            cluster_lock: Lock::new(client, CLUSTER_NAMESPACE, CLUSTER_LEASE, identity),
            survey: Survey::new(client, namespace),
            wanted: [ALL].into(),
            held: BTreeSet::new(),
            standbys: watch::Sender::default(),
            term_end: watch::Sender::new(Instant::now()),
        }
    }

    /// Elects a leader for each of these controllers instead, among all namespaces. This process
    /// leads while it has any of them, and [`Registry::run`](crate::Registry::run) starts each once
    /// the context's [term](Self::term) includes it.
    #[must_use]
    pub fn for_controllers(mut self, names: impl IntoIterator<Item = &'static str>) -> Self {
        self.wanted = names.into_iter().collect();
        self
    }

    /// Sets an annotation on the Lease whenever this process holds it.
    #[must_use]
    pub fn announcing(mut self, key: &str, value: String) -> Self {
        self.annotations.insert(key.to_owned(), value);
        self
    }

    /// The permissions that it needs. Only [`for_controllers`](Self::for_controllers) uses those
    /// outside its namespace.
    pub fn rules() -> Vec<Rule> {
        let rule = |verbs| Rule::new(Kind::LEASE, verbs);
        vec![
            rule(&["create"]).within(Scope::OwnNamespace),
            rule(&["get", "update"]).within(Scope::OwnNamespace).named(NAMESPACE_LEASE),
            rule(&["create", "get", "update"])
                .within(Scope::Namespace(CLUSTER_NAMESPACE))
                .named(CLUSTER_LEASE),
            rule(&["list"]).named(NAMESPACE_LEASE).optional(),
        ]
    }

    /// A live view of the controllers that other processes run in our place.
    pub fn standbys(&self) -> watch::Receiver<Standbys> {
        self.standbys.subscribe()
    }

    /// Waits until this process leads.
    pub async fn win(&mut self) {
        self.held.clear();
        let mut last_error = None;
        loop {
            match timeout(ATTEMPT_DEADLINE, self.claim()).await {
                Ok(Ok(true)) => return,
                Ok(Err(error)) if !error.is_conflict() && last_error.as_ref() != Some(&error) => {
                    tracing::warn!("{error}; retrying");
                    last_error = Some(error);
                }
                _ => {}
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// The time in which this process leads, for [`Context::during`](crate::Context::during).
    pub fn term(&self) -> Term {
        Term::until(self.term_end.subscribe()).except(self.standbys())
    }

    /// Renews the Leases, and takes up the controllers that others leave. Returns when this process
    /// must stop acting as the leader, which it must if it loses any controller.
    pub async fn hold(&mut self) {
        self.keep_renewing().await;
        self.term_end.send_replace(Instant::now());
    }

    async fn keep_renewing(&mut self) {
        let mut pause = RENEW_INTERVAL;
        loop {
            let deadline = *self.term_end.borrow();
            let renewal = async {
                sleep(pause).await;
                timeout(ATTEMPT_DEADLINE, self.claim()).await
            };
            // The deadline first: a process that was frozen past it must not look for luck.
            pause = tokio::select! {
                biased;
                () = sleep_until(deadline) => return,
                outcome = renewal => match outcome {
                    Ok(Ok(true)) => RENEW_INTERVAL,
                    Ok(Ok(false)) => return,
                    Ok(Err(_)) | Err(_) => RETRY_INTERVAL,
                },
            };
        }
    }

    /// Ends the term and frees what is ours, so that a successor need not wait for it to expire.
    pub async fn resign(&mut self) -> Result<(), ApiError> {
        self.term_end.send_replace(Instant::now());
        // The namespace's Lease first, so that the successor's name is the last to be put on it.
        let left = self.namespace_lock.leave().await;
        if self.is_cluster_wide() {
            self.cluster_lock.leave().await?;
        }
        left
    }

    fn is_cluster_wide(&self) -> bool {
        !self.wanted.contains(ALL)
    }

    /// Renews what we have and takes what is free. Says whether the term begins or goes on.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        for _ in 0..CONFLICT_RETRIES {
            match self.claim_once().await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
        self.claim_once().await
    }

    async fn claim_once(&mut self) -> Result<bool, ApiError> {
        let sent = Instant::now();
        let (mut standbys, mut cluster, mut may_take_more) = (Standbys::new(), None, true);
        if self.is_cluster_wide() {
            let reading = self.cluster_lock.read().await?;
            may_take_more = self.survey_if_needed(&taken(&self.wanted, &reading.others)).await?;
            standbys = taken(&self.wanted, self.survey.leaders.iter().chain(&reading.others));
            cluster = Some(reading);
        }
        if self.free(&standbys).is_empty() {
            self.announce(standbys);
            return Ok(false);
        }

        let namespace = self.namespace_lock.read().await?;
        // What the others in this Lease run is for the cluster's Lease to say.
        let excludes_us = |(_, other): &(_, &Holder)| other.is_sole() || !self.is_cluster_wide();
        standbys.extend(taken(&self.wanted, namespace.others.iter().filter(excludes_us)));
        let free = self.free(&standbys);
        if free.is_empty() {
            self.announce(standbys);
            return Ok(false);
        }
        if !self.held.is_subset(&free) {
            return Ok(false);
        }

        let controllers = if may_take_more { free } else { self.held.clone() };
        self.join(&controllers, namespace, cluster).await?;
        self.held = controllers;
        self.term_end.send_replace(sent + RENEW_DEADLINE);
        if may_take_more {
            self.announce(standbys);
        }
        Ok(true)
    }

    fn free(&self, standbys: &Standbys) -> BTreeSet<&'static str> {
        self.wanted.iter().copied().filter(|name| !standbys.contains_key(name)).collect()
    }

    /// Looks before a controller is taken, and now and then. Says `false` if a leader's look has
    /// failed, which must not cost it the controllers that it has.
    async fn survey_if_needed(&mut self, standbys: &Standbys) -> Result<bool, ApiError> {
        if self.free(standbys).is_subset(&self.held) && !self.survey.is_due() {
            return Ok(true);
        }
        let look = self.survey.look(&mut self.namespace_lock);
        if self.held.is_empty() {
            return look.await.map(|()| true);
        }
        Ok(matches!(timeout(SURVEY_DEADLINE, look).await, Ok(Ok(()))))
    }

    /// The namespace's Lease first: if release 0.1 wins that, we have claimed no controller.
    async fn join(
        &mut self,
        controllers: &BTreeSet<&'static str>,
        namespace: Reading,
        cluster: Option<Reading>,
    ) -> Result<(), ApiError> {
        let us = Holder {
            namespace: self.namespace.clone(),
            renewed: Some(Timestamp::now()),
            annotations: self.annotations.clone(),
            controllers: controllers.iter().map(ToString::to_string).collect(),
        };
        self.namespace_lock.join(namespace, &us).await?;
        match cluster {
            Some(cluster) => self.cluster_lock.join(cluster, &us).await,
            None => Ok(()),
        }
    }

    /// A controller that is missing from `standbys` may start, so it must be ours by now.
    fn announce(&self, standbys: Standbys) {
        let before = self.standbys.send_replace(standbys);
        for (controller, standby) in self.standbys.borrow().iter() {
            if before.get(controller) != Some(standby) {
                tracing::info!(controller, "{standby}");
            }
        }
    }
}
