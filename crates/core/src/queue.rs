//! A work queue for controllers that reconcile many small objects.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

use crate::{ApiError, Backoff, Metrics};

const MOST_AT_ONCE: usize = 16;
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);

/// How a pass ended: when it wants another, if ever, or the request that failed.
pub type Pass = Result<Option<Instant>, ApiError>;

/// Keys that want a pass, and the passes under way: one for a key at a time, and sixteen in all.
/// A pass that fails is logged, counted and repeated with backoff.
pub struct Queue<K> {
    controller: &'static str,
    metrics: Metrics,
    due: BTreeMap<K, Instant>,
    /// The entries of `due` that have no pass under way, the earliest first.
    line: BTreeSet<(Instant, K)>,
    busy: BTreeMap<K, Instant>,
    passes: FuturesUnordered<BoxFuture<'static, (K, Pass)>>,
    failing: BTreeMap<K, Backoff>,
}

impl<K: Clone + Display + Ord + Send + 'static> Queue<K> {
    /// An empty queue, whose passes count towards this controller's metrics.
    pub fn new(controller: &'static str, metrics: &Metrics) -> Self {
        Self {
            controller,
            metrics: metrics.clone(),
            due: BTreeMap::new(),
            line: BTreeSet::new(),
            busy: BTreeMap::new(),
            passes: FuturesUnordered::new(),
            failing: BTreeMap::new(),
        }
    }

    /// Asks for a pass now.
    pub fn add(&mut self, key: K) {
        self.add_at(key, Instant::now());
    }

    /// Asks for a pass at `when`. Of two requests for one key, only the earlier is kept.
    pub fn add_at(&mut self, key: K, when: Instant) {
        let due = self.due.entry(key.clone()).or_insert(when);
        self.line.remove(&(*due, key.clone()));
        *due = when.min(*due);
        if !self.busy.contains_key(&key) {
            self.line.insert((*due, key));
        }
    }

    /// Drives the passes under way until a key is due and there is room for it. Safe to cancel.
    pub async fn next(&mut self) -> K {
        loop {
            let first = self.line.first().filter(|_| self.busy.len() < MOST_AT_ONCE).cloned();
            let now = Instant::now();
            match first {
                Some(entry) if entry.0 <= now => {
                    self.line.remove(&entry);
                    self.due.remove(&entry.1);
                    return entry.1;
                }
                _ => tokio::select! {
                    Some((key, pass)) = self.passes.next() => self.finish(key, pass),
                    () = sleep_until(first.as_ref().map_or(now, |entry| entry.0)), if first.is_some() => {}
                    else => std::future::pending().await,
                },
            }
        }
    }

    /// Starts the pass for the key that [`Self::next`] has just given.
    pub fn start(&mut self, key: K, pass: impl Future<Output = Pass> + Send + 'static) {
        if let Some(&due) = self.due.get(&key) {
            self.line.remove(&(due, key.clone()));
        }
        self.busy.insert(key.clone(), Instant::now());
        self.passes.push(Box::pin(async move { (key, pass.await) }));
    }

    fn finish(&mut self, key: K, pass: Pass) {
        if let Some(started) = self.busy.remove(&key) {
            self.metrics.reconciled(self.controller, started.elapsed());
        }
        let again = match pass {
            Ok(again) => {
                self.failing.remove(&key);
                again
            }
            Err(error) => {
                self.metrics.retrying(self.controller, &key, &error);
                let backoff =
                    self.failing.entry(key.clone()).or_insert(Backoff::up_to(LONGEST_RETRY_DELAY));
                Some(Instant::now() + backoff.next_delay())
            }
        };
        if let Some(when) = again.or(self.due.get(&key).copied()) {
            self.add_at(key, when);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn queue() -> Queue<usize> {
        Queue::new("test", &Metrics::default())
    }

    #[tokio::test]
    async fn requests_for_one_key_merge_into_the_earliest() {
        let mut queue = queue();
        queue.add_at(1, Instant::now() + Duration::from_secs(3600));
        assert_eq!(queue.next().now_or_never(), None);
        queue.add(1);
        queue.add(1);
        assert_eq!(queue.next().now_or_never(), Some(1));
        assert_eq!(queue.next().now_or_never(), None);
    }

    #[tokio::test]
    async fn a_key_waits_for_its_own_pass_and_for_no_other() {
        let mut queue = queue();
        let (finish, finished) = tokio::sync::oneshot::channel::<()>();
        queue.start(1, finished.map(|_| Ok(None)));
        queue.add(1);
        queue.add(2);
        assert_eq!(queue.next().await, 2);
        assert_eq!(queue.next().now_or_never(), None);
        drop(finish);
        assert_eq!(queue.next().await, 1);
    }

    #[tokio::test]
    async fn a_full_queue_gives_out_nothing() {
        let mut queue = queue();
        (0..MOST_AT_ONCE).for_each(|key| queue.start(key, std::future::pending()));
        queue.add(MOST_AT_ONCE);
        assert_eq!(queue.next().now_or_never(), None);
    }
}
