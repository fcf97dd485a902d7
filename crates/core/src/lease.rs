//! Leader election on a Lease. Every write carries a resourceVersion, and only this process's
//! monotonic clock measures time, so replicas need not agree on it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{ApiError, Endpoint, Kind, Rule, Scope, Term};

const NAME: &str = "nodeward";
const LEASE_SECONDS: u8 = 15;
/// A leader that could not renew for this long stops, well before another may start.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(3);

/// This process's part in electing one leader among replicas.
pub struct Election {
    leases: Endpoint,
    identity: String,
    annotations: BTreeMap<String, String>,
    /// The Lease as last seen, and when it was first seen so.
    seen: Option<(Lease, Instant)>,
    /// When this process must stop acting as the leader.
    term_end: watch::Sender<Instant>,
}

impl Election {
    /// A candidate for the Lease `nodeward`. No two processes may share an `identity`.
    pub fn new(client: &kube::Client, namespace: &str, identity: String) -> Self {
        Self {
            leases: Endpoint::new(client, Kind::LEASE).within(namespace),
            identity,
            annotations: BTreeMap::new(),
            seen: None,
            term_end: watch::Sender::new(Instant::now()),
        }
    }

    /// Sets an annotation on the Lease whenever this process holds it.
    #[must_use]
    pub fn announcing(mut self, key: &str, value: String) -> Self {
        self.annotations.insert(key.to_owned(), value);
        self
    }

    /// The permissions that it needs.
    pub fn rules() -> Vec<Rule> {
        let rule = |verbs| Rule::new(Kind::LEASE, verbs).within(Scope::OwnNamespace);
        vec![rule(&["create"]), rule(&["get", "update"]).named(NAME)]
    }

    /// Waits until this process leads.
    pub async fn win(&mut self) {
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
        Term::until(self.term_end.subscribe())
    }

    /// Renews the Lease, and returns when this process must stop acting as the leader.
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

    /// Frees the Lease if it is ours, so that a successor need not wait for it to expire.
    pub async fn resign(&mut self) -> Result<(), ApiError> {
        loop {
            let held = self.leases.get::<Lease>(NAME).await?;
            let Some(mut lease) = held.filter(|lease| holder(lease) == Some(&self.identity)) else {
                return Ok(());
            };
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.leases.replace::<Lease>(NAME, &lease).await {
                // A renewal that was cut off may land between our read and our write.
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Takes or renews the Lease if that is allowed, and says whether it is ours.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let sent = Instant::now();
        let written = match self.leases.get::<Lease>(NAME).await? {
            Some(lease) if self.is_anothers(&lease) => return Ok(false),
            Some(lease) => self.leases.replace(NAME, &self.held_by_us(lease)).await?,
            // A deleted Lease does not tell its holder to stop.
            None if self.seen.clone().is_some_and(|(lease, _)| self.is_anothers(&lease)) => {
                return Ok(false);
            }
            None => {
                let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
                self.leases.create(&self.held_by_us(Lease { metadata, spec: None })).await?
            }
        };
        self.seen = Some((written, sent));
        self.term_end.send_replace(sent + RENEW_DEADLINE);
        Ok(true)
    }

    fn is_anothers(&mut self, lease: &Lease) -> bool {
        self.seen.take_if(|(seen, _)| seen.spec != lease.spec);
        let (_, since) = self.seen.get_or_insert_with(|| (lease.clone(), Instant::now()));
        let expired = since.elapsed() > Duration::from_secs(LEASE_SECONDS.into());
        !expired && holder(lease).is_some_and(|holder| *holder != self.identity)
    }

    fn held_by_us(&self, mut lease: Lease) -> Lease {
        lease.metadata.annotations.get_or_insert_default().extend(self.annotations.clone());
        let renewing = holder(&lease) == Some(&self.identity);
        let old = lease.spec.unwrap_or_default();
        let now = Some(MicroTime(Timestamp::now()));
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            acquire_time: if renewing { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(
                old.lease_transitions.map_or(0, |count| count + i32::from(!renewing)),
            ),
            ..LeaseSpec::default()
        };
        Lease { metadata: lease.metadata, spec: Some(spec) }
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}
