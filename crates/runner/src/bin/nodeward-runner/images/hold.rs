//! Makes one owner hold exactly the images that it lists, as far as they fit.
//!
//! The labels go on the name that is the image's id. A pull replaces all labels of a tag.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use nodeward_runner::{Holding, Space};

use super::containerd::Containerd;
use super::manifest::Manifest;
use super::pins;
use super::wire::Image;

/// The snapshotter's name follows. The value is the key of the image's top layer.
const SNAPSHOT_LABEL: &str = "containerd.io/gc.ref.snapshot.";

/// The blobs and unpacked layers of some images, each with its size. Images share them.
#[derive(Clone, Default)]
struct Parts(HashMap<String, u64>);

impl Parts {
    async fn of(containerd: &Containerd, image: &Manifest) -> Result<Self> {
        let mut parts = HashMap::new();
        for layer in &image.layers {
            let blob = containerd.blob(&layer.digest).await?;
            parts.extend(blob.map(|blob| (layer.digest.clone(), blob.size)));
        }
        for (label, mut key) in containerd.blob(image.id()).await?.unwrap_or_default().labels {
            let Some(snapshotter) = label.strip_prefix(SNAPSHOT_LABEL) else { continue };
            while !key.is_empty()
                && let Some((size, parent)) = containerd.snapshot(snapshotter, &key).await?
            {
                parts
                    .insert(format!("{snapshotter}/{}", std::mem::replace(&mut key, parent)), size);
            }
        }
        Ok(Self(parts))
    }

    fn size(&self) -> u64 {
        self.0.values().sum()
    }

    fn size_with(&self, more: &Self) -> u64 {
        let new = more.0.iter().filter(|(key, _)| !self.0.contains_key(*key));
        self.size() + new.map(|(_, size)| size).sum::<u64>()
    }
}

/// `names` are as containerd spells them. All owners together may hold `percent` of the disk. The
/// `runner` is held beside them whatever the limit, or a full disk could keep them from being released.
pub(super) async fn hold(
    containerd: &Containerd,
    (owner, names, runner): (&str, &[String], &str),
    (space, percent): (Space, u8),
) -> Result<Holding> {
    let all = containerd.images().await?;
    let by_name: HashMap<_, _> = all.iter().map(|image| (image.name.as_str(), image)).collect();
    let whole = async |image: Option<&&Image>| -> Result<Option<(&Image, Parts)>> {
        let Some(image) = image else { return Ok(None) };
        for manifest in Manifest::all_of(containerd, image).await? {
            if let Some(by_id) = by_name.get(manifest.id()) {
                return Ok(Some((*by_id, Parts::of(containerd, &manifest).await?)));
            }
        }
        Ok(None)
    };
    let mut held = Parts::default();
    let ours = whole(by_name.get(runner)).await?.map(|(image, _)| image);
    let counts = |image: &&Image| {
        !names.is_empty()
            && pins::is_held_by_others(&image.labels, owner)
            && ours.is_none_or(|ours| ours.name != image.name)
    };
    for image in all.iter().filter(counts) {
        held.0.extend(whole(Some(&image)).await?.into_iter().flat_map(|(_, parts)| parts.0));
    }
    let limit = space.capacity / 100 * u64::from(percent);
    let (mut holding, mut wanted) = (Holding { limit, ..Holding::default() }, held.clone());
    let mut kept = BTreeSet::new();
    for (index, name) in names.iter().enumerate() {
        let Some((image, parts)) = whole(by_name.get(name.as_str())).await? else {
            holding.missing.push(index);
            continue;
        };
        wanted.0.extend(parts.0.clone());
        if held.size_with(&parts) > limit.max(held.size()) {
            holding.over_limit += 1;
        } else if space.room() == 0 && !pins::is_held(&image.labels) {
            // The kubelet would evict Pods in its place.
            holding.without_room += 1;
        } else if set(containerd, image, owner, true).await? {
            held.0.extend(parts.0);
            kept.insert(&image.name);
        } else {
            holding.missing.push(index);
        }
    }
    if let Some(image) = ours.filter(|_| !kept.is_empty()) {
        set(containerd, image, owner, true).await?;
        kept.insert(&image.name);
    }
    for image in all.iter().filter(|image| !kept.contains(&image.name)) {
        set(containerd, image, owner, false).await?;
    }
    holding.missing.truncate(Holding::MOST_MISSING);
    Ok(Holding { needed: wanted.size(), ..holding })
}

/// Returns whether the image is still there.
async fn set(containerd: &Containerd, image: &Image, owner: &str, holds: bool) -> Result<bool> {
    let changes = pins::changes(&image.labels, owner, holds);
    Ok(changes.is_empty() || containerd.label(&image.name, changes).await?)
}
