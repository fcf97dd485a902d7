//! Decides which Events go out now, and which later. No client and no clock.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{Event, Subject};

/// A topic may send this many Events at once,
const BURST: u32 = 10;
/// and then one in each of these.
const INTERVAL: Duration = Duration::from_secs(30);
/// An Event that only repeats its topic's last one is dropped for this long.
const REPEAT_AFTER: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Limiter(HashMap<(Subject, Option<&'static str>), Topic>);

struct Topic {
    /// When it may send a whole burst again.
    rested_at: Instant,
    /// The newest Event, sent or not, and when it came.
    last: (Event, Instant),
    /// How many Events have not been sent. The newest stands for them all.
    held: usize,
}

impl Limiter {
    /// Gives the Event to `send`, or holds it for [`flush`](Self::flush). `send` says whether it had room.
    pub(super) fn offer(&mut self, event: Event, now: Instant, send: impl Fn(Event) -> bool) {
        let key = (event.subject.clone(), event.subject.topic.is_none().then_some(event.reason));
        let repeats = |Topic { last: (last, at), .. }: &Topic| {
            (last.reason, &last.note) == (event.reason, &event.note) && now - *at < REPEAT_AFTER
        };
        let earlier = self.0.get(&key);
        if earlier.is_some_and(repeats) {
            return;
        }
        let (rested_at, held) = earlier.map_or((now, 0), |topic| (topic.rested_at, topic.held));
        let mut topic = Topic { rested_at, last: (event, now), held: held + 1 };
        topic.flush(now, send);
        self.0.insert(key, topic);
    }

    /// Sends the held Events whose time has come, and forgets the topics that have gone quiet.
    pub(super) fn flush(&mut self, now: Instant, send: impl Fn(Event) -> bool) {
        self.0.retain(|_, topic| {
            topic.flush(now, &send);
            topic.held > 0 || now < topic.rested_at || now - topic.last.1 < REPEAT_AFTER
        });
    }
}

impl Topic {
    fn flush(&mut self, now: Instant, send: impl Fn(Event) -> bool) {
        let rested_at = self.rested_at.max(now) + INTERVAL;
        if self.held > 0
            && rested_at - now <= BURST * INTERVAL
            && send(Event { left_out: self.held - 1, ..self.last.0.clone() })
        {
            (self.rested_at, self.held) = (rested_at, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use jiff::Timestamp;

    use super::*;
    use crate::Key;

    struct Case {
        limiter: Limiter,
        now: Instant,
        has_room: bool,
    }

    impl Case {
        fn new() -> Self {
            Self { limiter: Limiter::default(), now: Instant::now(), has_room: true }
        }

        /// What was sent, each as `note+left_out`.
        fn sent(&mut self, act: impl FnOnce(&mut Limiter, &dyn Fn(Event) -> bool)) -> String {
            let (sent, has_room) = (RefCell::new(Vec::new()), self.has_room);
            act(&mut self.limiter, &|event| {
                let text = format!("{}+{}", event.note, event.left_out);
                sent.borrow_mut().extend(has_room.then_some(text));
                has_room
            });
            sent.into_inner().join(" ")
        }

        fn offer(&mut self, topic: Option<&str>, reason: &'static str, note: &str) -> String {
            let subject = Subject {
                api_version: "v1".into(),
                kind: "Node",
                key: Key::default(),
                uid: "u".into(),
                topic: topic.map(Into::into),
            };
            let (note, time, now) = (note.to_owned(), Timestamp::UNIX_EPOCH, self.now);
            let event = Event { subject, severity: "Normal", reason, note, time, left_out: 0 };
            self.sent(|limiter, send| limiter.offer(event, now, send))
        }

        fn wait(&mut self, time: Duration) -> String {
            self.now += time;
            let now = self.now;
            self.sent(|limiter, send| limiter.flush(now, send))
        }
    }

    #[test]
    fn a_flood_is_held_back_and_its_last_event_is_told_later() {
        let mut case = Case::new();
        let sent = (0..50).map(|n| case.offer(Some("a"), "Down", &n.to_string()));
        assert_eq!(sent.filter(|sent| !sent.is_empty()).count(), 10);
        assert_eq!(case.offer(Some("a"), "Up", "up"), "");
        assert_eq!(case.offer(Some("b"), "Down", "another node"), "another node+0");
        assert_eq!(case.wait(INTERVAL / 2), "");
        assert_eq!(case.wait(INTERVAL / 2), "up+40");
        assert_eq!(case.wait(BURST * INTERVAL), "");
        assert!(case.limiter.0.is_empty());
    }

    #[test]
    fn a_repeat_is_dropped_unless_the_topic_has_changed_in_between() {
        let mut case = Case::new();
        for (topic, again) in [(None, ""), (Some("a"), "down+0")] {
            assert_eq!(case.offer(topic, "Down", "down"), "down+0");
            assert_eq!(case.offer(topic, "Down", "down"), "");
            assert_eq!(case.offer(topic, "Up", "up"), "up+0");
            assert_eq!(case.offer(topic, "Down", "down"), again);
        }
        case.wait(REPEAT_AFTER);
        assert_eq!(case.offer(None, "Down", "down"), "down+0");
    }

    #[test]
    fn a_full_queue_loses_no_topic() {
        let mut case = Case { has_room: false, ..Case::new() };
        assert_eq!(case.offer(Some("a"), "Down", "down"), "");
        assert_eq!(case.wait(2 * REPEAT_AFTER), "");
        case.has_room = true;
        assert_eq!(case.wait(Duration::ZERO), "down+0");
    }
}
