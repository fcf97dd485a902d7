//! A kube-runtime `Controller` of Domains.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::core::DeserializeGuard;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use nodeward_core::{ApiError, Backoff, BoxError, Cache, Context, Node, Query, lock};
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::NAME;
use crate::domain::{DOMAIN, Domain, NAMESPACE, NodeStatus, Status};
use crate::members::{Members, Membership};
use crate::plan::{Difference, status_patch};
use crate::report::Report;
use crate::standby::Standby;
use crate::strays::Strays;
use crate::token::{self, Token};

/// How long a heartbeat may wait for a change that is worth a write.
const HEARTBEAT_BATCH: Duration = Duration::from_secs(60);
const DOMAINS_AT_ONCE: u16 = 16;
/// kube gives up on a watch that outlives this, so it bounds a silent stall.
const WATCH_SECONDS: u32 = 30;
/// kube tells only of failures, and tries a failed watch again within this time.
const WATCH_RECOVERY: Duration = Duration::from_secs(60);
const RETRIES: Backoff = Backoff::up_to(Duration::from_secs(30));

/// Without the guard, one Domain that does not decode would fail the list of all.
type Guarded = DeserializeGuard<Domain>;

struct State {
    context: Context,
    namespaces: Cache<IgnoredAny>,
    membership: Membership,
    is_standing_by: watch::Receiver<bool>,
    memories: Mutex<HashMap<String, Arc<Mutex<Memory>>>>,
    /// When the watch of Domains last failed.
    watch_failed: Mutex<Option<Instant>>,
}

