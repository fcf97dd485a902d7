//! What the engine does when a job, a record, a Pod or a Node changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use nodeward_api::Phase;
use nodeward_core::{Backoff, Change, Node};

use super::entry::Entry;
use super::owners::Sort;
use super::repairs::{self, Repair};
use super::shared::RecordSummary;
use super::{Done, Engine, pods, telemetry};
use crate::record::record_name;
use crate::{Job, JobKind, TaskPod};

const LONGEST_REPAIR_DELAY: Duration = Duration::from_secs(60);

impl<K: JobKind> Engine<K> {
    pub(super) fn jobs_changed(&mut self, changes: Vec<Change<Job>>) {
        for Change { key, old, new, .. } in changes {
            match (old, new) {
                (Some(old), Some(new)) if new.meta.uid == old.meta.uid => {
                    if !self.shared.owners.is_standing(&new)
                        && let Some(repair) = repairs::after_edit(&old, &new, &K::SHAPE)
                    {
                        self.start_repair(new, repair);
                    }
                }
                (Some(gone), _) => {
                    self.gauges.remove(&key.name);
                    self.open.get_mut(&rollout_of::<K>(&gone)).into_iter().for_each(Entry::stop);
                }
                (None, _) => {}
            }
            self.look_at_job(&key.name);
        }
    }

    pub(super) fn records_changed(&mut self, changes: Vec<Change<RecordSummary>>) {
        for Change { key, old, new, .. } in changes {
            self.wake(&key.name);
            if let Some(owner) = new.or(old).and_then(|record| record.owner.clone()) {
                self.look_at_job(&owner.name);
            }
        }
    }

    /// Opens or stops the rollouts of all that have this name. Counts the job's nodes, and starts the
    /// repair that it needs.
    pub(super) fn look_at_job(&mut self, name: &str) {
        self.look_at_revision(Sort::Desired, name);
        let mut hold = self.look_at_revision(Sort::Job, name);
        let Some(job) = self.shared.jobs.read().get(name).cloned() else {
            return self.repairs.retain(|job, (is_under_way, _)| job != name || *is_under_way);
        };
        let rollout = rollout_of::<K>(&job);
        let is_standing = self.shared.owners.is_standing(&job);
        let is_open = !is_standing && !job.is_finished() && job.meta.deletion_timestamp.is_none();
        if is_open && !self.open.contains_key(&rollout) {
            let entry = Entry::new(self.shared.clone(), rollout.clone(), job.clone());
            self.open.insert(rollout.clone(), entry);
        }
        if let Some(entry) = self.open.get_mut(&rollout) {
            entry.see(job.clone());
            if !is_open {
                entry.stop();
            }
            hold = if is_standing { hold } else { entry.hold() };
        }
        let record = self.shared.summaries.read().get(&rollout).filter(|_| !is_standing).cloned();
        let counted =
            record.as_ref().filter(|it| !matches!(it.phase, Phase::Pending | Phase::Abandoned));
        let listed = job.summary.as_ref().ok().map(|summary| summary.counts);
        if let Some(counts) = counted.map(|record| record.counts).or(listed) {
            let gauges = || telemetry::node_gauges(self.shared.context.metrics());
            let gauges = self.gauges.entry(name.to_owned()).or_insert_with(gauges);
            telemetry::count_nodes(gauges, K::SHAPE.name, name, counts);
        }
        match repairs::needed(&job, &K::SHAPE, record.as_deref(), (hold, is_standing)) {
            Some(repair) => self.start_repair(job, repair),
            None => self.repairs.retain(|job, (is_under_way, _)| job != name || *is_under_way),
        }
    }

    /// The pause follows a success too, which admission may have undone.
    fn start_repair(&mut self, job: Arc<Job>, repair: Repair) {
        let first = (false, Backoff::up_to(LONGEST_REPAIR_DELAY));
        let (is_under_way, backoff) = self.repairs.entry(job.meta.name.clone()).or_insert(first);
        if std::mem::replace(is_under_way, true) {
            return;
        }
        let (shared, pause) = (self.shared.clone(), backoff.next_delay());
        self.work.spawn(async move {
            // A request that fails has been reported, and the next look tries again.
            shared.repair(&job, repair).await.ok();
            tokio::time::sleep(pause).await;
            Done::Repaired(job.meta.name.clone())
        });
    }

    pub(super) fn pods_changed(&mut self, changes: Vec<Change<TaskPod>>) {
        for Change { old, new, .. } in changes {
            for pod in old.iter().chain(&new) {
                self.wake(&pods::rollout_of(pod));
            }
            if let Some(old) = old {
                self.pods.remove(&old, new.as_ref().is_none_or(|new| new.uid != old.uid));
            }
            if let Some(new) = new {
                let pod = self.pods.insert(new);
                self.delete_if_spent(&pods::rollout_of(&pod), pod);
            }
        }
    }

    pub(super) fn delete_spent_pods(&mut self, rollout: &str) {
        for pod in self.pods.of_rollout(rollout).values().flatten().cloned().collect::<Vec<_>>() {
            self.delete_if_spent(rollout, pod);
        }
    }

    /// Every unfinished job has an entry, so a Pod with none belongs to a job that has ended or is gone.
    fn delete_if_spent(&mut self, rollout: &str, pod: Arc<TaskPod>) {
        let is_spent = self.open.get(rollout).is_none_or(|entry| {
            entry.run().is_some_and(|run| run.has_stored_result(pod.address.node()))
        });
        if is_spent && pod.is_job_owned && !pod.is_deleting {
            self.pods.mark_deleted(&pod);
            let shared = self.shared.clone();
            self.work
                .spawn(async move { shared.delete_pod(&pod).map(|()| Done::PodDeleted).await });
        }
    }

    pub(super) fn nodes_changed(&mut self, changes: &[Change<Node>]) {
        let has_changed = |change: &Change<Node>| match (&change.old, &change.new) {
            (Some(old), Some(new)) => !is_same_but_for_heartbeat(old, new),
            _ => true,
        };
        let names: Vec<_> =
            changes.iter().filter(|it| has_changed(it)).map(|it| it.key.name.as_str()).collect();
        if !names.is_empty() {
            self.nodes_changed_at = Some(Instant::now());
            self.runs().for_each(|run| run.note_nodes(&names));
        }
    }
}

fn rollout_of<K: JobKind>(job: &Job) -> String {
    record_name(K::SHAPE.name, &job.meta.name, &job.meta.uid)
}

fn is_same_but_for_heartbeat(old: &Node, new: &Node) -> bool {
    let switches = |node: &Node| {
        let readiness = (node.is_ready(), node.readiness_since, node.lacks_only_network());
        (readiness, node.departing, node.unschedulable, node.has_disk_pressure())
    };
    (&old.uid, &old.kubelet_version, &old.boot_id) == (&new.uid, &new.kubelet_version, &new.boot_id)
        && (old.installation, &old.runtime_version) == (new.installation, &new.runtime_version)
        && switches(old) == switches(new)
        && old.labels == new.labels
        && old.annotations == new.annotations
}
