//! The client that every request of a process goes through.

mod pacing;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use kube::client::{Body, ClientBuilder};
use kube::core::Status;
use kube::{Client, Config};
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::{Metrics, Term, lock};
use pacing::{Class, Pacing};

/// A client that counts its requests and retries none.
///
/// kube's own retry would sleep through a lease's deadline, or for minutes on a refused eviction.
/// After a `Retry-After`, later requests with that method for that resource wait as asked, for 15
/// seconds at most; those for Leases and evictions never do. A watch that keeps ending is reopened
/// once a second at most.
pub fn connect(mut config: Config, metrics: &Metrics) -> Result<Client, kube::Error> {
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    let requests = metrics.counters("nodeward_api_requests", "Requests sent to the API server");
    let count = tower::layer::layer_fn(|service| {
        let requests = requests.clone();
        ServiceExt::map_request(service, move |request: Request<Body>| {
            requests.add(&[("method", request.method().as_str())], 1);
            request
        })
    });
    Ok(paced(ClientBuilder::try_from(config)?.with_layer(&count).build()))
}

fn paced(client: Client) -> Client {
    let (pacing, namespace) =
        (Arc::<Mutex<Pacing>>::default(), client.default_namespace().to_owned());
    let service = tower::service_fn(move |request| send(client.clone(), pacing.clone(), request));
    Client::new(service, namespace)
}

async fn send(
    client: Client,
    pacing: Arc<Mutex<Pacing>>,
    request: Request<Body>,
) -> Result<Response<Body>, kube::Error> {
    let delay = lock(&pacing).delay(&request, Instant::now());
    if !delay.is_zero() {
        sleep(delay).await;
        if let Some(term) = request.extensions().get::<Term>() {
            term.admit(request.method()).await;
        }
    }
    let class = Class::of(&request);
    let response = client.send(request).await?;
    let status = response.status();
    let may_ask_to_wait = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
    let Some(class) = class.filter(|_| may_ask_to_wait) else {
        return Ok(response);
    };
    let (head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    if let Some(asked) = retry_after(&head.headers, &body, jiff::Timestamp::now()) {
        lock(&pacing).pause(class, asked, Instant::now());
    }
    Ok(Response::from_parts(head, body.into()))
}

/// Kubernetes gives seconds. A proxy in front of it may give a date.
fn retry_after(headers: &http::HeaderMap, body: &[u8], now: jiff::Timestamp) -> Option<Duration> {
    let header = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let seconds = || header?.parse().ok().map(Duration::from_secs);
    let date = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header?).ok()?;
        date.duration_since(now).try_into().ok()
    };
    let details = || {
        let details = serde_json::from_slice::<Status>(body).ok()?.details?;
        Some(Duration::from_secs(details.retry_after_seconds.into()))
    };
    seconds().or_else(date).or_else(details)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use tokio::sync::watch;
    use tokio::time::timeout;

    use super::*;

    #[test]
    fn the_header_may_be_seconds_or_a_date() {
        let seconds = |value: &str| {
            let headers = [(RETRY_AFTER, value.parse().unwrap())].into_iter().collect();
            let asked = retry_after(&headers, b"busy", "2030-01-01T00:00:00Z".parse().unwrap());
            asked.map(|asked| asked.as_secs())
        };
        let values = ["3", "Tue, 01 Jan 2030 00:00:07 GMT", "Mon, 31 Dec 2029 00:00:00 GMT", "-1"];
        assert_eq!(values.map(seconds), [Some(3), Some(7), None, None]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_has_waited_past_the_term_is_not_sent() {
        let busy = tower::service_fn(async |_| {
            let response = Response::builder().status(429).header(RETRY_AFTER, 12);
            Ok::<_, Infallible>(response.body(Body::empty()).unwrap())
        });
        let end = watch::Sender::new(Instant::now() + Duration::from_secs(10));
        let client = Term::until(end.subscribe()).enforce(paced(Client::new(busy, "default")));
        let write = || client.send(Request::post("/api/v1/nodes").body(Body::empty()).unwrap());
        assert!(write().await.is_ok());
        assert!(timeout(Duration::from_secs(60), write()).await.is_err());
    }
}
