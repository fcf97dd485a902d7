//! Kubernetes Events: rate-limited, and sent in the background so that they never delay the work.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::cache::lock;
use crate::{Backoff, Endpoint, Key, Kind, text};

pub(crate) const EVENT: Kind =
    Kind { group: "events.k8s.io", versions: &["v1"], name: "Event", plural: "events" };
const NOTE_LIMIT: usize = 1024;
const QUEUE_LENGTH: usize = 1024;
const ATTEMPTS: usize = 4;
const WINDOW: Duration = Duration::from_secs(300);
const MOST_IN_WINDOW: usize = 10;

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    api_version: String,
    kind: &'static str,
    key: Key,
    uid: String,
}

impl Subject {
    /// An object of the endpoint's kind.
    pub fn new(endpoint: &Endpoint, key: Key, uid: &str) -> Self {
        Self {
            api_version: endpoint.api_version(),
            kind: endpoint.kind().name,
            key,
            uid: uid.to_owned(),
        }
    }
}

/// Publishes Events. In five minutes, one object gets at most ten with the same reason, and none
/// that only repeats the one before.
#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<(String, Value)>,
    limiter: Arc<Mutex<Limiter>>,
}

impl Events {
    pub(crate) fn start(client: &kube::Client) -> Self {
        let (queue, queued) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(deliver(Endpoint::new(client, EVENT), queued));
        Self { queue, limiter: Arc::default() }
    }

    /// Something went as it should.
    pub fn normal(&self, subject: &Subject, reason: &'static str, note: &str) {
        self.publish("Normal", subject, reason, note);
    }

    /// Something needs a look.
    pub fn warning(&self, subject: &Subject, reason: &'static str, note: &str) {
        self.publish("Warning", subject, reason, note);
    }

    fn publish(&self, severity: &str, subject: &Subject, reason: &'static str, note: &str) {
        if !lock(&self.limiter).admits(subject, reason, note, Instant::now()) {
            return;
        }
        let Key { namespace, name } = &subject.key;
        let now = Timestamp::now();
        // Named by us, so that a retry after a lost answer makes no second Event.
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let event = json!({
            "metadata": { "name": format!("{stem}.{:x}", now.as_nanosecond()) },
            "regarding": {
                "apiVersion": subject.api_version, "kind": subject.kind,
                "namespace": namespace, "name": name, "uid": subject.uid,
            },
            "type": severity,
            "reason": reason,
            "action": "Reconcile",
            "note": text::clip(&crate::redact(note), NOTE_LIMIT),
            "eventTime": MicroTime(now),
            "reportingController": "nodeward.dev/nodeward",
            "reportingInstance": "nodeward",
        });
        let namespace = if namespace.is_empty() { "default" } else { namespace };
        if self.queue.try_send((namespace.to_owned(), event)).is_err() {
            tracing::debug!(reason, "dropped an Event: the queue is full");
        }
    }
}

async fn deliver(events: Endpoint, mut queued: mpsc::Receiver<(String, Value)>) {
    while let Some((namespace, event)) = queued.recv().await {
        let mut backoff = Backoff::up_to(Duration::from_secs(2));
        for attempt in 1..=ATTEMPTS {
            match events.within(&namespace).create::<IgnoredAny>(&event).await {
                Err(error) if error.is_transient() && attempt < ATTEMPTS => {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                Err(error) if !error.is_conflict() => {
                    tracing::warn!("{error}");
                    break;
                }
                _ => break,
            }
        }
    }
}

#[derive(Default)]
struct Limiter {
    windows: HashMap<(Subject, &'static str), Window>,
    swept: Option<Instant>,
}

struct Window {
    opened: Instant,
    sent: usize,
    last_note: String,
}

impl Limiter {
    fn admits(
        &mut self,
        subject: &Subject,
        reason: &'static str,
        note: &str,
        now: Instant,
    ) -> bool {
        if self.swept.is_none_or(|swept| now - swept >= WINDOW) {
            self.windows.retain(|_, window| now - window.opened < WINDOW);
            self.swept = Some(now);
        }
        let fresh = || Window { opened: now, sent: 0, last_note: String::new() };
        let window = self.windows.entry((subject.clone(), reason)).or_insert_with(fresh);
        if now - window.opened >= WINDOW {
            *window = fresh();
        }
        let admitted =
            window.sent == 0 || (window.sent < MOST_IN_WINDOW && window.last_note != note);
        if admitted {
            window.sent += 1;
            note.clone_into(&mut window.last_note);
        }
        admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_floods_are_held_back_for_one_window() {
        let subject = Subject {
            api_version: "v1".into(),
            kind: "Node",
            key: Key::default(),
            uid: "u".into(),
        };
        let (mut limiter, start) = (Limiter::default(), Instant::now());
        assert!(limiter.admits(&subject, "Down", "same", start));
        assert!(!limiter.admits(&subject, "Down", "same", start));
        let admitted =
            (0..50).filter(|n| limiter.admits(&subject, "Down", &n.to_string(), start)).count();
        assert_eq!(admitted, MOST_IN_WINDOW - 1);
        assert!(limiter.admits(&subject, "Up", "another reason", start));
        assert!(limiter.admits(&subject, "Down", "same", start + WINDOW));
    }
}
