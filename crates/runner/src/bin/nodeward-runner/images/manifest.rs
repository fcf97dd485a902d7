//! The manifests in containerd's content store.

use anyhow::Result;
use serde::Deserialize;

use super::containerd::Containerd;
use super::wire::Image;

/// Registries need not take a larger one.
pub(super) const LARGEST: u64 = 4 << 20;

/// One platform's image.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
}

#[derive(Deserialize)]
struct Index {
    manifests: Vec<Descriptor>,
}

impl Manifest {
    /// `None` if the blob is something else, or has gone.
    pub(super) async fn read(containerd: &Containerd, digest: &str) -> Result<Option<Self>> {
        Ok(containerd.read(digest).await?.and_then(|blob| serde_json::from_slice(&blob).ok()))
    }

    /// Those of the image's platforms that the node has.
    pub(super) async fn all_of(containerd: &Containerd, image: &Image) -> Result<Vec<Self>> {
        let mut digests = vec![image.target.digest.clone()];
        let mut manifests = Vec::new();
        while let Some(digest) = digests.pop() {
            let blob = containerd.read(&digest).await?.unwrap_or_default();
            match serde_json::from_slice(&blob) {
                Ok(Index { manifests }) => {
                    digests.extend(manifests.into_iter().map(|it| it.digest));
                }
                Err(_) => manifests.extend(serde_json::from_slice(&blob).ok()),
            }
        }
        Ok(manifests)
    }

    /// The name that the runtime gives the image beside its tags, once it is whole.
    pub(super) fn id(&self) -> &str {
        &self.config.digest
    }
}

impl Descriptor {
    /// What a layer takes on the disk: itself, and its unpacked copy. No manifest gives the size
    /// of that, so a compressed one is taken to triple.
    pub(super) fn size_on_disk(&self) -> u64 {
        self.size.saturating_mul(if self.media_type.ends_with("tar") { 2 } else { 4 })
    }
}
