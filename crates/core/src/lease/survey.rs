//! Finds leaders of release 0.1 in other namespaces. They know only the Lease of their own.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use super::NAMESPACE_LEASE;
use super::holders::{Holder, Holders};
use super::liveness::Liveness;
use super::lock::Lock;
use crate::{ApiError, Endpoint, Kind, Query};

const INTERVAL: Duration = Duration::from_secs(10);
/// Tells a launcher's Lease from that of a Node, or of another program that is built on this crate.
const LAUNCHERS_ANNOTATION: &str = "nodeward.dev/eligible-nodes";
/// No start should wait for a Lease that was left behind long ago. Clocks differ by less than this.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(1);

pub(super) struct Survey {
    leases: Endpoint,
    own_namespace: String,
    liveness: Liveness,
    due: Instant,
    /// The leaders that were alive at the last look.
    pub(super) leaders: Holders,
}

impl Survey {
    pub(super) fn new(client: &kube::Client, own_namespace: &str) -> Self {
        Self {
            leases: Endpoint::new(client, Kind::LEASE),
            own_namespace: own_namespace.to_owned(),
            liveness: Liveness::default(),
            due: Instant::now(),
            leaders: Holders::new(),
        }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    /// Also shows `own` its Lease, so that a standby knows a dead holder by the time that it matters.
    pub(super) async fn look(&mut self, own: &mut Lock) -> Result<(), ApiError> {
        self.due = Instant::now() + INTERVAL;
        let named = Query::default().fields(format!("metadata.name={NAMESPACE_LEASE}"));
        let leases: Vec<Lease> = match self.leases.list(&named).await {
            // The permission is optional.
            Err(error) if error.is_forbidden() => Vec::new(),
            listed => listed?,
        };
        let (now, mut leaders) = (Instant::now(), Holders::new());
        for lease in &leases {
            if lease.metadata.namespace.as_ref() == Some(&self.own_namespace) {
                own.observe(lease, now);
            } else {
                leaders.extend(Holder::all_of(lease));
            }
        }
        leaders.retain(|_, holder| is_release_0_1(holder, Timestamp::now()));
        // One that resigns still counts, because its own standby is about to take its place.
        self.liveness.observe_some(leaders, now);
        self.leaders = self.liveness.alive(now);
        Ok(())
    }
}

fn is_release_0_1(holder: &Holder, now: Timestamp) -> bool {
    holder.is_sole()
        && holder.annotations.contains_key(LAUNCHERS_ANNOTATION)
        && holder.renewed.is_some_and(|time| now.duration_since(time) < ABANDONED_AFTER)
}
