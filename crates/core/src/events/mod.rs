//! Kubernetes Events: rate-limited, and sent in the background so that they never delay the work.

mod limiter;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::cache::lock;
use crate::{Backoff, Endpoint, Key, Kind, text};
use limiter::Limiter;

pub(crate) const EVENT: Kind =
    Kind { group: "events.k8s.io", versions: &["v1"], name: "Event", plural: "events" };
const NOTE_LIMIT: usize = 1024;
const QUEUE_LENGTH: usize = 1024;
const ATTEMPTS: usize = 4;
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);

/// The object that an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    api_version: String,
    kind: &'static str,
    key: Key,
    uid: String,
    topic: Option<String>,
}

impl Subject {
    /// An object of the endpoint's kind.
    pub fn new(endpoint: &Endpoint, key: Key, uid: &str) -> Self {
        Self {
            api_version: endpoint.api_version(),
            kind: endpoint.kind().name,
            key,
            uid: uid.to_owned(),
            topic: None,
        }
    }

    /// The same object, for the Events that follow the state of one thing, such as one of its nodes.
    /// They have a limit of their own, whatever their reasons, so the last one is always the truth.
    #[must_use]
    pub fn topic(&self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self.clone() }
    }
}

#[derive(Clone)]
struct Event {
    subject: Subject,
    severity: &'static str,
    reason: &'static str,
    note: String,
    time: Timestamp,
    /// How many Events before it were held back, and will not be sent.
    left_out: usize,
}

/// Publishes Events. One object gets ten with the same reason or [topic](Subject::topic) at once,
/// and then one every 30 seconds: the newest of those that were held back. For five minutes, it gets
/// none that only repeats the one before.
#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<Event>,
    limiter: Arc<Mutex<Limiter>>,
}

impl Events {
    pub(crate) fn start(client: &kube::Client) -> Self {
        let (queue, queued) = mpsc::channel(QUEUE_LENGTH);
        let limiter = Arc::<Mutex<Limiter>>::default();
        tokio::spawn(deliver(Endpoint::new(client, EVENT), queued));
        tokio::spawn(flush(limiter.clone(), queue.downgrade()));
        Self { queue, limiter }
    }

    /// Something went as it should.
    pub fn normal(&self, subject: &Subject, reason: &'static str, note: &str) {
        self.publish("Normal", subject, reason, note);
    }

    /// Something needs a look.
    pub fn warning(&self, subject: &Subject, reason: &'static str, note: &str) {
        self.publish("Warning", subject, reason, note);
    }

    fn publish(&self, severity: &'static str, subject: &Subject, reason: &'static str, note: &str) {
        let (subject, note, time) = (subject.clone(), note.to_owned(), Timestamp::now());
        let event = Event { subject, severity, reason, note, time, left_out: 0 };
        let send = |event| self.queue.try_send(event).is_ok();
        lock(&self.limiter).offer(event, Instant::now(), send);
    }
}

impl Event {
    fn to_json(&self) -> Value {
        let Subject { api_version, kind, key: Key { namespace, name }, uid, .. } = &self.subject;
        let left_out = match self.left_out {
            0 => String::new(),
            count => format!(" ({} left out before this one)", text::count(count, "Event")),
        };
        let note = text::clip(&crate::redact(&self.note), NOTE_LIMIT - left_out.len()) + &left_out;
        // Named by us, so that a retry after a lost answer makes no second Event.
        let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        json!({
            "metadata": { "name": format!("{stem}.{:x}", Timestamp::now().as_nanosecond()) },
            "regarding": {
                "apiVersion": api_version, "kind": kind,
                "namespace": namespace, "name": name, "uid": uid,
            },
            "type": self.severity,
            "reason": self.reason,
            "action": "Reconcile",
            "note": note,
            "eventTime": MicroTime(self.time),
            "reportingController": "nodeward.dev/nodeward",
            "reportingInstance": "nodeward",
        })
    }
}

/// Ends with the last [`Events`].
async fn flush(limiter: Arc<Mutex<Limiter>>, queue: mpsc::WeakSender<Event>) {
    loop {
        tokio::time::sleep(FLUSH_INTERVAL).await;
        let Some(queue) = queue.upgrade() else {
            return;
        };
        lock(&limiter).flush(Instant::now(), |event| queue.try_send(event).is_ok());
    }
}

async fn deliver(events: Endpoint, mut queued: mpsc::Receiver<Event>) {
    while let Some(event) = queued.recv().await {
        let namespace = &event.subject.key.namespace;
        let events = events.within(if namespace.is_empty() { "default" } else { namespace });
        let (event, mut backoff) = (event.to_json(), Backoff::up_to(Duration::from_secs(2)));
        for attempt in 1..=ATTEMPTS {
            match events.create::<IgnoredAny>(&event).await {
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
