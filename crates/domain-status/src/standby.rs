//! Whether Kuscia's own controller is at work, judged by its Lease.

use std::time::Duration;

use futures::{Stream, stream};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use nodeward_core::{ApiError, Cache, Change, Changes, Context, Gauges, Kind, Query};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::NAME;

pub(crate) const LEASE_NAMESPACE: &str = "kube-system";
pub(crate) const LEASE_NAME: &str = "kuscia-controller-manager";
const USUAL_LEASE_SECONDS: i32 = 15;

/// Follows Kuscia's Lease.
pub(crate) struct Standby {
    lease: Cache<Lease>,
    changes: Changes<Lease>,
    wait: Option<Wait>,
    is_on: watch::Sender<bool>,
    gauge: Gauges,
}

/// A wait for the next renewal.
#[derive(Clone, Copy)]
struct Wait {
    began: Instant,
    length: Duration,
    /// Since when the watch had been working when the wait began.
    watching_since: Option<Timestamp>,
}

impl Standby {
    pub(crate) async fn start(context: &Context) -> Result<Self, ApiError> {
        let kuscias = Query::default().fields(format!("metadata.name={LEASE_NAME}"));
        let leases = context.endpoint(Kind::LEASE).within(LEASE_NAMESPACE);
        let lease = Cache::start(leases, kuscias).await?;
        let help = "1 while Kuscia's own controller writes the status of Domains";
        let mut gauge = context.metrics().gauges("nodeward_domain_standing_by", help);
        gauge.set(&[], false);
        let mut changes = lease.subscribe();
        let present = changes.take();
        let mut this = Self { lease, changes, wait: None, is_on: watch::Sender::new(false), gauge };
        this.take_in(present);
        Ok(this)
    }

    /// Whether to leave the writing to Kuscia. It is kept up while [`Self::takeovers`] is polled.
    pub(crate) fn is_on(&self) -> watch::Receiver<bool> {
        self.is_on.subscribe()
    }

    /// Yields each time that Kuscia has stopped.
    pub(crate) fn takeovers(self) -> impl Stream<Item = ()> {
        stream::unfold(self, async |mut this| {
            while this.wait.is_none() {
                let changes = this.changes.next().await;
                this.take_in(changes);
            }
            while let Some(wait) = this.wait {
                tokio::select! {
                    changes = this.changes.next() => this.take_in(changes),
                    () = sleep_until(wait.began + wait.length) => this.confirm_silence(wait).await,
                }
            }
            Some(((), this))
        })
    }

    /// A watch that has stalled is as silent as a Kuscia that has stopped. And while the API server
    /// was away, Kuscia could not renew.
    async fn confirm_silence(&mut self, wait: Wait) {
        let is_listed = self.lease.refresh().await.is_ok();
        let sight = self.lease.watching_since();
        let changes = self.changes.take();
        if changes.is_empty() {
            let is_certain = is_listed && sight.is_some() && sight == wait.watching_since;
            self.wait_for((!is_certain).then_some(wait.length));
        }
        self.take_in(changes);
    }

    fn take_in(&mut self, changes: Vec<Change<Lease>>) {
        for Change { old, new, .. } in changes {
            self.wait_for(stand_by_for(old.as_deref(), new.as_deref(), Timestamp::now()));
        }
    }

    fn wait_for(&mut self, length: Option<Duration>) {
        let (began, watching_since) = (Instant::now(), self.lease.watching_since());
        self.wait = length.map(|length| Wait { began, length, watching_since });
        self.gauge.set(&[], length.is_some());
        let line = match (self.is_on.send_replace(length.is_some()), length) {
            (false, Some(_)) => "standing by: Kuscia is renewing its Lease",
            (true, None) => "taking over: Kuscia has stopped renewing its Lease",
            _ => return,
        };
        tracing::info!(controller = NAME, "{line}");
    }
}

/// How long to stand by from `now`, the Lease having changed from `old` to `new`: until it is two
/// durations old. A renewal that we saw happen counts as fresh whatever Kuscia's clock says.
fn stand_by_for(old: Option<&Lease>, new: Option<&Lease>, now: Timestamp) -> Option<Duration> {
    let renewed = |lease: &Lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0);
    let (spec, at) = (new?.spec.as_ref()?, renewed(new?)?);
    spec.holder_identity.as_ref().filter(|holder| !holder.is_empty())?;
    let seconds = spec.lease_duration_seconds.unwrap_or(USUAL_LEASE_SECONDS);
    let patience = Duration::from_secs(2 * u64::from(seconds.unsigned_abs()));
    if old.and_then(renewed).is_some_and(|before| before < at) {
        return Some(patience);
    }
    patience.checked_sub(now.duration_since(at).try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lease(holder: &str, renewed: &str) -> Lease {
        let renewed = format!("2030-01-01T{renewed}.000000Z");
        let spec =
            json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
        serde_json::from_value(json!({ "spec": spec })).unwrap()
    }

    fn seconds_at_noon(old: Option<&Lease>, new: Option<&Lease>) -> Option<u64> {
        stand_by_for(old, new, "2030-01-01T12:00:00Z".parse().unwrap()).map(|time| time.as_secs())
    }

    #[test]
    fn a_lease_at_first_sight_is_judged_by_its_time() {
        assert_eq!(seconds_at_noon(None, Some(&lease("k", "11:59:50"))), Some(20));
        assert_eq!(seconds_at_noon(None, Some(&lease("k", "11:00:00"))), None);
        assert_eq!(seconds_at_noon(None, Some(&lease("k", "13:00:00"))), Some(30));
    }

    #[test]
    fn a_renewal_counts_even_from_a_slow_clock() {
        assert_eq!(
            seconds_at_noon(Some(&lease("k", "11:00:00")), Some(&lease("k", "11:00:02"))),
            Some(30)
        );
    }

    #[test]
    fn a_released_or_deleted_lease_holds_nothing() {
        let held = lease("k", "11:59:58");
        assert_eq!(seconds_at_noon(Some(&held), Some(&lease("", "12:00:00"))), None);
        assert_eq!(seconds_at_noon(Some(&held), None), None);
    }
}
