//! What becomes of one request on its way through the proxy.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::atomic::{AtomicBool, Ordering},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use kube::{Client, client::Body};
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Exchange, RetryAfter, WriteFault};

type Reply = StreamBody<BoxStream<'static, Result<Frame<Bytes>>>>;

#[derive(Clone, Copy)]
pub(super) enum WatchFault {
    Expire,
    Stall,
    End,
}

pub(super) struct Relay {
    upstream: Client,
    /// The share of writes that fail, and what picks them.
    dice: Mutex<Option<(f64, StdRng)>>,
    /// By the end of a path.
    throttles: Mutex<BTreeMap<String, RetryAfter>>,
    pub(super) is_closing_watches: AtomicBool,
    pub(super) delete_delay: watch::Sender<Duration>,
    pub(super) is_cut: watch::Sender<bool>,
    /// Each new value strikes the watches that are open at that moment.
    pub(super) watches: watch::Sender<WatchFault>,
    pub(super) log: watch::Sender<Vec<Exchange>>,
}

impl Relay {
    pub(super) fn new(upstream: Client) -> Self {
        Self {
            upstream,
            dice: Mutex::default(),
            throttles: Mutex::default(),
            is_closing_watches: AtomicBool::default(),
            delete_delay: watch::Sender::default(),
            is_cut: watch::Sender::default(),
            watches: watch::Sender::new(WatchFault::Expire),
            log: watch::Sender::default(),
        }
    }

    pub(super) fn load_dice(&self, share: f64, random: StdRng) {
        *self.dice() = Some((share, random));
    }

    /// An error breaks the connection.
    pub(super) async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Reply>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        // A task of its own, because a request does not turn back when its sender dies.
        tokio::spawn(self.pass_on(request)).await?
    }

    async fn pass_on(self: Arc<Self>, request: Request<Bytes>) -> Result<Response<Reply>> {
        let fault = (request.method() != Method::GET).then(|| self.draw()).flatten();
        let content_type = request.headers().get(header::CONTENT_TYPE);
        let content_type = content_type.map_or(Ok(""), |value| value.to_str())?;
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let faults = self.watches.subscribe();
        let mut place = 0;
        self.log.send_modify(|log| {
            place = log.len();
            log.push(Exchange {
                method: request.method().clone(),
                path: path.to_owned(),
                query: query.to_owned(),
                arrived: Instant::now(),
                content_type: content_type.to_owned(),
                body: request.body()[..].into(),
                fault,
                answer: None,
            });
        });
        let delay = *self.delete_delay.borrow();
        if request.method() == Method::DELETE && !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.link().await;
        if let Some(WriteFault::Refused(code)) = fault {
            let reply = whole(line(&refusal(code, "the proxy refuses this write")));
            return Ok(Response::builder().status(code).body(reply)?);
        }
        let throttle = self.throttles().extract_if(.., |end, _| path.ends_with(end)).next();
        if let Some((_, retry_after)) = throttle {
            return too_many_requests(retry_after);
        }
        let is_watch = is_watch(query);
        if is_watch && self.is_closing_watches.load(Ordering::Relaxed) {
            return Ok(Response::new(whole(Bytes::new())));
        }
        let response = self.upstream.send(request.map(Body::from)).await?;
        let (head, body) = response.into_parts();
        self.log.send_modify(|log| log[place].answer = Some(head.status.as_u16()));
        ensure!(fault.is_none(), "the reply is lost");
        self.link().await;
        let reply = if is_watch && head.status.is_success() {
            self.follow(body, faults)
        } else {
            whole(body.collect_bytes().await?)
        };
        Ok(Response::from_parts(head, reply))
    }

    /// Passes on whole lines only, so that an error can be put between two of them.
    fn follow(self: Arc<Self>, body: Body, faults: watch::Receiver<WatchFault>) -> Reply {
        let open = Some((self, body.into_data_stream(), faults, Vec::new()));
        let lines = stream::try_unfold(open, |open| async {
            let Some((relay, mut chunks, mut faults, mut unsent)) = open else {
                return Ok(None);
            };
            while !unsent.ends_with(b"\n") {
                tokio::select! {
                    biased;
                    _ = faults.changed() => {
                        let fault = *faults.borrow();
                        let status = match fault {
                            WatchFault::Expire => refusal(410, "too old resource version"),
                            WatchFault::Stall => pending().await,
                            WatchFault::End => return Ok(None),
                        };
                        return Ok(Some((line(&json!({"type": "ERROR", "object": status})), None)));
                    }
                    chunk = chunks.next() => match chunk {
                        Some(chunk) => unsent.extend_from_slice(&chunk?),
                        None => return Ok(None),
                    },
                }
            }
            relay.link().await;
            let open = Some((relay, chunks, faults, Vec::new()));
            anyhow::Ok(Some((Bytes::from(unsent), open)))
        });
        StreamBody::new(lines.map_ok(Frame::data).boxed())
    }

    async fn link(&self) {
        // `self` holds the sender, so the channel is open.
        self.is_cut.subscribe().wait_for(|cut| !cut).await.ok();
    }

    fn draw(&self) -> Option<WriteFault> {
        let mut dice = self.dice();
        let (share, random) = dice.as_mut()?;
        let fault = WriteFault::ALL.choose(random).copied();
        fault.filter(|_| random.random_bool(*share))
    }

    pub(super) fn throttles(&self) -> MutexGuard<'_, BTreeMap<String, RetryAfter>> {
        self.throttles.lock().expect("no holder of the lock panics")
    }

    fn dice(&self) -> MutexGuard<'_, Option<(f64, StdRng)>> {
        self.dice.lock().expect("no holder of the lock panics")
    }
}

pub(super) fn is_watch(query: &str) -> bool {
    query.split('&').any(|pair| pair == "watch=true")
}

fn too_many_requests(retry_after: RetryAfter) -> Result<Response<Reply>> {
    let mut response = Response::builder().status(429);
    let mut status = refusal(429, "the proxy has too many requests");
    match retry_after {
        RetryAfter::Header(seconds) => response = response.header(header::RETRY_AFTER, seconds),
        RetryAfter::Details(seconds) => status["details"] = json!({"retryAfterSeconds": seconds}),
    }
    Ok(response.body(whole(line(&status)))?)
}

fn refusal(code: u16, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message})
}

fn line(value: &Value) -> Bytes {
    format!("{value}\n").into()
}

fn whole(bytes: Bytes) -> Reply {
    StreamBody::new(stream::iter([Ok(Frame::data(bytes))]).boxed())
}
