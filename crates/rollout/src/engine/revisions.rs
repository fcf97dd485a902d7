//! Keeps one rollout open for the current revision of each release, set and standing job.

use std::collections::BTreeSet;
use std::sync::Arc;

use nodeward_core::Change;

use super::Engine;
use super::entry::Entry;
use super::owners::Sort;
use super::run::Run;
use crate::record::record_name;
use crate::{DesiredObject, JobKind, POLICY_ANNOTATION};

impl<K: JobKind> Engine<K> {
    pub(super) fn desired_changed(&mut self, changes: &[Change<DesiredObject>]) {
        let mut names: BTreeSet<_> = changes.iter().map(|it| it.key.name.clone()).collect();
        let version = |it: &Arc<DesiredObject>| {
            let meta = &it.object.meta;
            (meta.uid.clone(), meta.generation, meta.deletion_timestamp)
        };
        let is_edit = |it: &Change<_>| it.old.as_ref().map(version) != it.new.as_ref().map(version);
        // What one release selects decides what is left to the others.
        if K::NEWEST_WINS && changes.iter().any(is_edit) {
            let all = self.shared.owners.desired.read();
            names.extend(all.values().map(|it| it.object.meta.name.clone()));
        }
        for name in names {
            self.look_at_revision(Sort::Desired, &name);
        }
    }

    pub(super) fn policies_changed(&mut self) {
        self.runs().for_each(Run::reread);
        if K::DESIRED.is_some_and(|own| own.takes_standing) {
            let jobs = self.shared.jobs.read();
            for job in jobs.values().filter(|job| job.annotation(POLICY_ANNOTATION).is_some()) {
                self.look_at_job(&job.meta.name);
            }
            for desired in self.shared.owners.desired.read().values() {
                self.shared.reports.request(Sort::Desired, &desired.object.meta.name);
            }
        }
    }

    /// Stops the owner's earlier revisions and opens its current one. Gives why that is held, if it is.
    pub(super) fn look_at_revision(&mut self, sort: Sort, name: &str) -> Option<String> {
        let owners = &self.shared.owners;
        let desired = owners.get(sort, name);
        let job = desired.as_ref().and_then(|desired| {
            let mut rivals = if K::NEWEST_WINS { owners.all(sort) } else { Vec::new() };
            let subjects = self.shared.subjects_of(desired.as_job());
            rivals.retain(|other| subjects.overlaps(&self.shared.subjects_of(other.as_job())));
            Some(Arc::new(desired.job_of(desired.current()?, &rivals)))
        });
        let mut is_known = desired.is_some();
        for entry in self.open.values_mut().filter(|entry| entry.is_revision_of(sort, name)) {
            is_known = true;
            if job.as_ref().is_none_or(|job| job.meta.uid != entry.job.meta.uid) {
                entry.stop();
            }
        }
        if is_known {
            self.shared.reports.request(sort, name);
        }
        let job = job?;
        let rollout = record_name(K::SHAPE.name, name, &job.meta.uid);
        let new = || Entry::new(self.shared.clone(), rollout.clone(), job.clone());
        let entry = self.open.entry(rollout.clone()).or_insert_with(new);
        entry.see(job);
        entry.hold()
    }
}
