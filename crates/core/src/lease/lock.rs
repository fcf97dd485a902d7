//! Reads and writes one Lease. Every write carries a resourceVersion.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::Instant;

use super::holders::{Holder, Holders, joined, left};
use super::liveness::Liveness;
use crate::{ApiError, Endpoint, Kind};

pub(super) struct Lock {
    leases: Endpoint,
    name: &'static str,
    identity: String,
    others: Liveness,
    /// Our last write, if nobody else holds the Lease. It saves the next renewal a read.
    written: Option<Lease>,
}

/// A Lease as it was read. It has no resourceVersion if it does not exist.
pub(super) struct Reading {
    lease: Lease,
    /// Its other holders that are alive.
    pub(super) others: Holders,
}

impl Lock {
    pub(super) fn new(
        client: &kube::Client,
        namespace: &str,
        name: &'static str,
        identity: String,
    ) -> Self {
        let leases = Endpoint::new(client, Kind::LEASE).within(namespace);
        Self { leases, name, identity, others: Liveness::default(), written: None }
    }

    pub(super) async fn read(&mut self) -> Result<Reading, ApiError> {
        let lease = match self.written.take() {
            Some(lease) => Some(lease),
            None => self.leases.get(self.name).await?,
        };
        let now = Instant::now();
        match &lease {
            Some(lease) => self.observe(lease, now),
            // A deleted Lease does not tell its holders to stop.
            None => self.others.observe_some(Holders::new(), now),
        }
        let lease = lease.unwrap_or_else(|| {
            let metadata = ObjectMeta { name: Some(self.name.to_owned()), ..ObjectMeta::default() };
            Lease { metadata, spec: None }
        });
        Ok(Reading { lease, others: self.others.alive(now) })
    }

    pub(super) fn observe(&mut self, lease: &Lease, now: Instant) {
        let mut others = Holder::all_of(lease);
        others.remove(&self.identity);
        self.others.observe_all(others, now);
    }

    /// Takes or renews our place. It is a conflict if the Lease has changed since the reading.
    pub(super) async fn join(&mut self, reading: Reading, us: &Holder) -> Result<(), ApiError> {
        let Reading { lease, others } = reading;
        let is_new = lease.metadata.resource_version.is_none();
        // An update makes a Lease that is absent, and unlike a create, RBAC can limit it to a name.
        match self.leases.replace(self.name, &joined(lease, &self.identity, us, &others)).await {
            Ok(lease) => {
                self.written = others.is_empty().then_some(lease);
                Ok(())
            }
            // Another has made it meanwhile, so the server asks for a resourceVersion.
            Err(error)
                if is_new
                    && error.code == Some(422)
                    && error.message.contains("resourceVersion") =>
            {
                Err(ApiError { code: Some(409), ..error })
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn leave(&mut self) -> Result<(), ApiError> {
        loop {
            let Reading { lease, others } = self.read().await?;
            let Some(lease) = left(lease, &self.identity, &others) else {
                return Ok(());
            };
            match self.leases.replace::<Lease>(self.name, &lease).await {
                // A renewal, another's or one of ours that was cut off, may land before our write.
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
    }
}
