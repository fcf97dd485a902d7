//! Our lease, which keeps unfinished downloads when the lease of their pull has gone.

use std::collections::HashSet;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::containerd::Containerd;
use super::manifest::Descriptor;
use super::wire::{self, Resource};

/// Its value is the job's id.
const JOB_LABEL: &str = "nodeward.dev/download";
const EXPIRY_LABEL: &str = "containerd.io/gc.expire";
/// Then containerd frees what a keeper that was killed has left.
const LIFETIME: SignedDuration = SignedDuration::from_hours(48);
const RENEWED_AFTER: SignedDuration = SignedDuration::from_hours(1);

pub(super) struct Lease {
    id: String,
    created: Timestamp,
}

/// Whether it may be the lease of a pull that is under way. Those expire, and those of containers
/// do not. A containerd that was killed before this one `started` leaves its own for a day.
pub(super) fn may_be_of_pull(lease: &wire::Lease, started: Option<Timestamp>) -> bool {
    let times = lease.created.as_ref().zip(started);
    lease.labels.contains_key(EXPIRY_LABEL)
        && !lease.labels.contains_key(JOB_LABEL)
        && times.is_none_or(|(created, started)| created.seconds >= started.as_second())
}

/// What containerd calls the download of a layer.
pub(super) fn ingest_name(digest: &str) -> String {
    format!("layer-{digest}")
}

impl Lease {
    /// Takes over what the job's earlier leases keep. That is also how one is renewed, since its
    /// expiry cannot be changed.
    pub(super) async fn take(containerd: &Containerd, job: &str) -> Result<Self> {
        let mut earlier = containerd.leases().await?;
        earlier.retain(|lease| lease.labels.get(JOB_LABEL).is_some_and(|it| it == job));
        let created = Timestamp::now();
        let id = format!("nodeward-{job}-{}", created.as_millisecond());
        let labels =
            [(JOB_LABEL, job.to_owned()), (EXPIRY_LABEL, format!("{:.0}", created + LIFETIME))];
        let labels = labels.map(|(key, value)| (key.to_owned(), value)).into();
        containerd.create_lease(wire::Lease { id: id.clone(), labels, created: None }).await?;
        for lease in earlier {
            for resource in containerd.resources(&lease.id).await? {
                containerd.add_resource(&id, resource).await?;
            }
            containerd.delete_lease(&lease.id).await?;
        }
        Ok(Self { id, created })
    }

    /// The digests of the layers that it keeps, among other names.
    pub(super) async fn contents(&self, containerd: &Containerd) -> Result<HashSet<String>> {
        Ok(containerd.resources(&self.id).await?.into_iter().map(|it| it.id).collect())
    }

    pub(super) fn is_due_for_renewal(&self) -> bool {
        self.created + RENEWED_AFTER < Timestamp::now()
    }

    /// Keeps the layer while it arrives, and when it is whole.
    pub(super) async fn add(&self, containerd: &Containerd, layer: &Descriptor) -> Result<()> {
        for resource in resources(layer) {
            containerd.add_resource(&self.id, resource).await?;
        }
        Ok(())
    }

    pub(super) async fn remove(&self, containerd: &Containerd, layer: &Descriptor) -> Result<()> {
        for resource in resources(layer) {
            containerd.remove_resource(&self.id, resource).await?;
        }
        Ok(())
    }

    pub(super) async fn end(self, containerd: &Containerd) -> Result<()> {
        containerd.delete_lease(&self.id).await
    }
}

fn resources(layer: &Descriptor) -> [Resource; 2] {
    [("ingests", ingest_name(&layer.digest)), ("content", layer.digest.clone())]
        .map(|(kind, id)| Resource { id, kind: kind.to_owned() })
}
