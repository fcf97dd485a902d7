//! What a revision takes over from the last: the images that a node holds, and their size.

use std::borrow::Cow;

use nodeward_api::{DiskFindings, Findings};
use nodeward_rollout::{AtNode, Record};

use super::Prepull;
use super::disk::AMPLE_ROOM;
use crate::spec::Spec;

impl Prepull {
    /// The places of the images that an earlier revision or try has put on the node.
    pub(super) fn held<'a>(&'a self, at: &AtNode<'a>) -> impl Iterator<Item = usize> + use<'a> {
        let arrived = at.status.items.iter().filter(|item| item.failure.is_none());
        arrived.filter_map(|item| self.places.get(&item.name).copied())
    }

    /// Whether the node's turn only asks if its images are still there, as `verifyInterval` has it.
    pub(super) fn is_look(&self, at: &AtNode) -> bool {
        at.status.findings().was_current && (!self.is_refresh || at.status.attempt > 1)
    }
}

pub(super) fn images_of(record: &Record) -> Vec<String> {
    Spec::parse(&record.spec.fields).map(|spec| spec.images).unwrap_or_default()
}

/// No node shows the size of a single image. So a revision learns that of its new images anew, and
/// keeps one figure for all that came before.
pub(super) fn findings(images: &[String], previous: &Record) -> Findings {
    let (earlier, known) = (images_of(previous), &previous.status.findings);
    let size = known.room_to_pass_on(AMPLE_ROOM);
    let kept = images.iter().filter(|image| earlier.contains(image)).count();
    let DiskFindings { samples, earlier: before, replaces, .. } = known.disk;
    let disk = if kept == images.len() && kept == earlier.len() {
        DiskFindings { size, samples, earlier: before, replaces, ..DiskFindings::default() }
    } else if kept == 0 {
        DiskFindings::default()
    } else {
        let whole = if replaces { size.max(before) } else { size + before };
        DiskFindings { earlier: whole, replaces: kept < earlier.len(), ..DiskFindings::default() }
    };
    Findings { disk, ..Findings::default() }
}

fn lacks_earlier(at: &AtNode) -> bool {
    at.findings.disk.earlier > 0 && at.status.items.is_empty() && !at.status.findings().was_current
}

/// How much of what the node writes is not the revision's own.
pub(super) fn size_of_earlier(at: &AtNode) -> u64 {
    if lacks_earlier(at) && !at.findings.disk.replaces { at.findings.disk.earlier } else { 0 }
}

/// With the size of all that this node lacks.
pub(super) fn findings_for<'a>(at: &AtNode<'a>) -> Cow<'a, Findings> {
    let mut findings = Cow::Borrowed(at.findings);
    if lacks_earlier(at) {
        let disk = &mut findings.to_mut().disk;
        disk.size = (disk.size + size_of_earlier(at)).max(disk.earlier);
    }
    findings
}
