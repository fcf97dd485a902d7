//! Acts on the labels that the ledger says are due, if a fresh read of the cluster agrees.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use nodeward_core::{ApiError, Cache, Context, Counters, Node, text};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::claims::Claims;
use super::held::HeldLabels;
use super::warning::warn;
use super::{Ledger, key, removal};
use crate::{CleanupMode, NAME};

pub(crate) struct Sweeper {
    context: Context,
    nodes: Cache<Node>,
    mode: CleanupMode,
    ledger: Mutex<Ledger>,
    ledger_changed: Notify,
    removed: Counters,
}

impl Sweeper {
    pub(crate) fn new(
        context: &Context,
        nodes: Cache<Node>,
        mode: CleanupMode,
        grace: Duration,
    ) -> Self {
        let removed = context
            .metrics()
            .counters("nodeward_fuse_labels_removed", "Fuse labels removed from nodes");
        removed.add(&[], 0);
        Self {
            context: context.clone(),
            nodes,
            mode,
            ledger: Mutex::new(Ledger::new(grace)),
            ledger_changed: Notify::new(),
            removed,
        }
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        nodeward_core::lock(&self.ledger)
    }

    /// Has [`run`](Self::run) look at the ledger again.
    pub(crate) fn wake(&self) {
        self.ledger_changed.notify_waiters();
    }

    /// Sweeps whenever a key is due. Beside that, so that no sweep delays it, keeps the gauges.
    pub(crate) async fn run(&self) -> ! {
        let sweeps = async {
            loop {
                self.sweep().await;
                self.wait(|| self.ledger().next_due()).await;
            }
        };
        let gauges = async {
            let help = "Fuse labels on nodes that nothing claims";
            let mut orphans = self.context.metrics().gauges("nodeward_fuse_orphan_labels", help);
            let mut held_labels = HeldLabels::new(&self.context, &self.nodes);
            loop {
                self.wait(|| {
                    let ledger = self.ledger();
                    orphans.set(&[], ledger.orphan_labels());
                    held_labels.update(&ledger, Instant::now())
                })
                .await;
            }
        };
        tokio::select! {
            never = sweeps => never,
            never = gauges => never,
        }
    }

    /// Waits until the ledger changes, or until the time that `look` finds in it.
    async fn wait(&self, look: impl FnOnce() -> Option<Instant>) {
        let changed = self.ledger_changed.notified();
        match look() {
            Some(due) => drop(timeout_at(due, changed).await),
            None => changed.await,
        }
    }

    /// One read of the cluster serves all the keys that are due.
    async fn sweep(&self) {
        let started = Instant::now();
        let due = self.ledger().due(started);
        if due.is_empty() {
            return;
        }
        if let Err(error) = self.act(due.clone(), started).await {
            self.context.metrics().retrying(NAME, "node labels", &error);
        }
        for key in &due {
            self.ledger().attempted(key, Instant::now());
        }
    }

    async fn act(&self, mut keys: BTreeSet<String>, started: Instant) -> Result<(), ApiError> {
        let carries_one = |node: &&Arc<Node>| key::on(node).any(|key| keys.contains(key));
        let nodes: Vec<_> = self.nodes.read().values().filter(carries_one).cloned().collect();
        let claims = Claims::read(self.context.client()).await.map_err(|mut error| {
            error.message.push_str("; no label is removed until this works");
            error
        })?;
        keys.retain(|key| claims.of(key).is_empty());
        match self.mode {
            CleanupMode::Report => {
                for key in &keys {
                    self.report(key, &nodes);
                }
                Ok(())
            }
            CleanupMode::Remove => {
                // Asked anew for each node, so that a runtime created meanwhile stops the removal.
                let is_doomed =
                    |key: &str| keys.contains(key) && self.ledger().is_due(key, started);
                let count = |count| self.removed.add(&[], count as u64);
                removal::remove(self.nodes.endpoint(), nodes, is_doomed, count).await
            }
        }
    }

    fn report(&self, label: &str, nodes: &[Arc<Node>]) {
        self.ledger().reported(label);
        let carriers = nodes.iter().filter(|node| key::on(node).any(|key| key == label));
        let names = text::some_of(carriers.map(|node| &node.name), 5);
        if !names.is_empty() {
            let note = format!(
                "nothing claims the label {label} on {names}; it stays because --fuse-cleanup is report"
            );
            warn(&self.context, &self.nodes, label, "OrphanFuseLabel", &note);
        }
    }
}
