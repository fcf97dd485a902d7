//! Whether the disks have room for an upgrade.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};

use super::{STATE_FOLDER, files};
use crate::host::Host;
use crate::{Profile, Space};

const MIB: u64 = 1 << 20;
/// Room for the runner's copy, the ballast, the journal and data that grows meanwhile.
const SPARE: u64 = 32 * MIB;
/// Where runtimes keep their images. A kubelet watches that disk, and the one of its own data.
const IMAGE_FOLDERS: [&str; 3] = ["/var/lib/containerd", "/var/lib/containers", "/var/lib/docker"];

/// `installs` has each target, with the size of its new file.
pub(super) fn ensure_room(
    host: &dyn Host,
    profile: &Profile,
    installs: &[(&Path, u64)],
    allow_low_disk: bool,
) -> Result<()> {
    let size = |path: &Path| host.entry(path).map_or(0, |entry| entry.size);
    let (state, saved) = (Path::new(STATE_FOLDER), files::all_matching(host, profile.saved())?);
    let mut writes = Vec::new();
    for (target, new_size) in installs {
        writes.extend([
            (files::nearest(host, files::folder_of(target)), *new_size),
            (state, size(target)),
        ]);
    }
    for path in &saved {
        // Once for the backup, and once for the copy that a rollback renames into place.
        writes.extend([(state, size(path)), (files::folder_of(path), size(path))]);
    }
    // By capacity, which an overlay shares with the disk under it, unlike its device.
    let mut needs = BTreeMap::new();
    for (folder, bytes) in writes {
        let space = host.space(folder)?;
        needs.entry(space.capacity).or_insert((folder, space, SPARE)).2 += bytes;
    }
    let watched: BTreeSet<_> =
        watched(profile).filter_map(|folder| Some(host.space(folder).ok()?.capacity)).collect();
    for (folder, space, needed) in needs.into_values() {
        let (folder, free, mebibytes) =
            (folder.display(), space.available / MIB, needed.div_ceil(MIB));
        ensure!(
            space.available >= needed,
            "{folder} has {free} MiB free, and the upgrade needs {mebibytes} MiB"
        );
        ensure!(
            allow_low_disk || !watched.contains(&space.capacity) || space.room() >= needed,
            "the upgrade's {mebibytes} MiB would make the disk of {folder} {}% full, and past {}% a \
             kubelet evicts Pods: free some of it, or annotate a new job with \
             nodeward.dev/allow-low-disk=true (in a release, allow: [LowDisk])",
            space.percent_with(needed),
            Space::EVICTION_PERCENT
        );
    }
    Ok(())
}

/// Names a disk that is all but full. It may still take a small file of root's, but no Pod.
pub(super) fn shortage(host: &dyn Host, profile: &Profile) -> Option<String> {
    [Path::new(STATE_FOLDER)].into_iter().chain(watched(profile)).find_map(|folder| {
        let free = host.space(folder).ok()?.available;
        (free < SPARE)
            .then(|| format!("the disk of {} has only {} MiB free", folder.display(), free / MIB))
    })
}

/// A folder on each disk that a kubelet watches.
fn watched(profile: &Profile) -> impl Iterator<Item = &Path> {
    let data = profile.backup.iter().map(|entry| files::folder_of(Path::new(&entry.path)));
    IMAGE_FOLDERS.into_iter().map(Path::new).chain(data)
}