/// What lasts from one reconcile of a Domain to the next.
struct Memory {
    report: Report,
    heartbeats_due: Option<Instant>,
    /// The resourceVersion that our last write replaced.
    overwritten: Option<String>,
    retries: Backoff,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot make a token: {0}")]
    Token(#[from] getrandom::Error),
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub(crate) async fn run(context: Context) -> Result<(), BoxError> {
    // No reconcile may run before these are known: it would empty a list, or write beside Kuscia.
    let (nodes, namespaces, standby) = tokio::try_join!(
        context.nodes(),
        Cache::start(context.endpoint(NAMESPACE), Query::default().metadata_only()),
        Standby::start(&context),
    )?;
    let (membership, changed_members) = Membership::follow(&nodes);
    // A Domain and its Namespace have the same name.
    let changed_namespaces =
        namespaces.subscribe().into_stream().flat_map(stream::iter).map(|change| change.key.name);
    let domains = Api::<Guarded>::all(context.client().clone());
    let is_standing_by = standby.is_on();
    let (memories, watch_failed) = Default::default();
    let state =
        Arc::new(State { context, namespaces, membership, is_standing_by, memories, watch_failed });

    let controller = Controller::new(domains, watcher::Config::default().timeout(WATCH_SECONDS))
        .with_config(controller::Config::default().concurrency(DOMAINS_AT_ONCE))
        .reconcile_on(changed_members.map(|name| ObjectRef::new(&name)))
        .reconcile_on(changed_namespaces.map(|name| ObjectRef::new(&name)))
        .reconcile_all_on(standby.takeovers());
    let store = controller.store();
    let outcomes = controller.run(reconcile, error_policy, state.clone());
    let reconciles = outcomes.for_each(async |outcome| {
        if let Err(controller::Error::QueueError(error)) = outcome {
            tracing::warn!(controller = NAME, "cannot watch Domains: {error}; retrying");
            *lock(&state.watch_failed) = Some(Instant::now());
        }
    });
    tokio::select! {
        () = reconciles => Ok(()),
        ended = follow_absent_domains(&state, &store, &nodes) => ended,
    }
}

async fn reconcile(guarded: Arc<Guarded>, state: Arc<State>) -> Result<Action, Error> {
    let (name, started) = (guarded.name_any(), Instant::now());
    if guarded.0.as_ref().is_ok_and(Domain::is_partner) {
        lock(&state.memories).remove(&name);
        return Ok(Action::await_change());
    }
    let (memory, members) = (state.memory(&guarded), state.membership.of(&name));
    let has_namespace = state.namespaces.read().get(&name).is_some();
    lock(&memory).report.update(&members, has_namespace, guarded.0.as_ref().err());

    let is_standing_by = *state.is_standing_by.borrow();
    let action = match &guarded.0 {
        Ok(domain) if !is_standing_by => {
            let listed = if has_namespace { members } else { Members::new() };
            keep_status(domain, &listed, &memory, &state.context).await?
        }
        _ => Action::await_change(),
    };
    lock(&memory).retries.reset();
    state.context.metrics().reconciled(NAME, started.elapsed());
    Ok(action)
}

async fn keep_status(
    domain: &Domain,
    members: &Members,
    memory: &Mutex<Memory>,
    context: &Context,
) -> Result<Action, Error> {
    // The watch is about to bring our own write.
    if lock(memory).overwritten == domain.resource_version() {
        return Ok(Action::await_change());
    }
    let Status { node_statuses, deploy_token_statuses } = domain.status.clone().unwrap_or_default();
    let stored_tokens = deploy_token_statuses.unwrap_or_default();
    let tokens = token::settle(&stored_tokens, || Token::generate(Timestamp::now()))?;
    let nodes: Vec<_> = members.values().map(|node| NodeStatus::from(&**node)).collect();

    let (now, due) = (Instant::now(), lock(memory).heartbeats_due.take());
    let due = due.unwrap_or(now + HEARTBEAT_BATCH);
    match (Difference::between_lists(&node_statuses.unwrap_or_default(), &nodes), &tokens) {
        (Difference::None, None) => return Ok(Action::await_change()),
        (Difference::Heartbeats, None) if now < due => {
            lock(memory).heartbeats_due = Some(due);
            return Ok(Action::requeue(due - now));
        }
        _ => {}
    }

    let patch = status_patch(domain, &nodes, tokens.as_deref());
    let written = context.endpoint(DOMAIN).patch_status(&domain.name_any(), &patch).await;
    let written: Guarded = written.map_err(|mut error| {
        let secrets = stored_tokens.iter().chain(tokens.iter().flatten());
        error.message = secrets.fold(error.message, |text, token| token.redact(text));
        error
    })?;
    if written.resource_version() != domain.resource_version() {
        lock(memory).overwritten = domain.resource_version();
    }
    Ok(Action::await_change())
}

#[expect(clippy::needless_pass_by_value, reason = "kube-runtime sets the signature")]
fn error_policy(domain: Arc<Guarded>, error: &Error, state: Arc<State>) -> Action {
    let memory = state.memory(&domain);
    let mut memory = lock(&memory);
    match error {
        Error::Api(error) => {
            state.context.metrics().retrying(NAME, domain.name_any(), error);
            memory.report.write_failed(error);
        }
        Error::Token(_) => {
            state.context.metrics().failed(NAME);
            tracing::error!(controller = NAME, "{error}");
        }
    }
    Action::requeue(memory.retries.next_delay())
}

/// A `Controller` reconciles only what exists. This forgets the Domains that are deleted, and warns
/// of the Nodes whose Domain is missing. It also shows whether the watches work.
async fn follow_absent_domains(
    state: &State,
    domains: &Store<Guarded>,
    nodes: &Cache<Node>,
) -> Result<(), BoxError> {
    let help = "1 while Kuscia's Domains and their Nodes can be watched";
    let mut connected = state.context.metrics().gauges("nodeward_domain_connected", help);
    connected.set(&[], false);
    domains.wait_until_ready().await?;
    let exists = |name: &str| domains.get(&ObjectRef::new(name)).is_some();
    let mut strays = Strays::new(&state.context);
    loop {
        lock(&state.memories).retain(|name, _| exists(name));
        strays.update(&state.membership.outside(exists));
        let is_failing = lock(&state.watch_failed).is_some_and(|at| at.elapsed() < WATCH_RECOVERY);
        connected.set(&[], !is_failing && nodes.watching_since().is_some());
        sleep(Duration::from_secs(1)).await;
    }
}

impl State {
    fn memory(&self, domain: &Guarded) -> Arc<Mutex<Memory>> {
        let (name, uid) = (domain.name_any(), domain.uid().unwrap_or_default());
        let mut memories = lock(&self.memories);
        let known = memories.remove(&name).filter(|memory| lock(memory).report.uid == uid);
        let memory = known.unwrap_or_else(|| {
            let report = Report::new(&self.context, &name, uid);
            let memory =
                Memory { report, heartbeats_due: None, overwritten: None, retries: RETRIES };
            Arc::new(Mutex::new(memory))
        });
        memories.insert(name, memory.clone());
        memory
    }
}
