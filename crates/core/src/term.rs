//! Stops a leader's writes at the moment when its term ends.

use std::future::pending;

use http::{Method, Request};
use kube::Client;
use kube::client::Body;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Standbys;

/// The time in which this process leads. [`Election::term`](crate::Election::term) gives it.
#[derive(Clone, Debug)]
pub struct Term {
    end: watch::Receiver<Instant>,
    /// The controllers that it does not include yet.
    standbys: watch::Receiver<Standbys>,
}

impl Term {
    pub(crate) fn until(end: watch::Receiver<Instant>) -> Self {
        Self { end, standbys: watch::Sender::default().subscribe() }
    }

    pub(crate) fn except(self, standbys: watch::Receiver<Standbys>) -> Self {
        Self { standbys, ..self }
    }

    pub(crate) fn includes(&self, controller: &str) -> bool {
        !self.standbys.borrow().contains_key(controller)
    }

    pub(crate) async fn wait_until_it_includes(&self, controller: &str) {
        let mut standbys = self.standbys.clone();
        if standbys.wait_for(|standbys| !standbys.contains_key(controller)).await.is_err() {
            pending::<()>().await;
        }
    }

    /// A client that reads the clock before each write. When a frozen process wakes, its
    /// controllers may run before the election does.
    pub(crate) fn enforce(&self, client: Client) -> Client {
        let (term, namespace) = (self.clone(), client.default_namespace().to_owned());
        let checked = tower::service_fn(move |mut request: Request<Body>| {
            let (client, term) = (client.clone(), term.clone());
            async move {
                term.admit(request.method()).await;
                // For the client below, which must ask again if it makes the request wait.
                request.extensions_mut().insert(term);
                client.send(request).await
            }
        });
        Client::new(checked, namespace)
    }

    /// Never returns for a write after the term's end.
    pub(crate) async fn admit(&self, method: &Method) {
        // No error, which a controller would log and count: it is about to be dropped.
        if method != Method::GET && Instant::now() >= *self.end.borrow() {
            pending::<()>().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use http::Response;
    use tokio::time::{advance, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_reads_pass_once_the_term_is_over() {
        const TERM: Duration = Duration::from_secs(10);
        let server = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
        let end = watch::Sender::new(Instant::now() + TERM);
        let client = Term::until(end.subscribe()).enforce(Client::new(server, "default"));
        let passes = async |method: Method| {
            let request = Request::builder().method(method).body(Body::empty()).unwrap();
            matches!(timeout(TERM, client.send(request)).await, Ok(Ok(_)))
        };
        assert!(passes(Method::POST).await);

        advance(TERM).await;
        for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            assert!(!passes(method).await);
        }
        assert!(passes(Method::GET).await);

        end.send_replace(Instant::now() + TERM);
        assert!(passes(Method::POST).await);
    }
}
