//! Finds the kubelet's pulls of a job's images. Each pull has a lease, which lists what it has fetched.

use std::collections::{HashMap, HashSet};
use std::fs;

use anyhow::Result;

use super::containerd::Containerd;
use super::lease::may_be_of_pull;
use super::manifest::{self, Manifest};
use super::wire::Labels;

/// The registry's host follows, with no port. The value lists the repositories that a blob came from.
const SOURCE_LABEL: &str = "containerd.io/distribution.source.";
const INGEST_FOLDER: &str = "/io.containerd.content.v1.content/ingest/";

pub(super) struct Pulls {
    /// Each as `host/path`.
    repositories: HashSet<String>,
    /// The leases whose manifest has been found.
    known: HashSet<String>,
    /// Blobs of our repositories, each with the manifest that it is.
    blobs: HashMap<String, Option<Manifest>>,
}

impl Pulls {
    pub(super) fn of(repositories: impl IntoIterator<Item = String>) -> Self {
        let repositories = repositories.into_iter().collect();
        Self { repositories, known: HashSet::new(), blobs: HashMap::new() }
    }

    /// Whether the last look saw a pull of ours under way.
    pub(super) fn is_any_active(&self) -> bool {
        !self.known.is_empty()
    }

    /// The next look reports the pulls that are under way once more.
    pub(super) fn forget(&mut self) {
        self.known.clear();
    }

    /// The pulls that have begun since the last look: the lease of each, and its image.
    pub(super) async fn look(
        &mut self,
        containerd: &Containerd,
    ) -> Result<Vec<(String, Manifest)>> {
        let (leases, started) = (containerd.leases().await?, containerd.started());
        let leases = leases.into_iter().filter(|lease| may_be_of_pull(lease, started));
        let leases: HashSet<_> = leases.map(|lease| lease.id).collect();
        self.known.retain(|id| leases.contains(id));
        let mut begun = Vec::new();
        for lease in &leases - &self.known {
            if let Some(manifest) = self.manifest_of(containerd, &lease).await? {
                self.known.insert(lease.clone());
                begun.push((lease, manifest));
            }
        }
        Ok(begun)
    }

    async fn manifest_of(
        &mut self,
        containerd: &Containerd,
        lease: &str,
    ) -> Result<Option<Manifest>> {
        let resources = containerd.resources(lease).await?;
        for digest in resources.into_iter().filter(|it| it.kind == "content").map(|it| it.id) {
            // A blob gets its source a moment after it has arrived, so a miss is not remembered.
            if !self.blobs.contains_key(&digest)
                && let Some(blob) = containerd.blob(&digest).await?
                && blob.size <= manifest::LARGEST
                && self.is_ours(&blob.labels)
            {
                self.blobs.insert(digest.clone(), Manifest::read(containerd, &digest).await?);
            }
            if let Some(Some(manifest)) = self.blobs.get(&digest) {
                return Ok(Some(manifest.clone()));
            }
        }
        Ok(None)
    }

    fn is_ours(&self, labels: &Labels) -> bool {
        labels.iter().any(|(key, paths)| {
            key.strip_prefix(SOURCE_LABEL).is_some_and(|host| {
                paths.split(',').any(|path| self.repositories.contains(&format!("{host}/{path}")))
            })
        })
    }
}

/// containerd has no call that cancels a pull. One whose lease is deleted fails at the end of its
/// current layer, and until then writes to a deleted file. This empties such files, which can never
/// become a blob, and returns whether there are any.
pub(super) async fn empty_stopped_downloads(containerd: &Containerd) -> Result<bool> {
    let mut is_any_open = false;
    for entry in fs::read_dir(format!("/proc/{}/fd", containerd.process_id().await?))?.flatten() {
        let is_stopped = |link: &str| {
            let target = fs::read_link(link).unwrap_or_default();
            target
                .to_str()
                .is_some_and(|it| it.contains(INGEST_FOLDER) && it.ends_with("/data (deleted)"))
        };
        // containerd may reuse the number at any time, so the file is judged again once we have it open.
        if entry.path().to_str().is_some_and(is_stopped)
            && let Ok(file) = fs::File::options().write(true).open(entry.path())
            && is_stopped(&format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)))
        {
            file.set_len(0)?;
            is_any_open = true;
        }
    }
    Ok(is_any_open)
}
