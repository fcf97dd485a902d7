//! Keeps work from filling disks: learns its size from the nodes, and watches for disk pressure.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use nodeward_api::{Cause, DiskFindings, Halt, Wait};
use nodeward_core::Node;
use nodeward_core::task::Outcome;

use super::{Pass, TIME_TO_RETURN, first_few};
use crate::{Disk, Observation, Progress, SizeHint, Task};

const ENOUGH_SAMPLES: u8 = DiskFindings::ENOUGH_SAMPLES;
/// The kubelet samples its disk, and then reports, about every 10 s each.
const WATCHED_FOR: SignedDuration = SignedDuration::from_secs(60);
const MOST_PRESSED: usize = 3;
/// A node whose disk filled by less had the images already.
const LEAST_SIZE: u64 = 1 << 20;
/// By less than this, a disk also fills with logs, or with one small image that the node lacked.
const TELLING_SIZE: u64 = 64 << 20;

#[derive(Debug, Default)]
pub(super) struct Disks {
    /// The nodes with a slot.
    at_work: HashMap<String, AtWork>,
    /// The nodes that have just ended.
    watched: BTreeMap<String, Watched>,
    /// The node that was last sent to show the size, although it has little room.
    pub(super) first_to_try: Option<String>,
}

#[derive(Clone, Copy, Debug)]
struct AtWork {
    /// Pressure that was there before is not our doing.
    had_pressure: bool,
    disk: Option<Disk>,
}

#[derive(Clone, Copy, Debug)]
struct Watched {
    until: Timestamp,
    room: u64,
    /// Whether the job's end waits for it.
    is_awaited: bool,
}

impl Disks {
    pub(super) fn stop_work(&mut self, node: &str) {
        self.at_work.remove(node);
    }
}

