//! One pass over the open rollouts: plans those that are due, and starts their requests.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use nodeward_core::clock;

use super::entry::Entry;
use super::rollout::View;
use super::run::{self, Run};
use super::{Done, Engine};
use crate::JobKind;
use crate::plan::World;

/// A list of up to this many Nodes is cheap enough to make before each job.
const SMALL_FLEET: usize = 400;
/// After this long with no change, the Node watch has no backlog.
const NODES_SETTLE: Duration = Duration::from_secs(3);

impl<K: JobKind> Engine<K> {
    /// Gives each rollout that is due its pass. Returns whether any was.
    pub(super) fn pass(&mut self) -> bool {
        self.outages.note(self.freshness().since, clock::now());
        let (shared, now, freshness) = (self.shared.clone(), clock::now(), self.freshness());
        let is_any_loading = self.open.values().any(Entry::is_loading);
        // One that was loading until now has its first pass below, and the others theirs after it.
        let was_any_loading = std::mem::replace(&mut self.was_any_loading, is_any_loading);
        let (fleet, settings) = (shared.nodes.read(), shared.context.settings());
        let (fence, own_node) = (&settings.eligible_nodes, settings.own_node.as_deref());
        let (has_host_network, wall_clock) =
            (shared.options.pods.has_host_network(), Timestamp::now());
        let world =
            World { fleet: &fleet, fence, own_node, has_host_network, freshness, now, wall_clock };
        let lists_before_choosing = fleet.len() <= SMALL_FLEET
            || self.nodes_changed_at.is_some_and(|time| time.elapsed() < NODES_SETTLE);
        let is_due =
            |entry: &Entry<K>| entry.run().is_some_and(|run| run.is_due(now, freshness.since));
        let due = self.open.iter().filter(|(_, entry)| is_due(entry));
        let due: Vec<_> = due.map(|(name, _)| name.clone()).collect();
        for name in &due {
            let Some(mut entry) = self.open.remove(name) else { continue };
            let others = || self.open.values().filter_map(Entry::run);
            let version = entry.run().map(Run::version);
            let newer = others().filter(|other| {
                K::NEWEST_WINS && entry.run().is_some_and(|run| run.gives_way_to(other))
            });
            let view = View {
                newer: &newer.map(Run::as_newer).collect::<Vec<_>>(),
                world,
                pods: self.pods.of_rollout(name),
                is_taken: &|node| others().any(|other| other.has_slot(node)),
                lists_before_choosing,
                is_any_loading: is_any_loading || was_any_loading,
            };
            let output = entry.run_mut().map(|run| run.pass(&view, &self.policies));
            if K::NEWEST_WINS && entry.run().map(Run::version) != version {
                let is_older =
                    |other: &&mut Run<K>| entry.run().is_some_and(|run| other.gives_way_to(run));
                self.runs().filter(is_older).for_each(Run::wake);
            }
            let held = entry.hold().map(|_| entry.job.meta.name.clone());
            self.open.insert(name.clone(), entry);
            self.start_requests(name, output.unwrap_or_default());
            held.inspect(|job| self.look_at_job(job));
        }
        if was_any_loading && !is_any_loading {
            self.runs().for_each(Run::wake);
        }
        self.close_and_load(now);
        !due.is_empty()
    }

    fn start_requests(&mut self, rollout: &str, output: run::Output) {
        for request in output.requests {
            let name = rollout.to_owned();
            self.work
                .spawn(request.map(|completion| Done::Request(name, completion, clock::now())));
        }
        if output.relist.pods
            && let Some(list) = self.pod_lists.request(&self.shared.pods)
        {
            self.work.spawn(list.map(Done::PodsListed));
        }
        if output.relist.nodes
            && let Some(list) = self.node_lists.request(&self.shared.nodes)
        {
            self.work.spawn(list.map(Done::NodesListed));
        }
    }

    fn close_and_load(&mut self, now: Timestamp) {
        let over: Vec<_> = self.open.extract_if(.., |_, entry| entry.is_over()).collect();
        for (name, entry) in over {
            let job = entry.job.meta.name.clone();
            if let Some(ended) = entry.run().filter(|_| K::NEWEST_WINS) {
                self.runs().for_each(|other| other.outlive(ended));
            }
            drop(entry);
            self.look_at_job(&job);
            self.delete_spent_pods(&name);
        }
        // A revision takes over the results of the last, which has yet to store some.
        let ending = self.open.values().filter(|entry| entry.is_stopped());
        let ending: Vec<_> = ending.map(|entry| entry.job.owner(&K::SHAPE).uid).collect();
        for (name, entry) in &mut self.open {
            let is_next =
                entry.job.revision.as_ref().is_some_and(|it| ending.contains(&it.owner.uid));
            if !is_next && let Some(load) = entry.load(now) {
                let name = name.clone();
                self.work.spawn(load.map(|result| Done::Loaded(name, Box::new(result))));
            }
        }
    }
}
