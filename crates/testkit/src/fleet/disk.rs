//! A simulated node's disk and the images on it.

use std::collections::HashMap;

use nodeward_runner::Space;

use super::Exit;
use crate::image::digest;

const GIB: u64 = 1 << 30;

/// What a registry holds under a tag.
#[derive(Clone, Debug)]
pub(super) struct Content {
    pub(super) digest: String,
    pub(super) size: u64,
}

impl Content {
    /// With the digest that the reference pins, or else a made-up one.
    pub(super) fn of(image: &str) -> Self {
        let digest =
            image.split_once('@').map_or_else(|| digest(image), |(_, pinned)| pinned.into());
        Self { digest, size: 50 << 20 }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Disk {
    pub(super) space: Space,
    /// The kubelet reports disk pressure when the disk is fuller than this.
    pub(super) eviction_percent: u64,
    /// The digest of each image, by its name in the Pod.
    pub(super) images: HashMap<String, String>,
}

impl Default for Disk {
    fn default() -> Self {
        Self {
            space: Space { capacity: 256 * GIB, available: 200 * GIB },
            eviction_percent: Space::EVICTION_PERCENT,
            images: HashMap::new(),
        }
    }
}

impl Disk {
    /// Gives the digest that the image then has on the node.
    pub(super) fn pull(&mut self, image: &str, content: Content, is_always: bool) -> String {
        match self.images.get(image) {
            Some(held) if !is_always || *held == content.digest => return held.clone(),
            _ => self.space.available = self.space.available.saturating_sub(content.size),
        }
        self.images.insert(image.into(), content.digest.clone());
        content.digest
    }

    pub(super) fn has_pressure(&self) -> bool {
        self.space.percent_with(0) > self.eviction_percent
    }

    /// As `nodeward-runner check --room` ends.
    pub(super) fn measure(&self, needed: u64) -> Exit {
        Exit::new((self.space.room() <= needed).into(), self.space.encode())
    }
}

/// The room that a command of the runner's asks for, if it measures the disk.
pub(super) fn room_asked_by(argv: &[&str]) -> Option<u64> {
    let ["/nodeward-runner", "check", options @ ..] = argv else { return None };
    options.iter().find_map(|option| option.strip_prefix("--room=")?.parse().ok())
}
