//! When a request may be sent: not while the server has asked for a pause, and not as one of a
//! rapid series of watches.

use std::collections::HashMap;
use std::time::Duration;

use http::{Method, Request, Uri};
use tokio::time::Instant;

/// Half of a request's deadline, which includes the wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Lets three equal watches start at once, as those of several controllers do.
const WATCH_BURST: Duration = Duration::from_secs(2);

/// The requests that one `Retry-After` holds back: those with the same method, for any object of the
/// same resource. The server also sends it for a single kind whose storage is not ready.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    method: Method,
    group: String,
    resource: String,
}

impl Class {
    /// `None` for a request that is never held back, and holds back no other.
    pub(super) fn of<B>(request: &Request<B>) -> Option<Self> {
        let segments: Vec<_> = request.uri().path().split('/').collect();
        let (group, rest) = match segments.as_slice() {
            ["", "apis", group, _, rest @ ..] => (*group, rest),
            ["", "api", _, rest @ ..] | rest => ("", rest),
        };
        let rest = match rest {
            ["namespaces", _, within @ ..] if !within.is_empty() => within,
            _ => rest,
        };
        match (group, rest) {
            // A late renewal ends a leader's term. A refused eviction concerns only its own Pod.
            ("coordination.k8s.io", ["leases", ..]) | ("", ["pods", _, "eviction"]) => None,
            _ => Some(Self {
                method: request.method().clone(),
                group: group.to_owned(),
                resource: rest.first().copied().unwrap_or_default().to_owned(),
            }),
        }
    }
}

/// What one client has to wait for.
#[derive(Default)]
pub(super) struct Pacing {
    paused_until: HashMap<Class, Instant>,
    /// For each watch, when its recent openings would be done at one for each interval.
    watches: HashMap<String, Instant>,
}

impl Pacing {
    /// Takes note of a `Retry-After`.
    pub(super) fn pause(&mut self, class: Class, asked: Duration, now: Instant) {
        let until = self.paused_until.entry(class).or_insert(now);
        *until = (now + asked.min(LONGEST_PAUSE)).max(*until);
    }

    /// How long this request must wait. A watch is counted as opened.
    pub(super) fn delay<B>(&mut self, request: &Request<B>, now: Instant) -> Duration {
        self.paused_until.retain(|_, until| *until > now);
        let pause = Class::of(request).and_then(|class| self.paused_until.get(&class));
        let pause = pause.map_or(Duration::ZERO, |until| *until - now);
        let Some(watch) = watch_key(request.uri()) else {
            return pause;
        };
        self.watches.retain(|_, done| *done > now);
        let done = self.watches.entry(watch).or_insert(now);
        let turn = (*done - now).saturating_sub(WATCH_BURST);
        *done += WATCH_INTERVAL;
        pause.max(turn)
    }
}

/// What stays the same when a watch is reopened, or `None` for any other request.
fn watch_key(uri: &Uri) -> Option<String> {
    let mut pairs: Vec<_> = uri.query()?.split('&').collect();
    pairs.retain(|pair| !pair.starts_with("resourceVersion="));
    pairs.contains(&"watch=true").then(|| format!("{}?{}", uri.path(), pairs.join("&")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(line: &str) -> Request<()> {
        let (method, uri) = line.split_once(' ').unwrap();
        Request::builder().method(method).uri(uri).body(()).unwrap()
    }

    #[test]
    fn a_pause_is_bounded_and_covers_one_method_on_one_resource() {
        let (mut pacing, now) = (Pacing::default(), Instant::now());
        let refused = Class::of(&request("POST /api/v1/namespaces/a/pods")).unwrap();
        pacing.pause(refused.clone(), Duration::MAX, now);
        pacing.pause(refused, Duration::from_secs(1), now);
        for (line, delay) in [
            ("POST /api/v1/namespaces/b/pods?fieldManager=x", LONGEST_PAUSE),
            ("GET /api/v1/namespaces/a/pods", Duration::ZERO),
            ("POST /api/v1/namespaces/a/secrets", Duration::ZERO),
            ("POST /api/v1/namespaces/a/pods/one/eviction", Duration::ZERO),
        ] {
            assert_eq!(pacing.delay(&request(line), now), delay, "{line}");
        }
        let later = pacing.delay(&request("POST /api/v1/pods"), now + LONGEST_PAUSE);
        assert_eq!(later, Duration::ZERO);
    }

    #[test]
    fn only_a_series_of_equal_watches_is_slowed() {
        let (mut pacing, now) = (Pacing::default(), Instant::now());
        let mut seconds = |query: &str, at| {
            pacing.delay(&request(&format!("GET /api/v1/pods?{query}")), at).as_secs()
        };
        let series = [1, 2, 3, 4, 5].map(|at| format!("watch=true&resourceVersion={at}"));
        assert_eq!(series.map(|query| seconds(&query, now)), [0, 0, 0, 1, 2]);
        assert_eq!(seconds("watch=true&labelSelector=a", now), 0);
        assert_eq!(seconds("watch=true", now + Duration::from_secs(30)), 0);
    }
}