impl<T: Task> Pass<'_, T> {
    /// Whether nodes with little room must wait for another to show the size.
    pub(super) fn awaits_size(&self) -> bool {
        self.inputs.task.size_hint().is_some() && !self.memory.findings.is_size_known()
    }

    pub(super) fn take_known_size(&mut self) {
        let (size, samples) = match self.inputs.task.size_hint() {
            Some(SizeHint::KnownSize(size)) => (size, ENOUGH_SAMPLES),
            Some(SizeHint::LeastSize(size)) => (size, 0),
            None => return,
        };
        let disk = &mut self.memory.findings.disk;
        (disk.size, disk.samples) = (disk.size.max(size), disk.samples.max(samples));
    }

    /// For a node that gets or has a slot. Returns whether its work has brought disk pressure.
    pub(super) fn note_disk(&mut self, node: &Node, disk: Option<Disk>) -> bool {
        if self.inputs.task.size_hint().is_none() {
            return false;
        }
        // A kubelet under pressure starts no Pod, so pressure beside a Pod that ran came after it.
        let had_pressure = matches!(disk, None | Some(Disk::Silent | Disk::Short { .. }));
        let first = AtWork { had_pressure, disk };
        let work = self.memory.disks.at_work.entry(node.name.clone()).or_insert(first);
        work.disk = disk;
        work.had_pressure &= node.has_disk_pressure();
        self.memory.findings.disk.has_unmeasured_nodes |= disk == Some(Disk::Unmeasured);
        matches!(disk, Some(Disk::Writing { .. } | Disk::Unmeasured))
            && node.has_disk_pressure()
            && !work.had_pressure
    }

    /// The size errs on the large side: a node that had some layers already shows too little.
    pub(super) fn learn_size(&mut self, observation: &Observation) {
        let (Some(Disk::Written { size, .. }), Progress::Ended(outcome, _)) =
            (observation.disk, &observation.progress)
        else {
            return;
        };
        let disk = &mut self.memory.findings.disk;
        let samples = match size {
            ..LEAST_SIZE => 0,
            TELLING_SIZE.. if *outcome == Outcome::Succeeded => ENOUGH_SAMPLES,
            _ => 1,
        };
        disk.samples = disk.samples.saturating_add(samples).min(ENOUGH_SAMPLES);
        disk.size = disk.size.max(size);
    }

    pub(super) fn note_end_of_writing(&mut self, name: &str, outcome: Outcome) {
        let (room, is_tight) = match self.memory.disks.at_work.remove(name) {
            Some(AtWork { had_pressure: false, disk: Some(disk) }) => match disk {
                Disk::Written { room, is_tight, .. } => (room, is_tight),
                Disk::Writing { room } => (room, true),
                Disk::Unmeasured => (0, true),
                Disk::Silent | Disk::Short { .. } => return,
            },
            _ => return,
        };
        let is_awaited = is_tight && outcome == Outcome::Succeeded;
        self.memory.findings.disk.has_tight_nodes |= is_awaited;
        let watched = Watched { until: self.now() + WATCHED_FOR, room, is_awaited };
        self.memory.disks.watched.insert(name.to_owned(), watched);
    }

    /// Takes up the watch of a node whose success another process has stored.
    pub(super) fn resume_watch_of_disk(&mut self, node: &Node, ended: Timestamp) {
        let (disk, until) = (&self.memory.findings.disk, ended + WATCHED_FOR);
        // The findings are stored before the slices.
        if disk.pressed.contains_key(&node.name) {
            self.relapse(&node.name, Cause::DiskPressure.into());
        } else if self.now() < until {
            let watched = Watched { until, room: 0, is_awaited: disk.has_tight_nodes };
            self.memory.disks.watched.insert(node.name.clone(), watched);
        }
    }

    /// Fails the nodes that come under disk pressure soon after their work.
    pub(super) fn watch_disks(&mut self) {
        let (fleet, now) = (self.inputs.world.fleet, self.now());
        let is_watched = self.inputs.task.size_hint().is_some();
        let watched = &mut self.memory.disks.watched;
        // A minute whose end we could not see lasts until our first look after it.
        let watching_since = self.inputs.world.freshness.since;
        let is_over = |watched: &Watched| watched.until <= now && watching_since.is_some();
        watched.retain(|_, watched| {
            is_watched && !(is_over(watched) && watching_since < Some(watched.until))
        });
        let pressed = watched
            .extract_if(.., |name, _| fleet.get(name).is_some_and(|node| node.has_disk_pressure()));
        let pressed: Vec<_> = pressed.collect();
        watched.retain(|_, watched| !is_over(watched));
        for (name, Watched { room, .. }) in pressed {
            self.relapse(&name, Cause::DiskPressure.into());
            // Any more come while the job halts.
            if self.memory.findings.disk.pressed.len() < MOST_PRESSED {
                self.memory.findings.disk.pressed.insert(name, room);
            }
        }
        let pressed = &self.memory.findings.disk.pressed;
        if is_watched && pressed.len() >= MOST_PRESSED {
            self.fail(Halt::DiskPressure { names: first_few(pressed.keys()) });
        }
    }

    /// Whether the job's end must wait for a node that may yet come under pressure.
    pub(super) fn awaits_disks(&mut self) -> bool {
        let awaited = self.memory.disks.watched.values().filter(|watched| watched.is_awaited);
        let until = awaited.map(|watched| watched.until).max();
        if let Some(until) = until.filter(|until| *until > self.now()) {
            self.wake_at(until);
            self.waits.push(Wait::Disks { until });
        }
        until.is_some()
    }

    /// Whether a node that is at work can be expected to show the size. One that is down, silent for
    /// a minute or half way to its timeout cannot.
    pub(super) fn expects_size(&mut self) -> bool {
        let (world, half) = (self.inputs.world, self.inputs.terms.timeout / 2);
        let stalls_at = |(name, clock): (&String, &Option<Timestamp>)| {
            world.fleet.get(name).filter(|node| node.is_ready())?;
            let work = self.memory.disks.at_work.get(name);
            let is_silent = work.is_some_and(|work| work.disk == Some(Disk::Silent));
            let patience = if is_silent { half.min(TIME_TO_RETURN) } else { half };
            Some(clock.map_or(world.now, |since| since + world.freshness.lost_for) + patience)
        };
        let last = self.memory.slots.iter().filter_map(stalls_at).max();
        let last = last.filter(|time| *time > world.now);
        if let Some(time) = last {
            self.wake_at(time);
        }
        last.is_some()
    }
}
