//! The server, and what all its requests share.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use nodeward_core::{ApiError, lock};
use nodeward_domain_status::{DomainSummary, domains};
use nodeward_fuse_label::{FuseSummary, fuses};
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout_at};

use super::peer::Peer;
use super::refreshed::Refreshed;
use super::{Secret, act, guard, pages};
use crate::cluster::{Announced, Cluster};
use crate::job::{Forecast, Forecaster};
use crate::live::{Gap, Live, Rollout, SiteFlag, Snapshot};

/// After this, a page shows what has been read so far.
const FIRST_VIEW_DUE: Duration = Duration::from_millis(1500);
/// How long a page waits for what it is about, and for what it only adds.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
pub(super) const GLANCE: Duration = Duration::from_millis(100);
const NOTICE_LASTS: Duration = Duration::from_secs(20);

/// A collection that is read again from time to time.
pub(super) type Polled<T> = Arc<Result<T, Gap>>;

pub(super) struct Fuses {
    pub(super) list: Vec<FuseSummary>,
    /// Whether they are only those of the user's namespace, for want of the right to list all.
    pub(super) is_partial: bool,
}

pub(crate) struct App {
    pub(super) cluster: Cluster,
    /// For each `kubectl` command that a page shows.
    pub(super) flags: String,
    /// `None` for `--read-only`.
    pub(super) secret: Option<Secret>,
    /// Held for each action, so that the second of a double click sees what the first has done.
    pub(super) acting: tokio::sync::Mutex<()>,
    live: Live,
    started: Instant,
    user: Arc<OnceLock<String>>,
    /// By the name of the record.
    forecasts: Refreshed<HashMap<String, Forecast>>,
    fuses: Refreshed<Result<Fuses, Gap>>,
    domains: Refreshed<Result<Vec<DomainSummary>, Gap>>,
    /// What the last action did, and when.
    notice: Mutex<Option<(String, Instant)>>,
}

impl App {
    pub(crate) fn start(
        cluster: Cluster,
        flags: String,
        site: SiteFlag,
        secret: Option<Secret>,
    ) -> Self {
        let user = Arc::new(OnceLock::new());
        tokio::spawn({
            let (cluster, user) = (cluster.clone(), user.clone());
            async move { cluster.user().await.map(|name| user.set(name)) }
        });
        Self {
            live: Live::start(&cluster, site),
            started: Instant::now(),
            forecasts: Refreshed::every(Duration::from_secs(1)),
            fuses: Refreshed::every(Duration::from_secs(5)),
            domains: Refreshed::every(Duration::from_secs(5)),
            notice: Mutex::default(),
            acting: tokio::sync::Mutex::default(),
            user,
            cluster,
            flags,
            secret,
        }
    }

    pub(crate) async fn serve(self, listener: TcpListener) -> io::Result<()> {
        let asset = |kind: &'static str, text: &'static str| {
            get(async move || ([(CONTENT_TYPE, kind)], text))
        };
        let routes = Router::new()
            .route("/", get(pages::overview))
            .route("/rollouts", get(pages::rollouts))
            .route("/rollouts/{kind}/{name}", get(pages::rollout))
            .route("/rollouts/{kind}/{name}/{verb}", get(act::ask).post(act::perform))
            .route("/all/{verb}", get(act::ask).post(act::perform))
            .route("/nodes/{name}", get(pages::node))
            .route("/search", get(pages::search))
            .route("/fuses", get(pages::fuses))
            .route("/fuses/{namespace}/{name}", get(pages::runtime))
            .route("/domains", get(pages::domains))
            .route("/page.css", asset("text/css; charset=utf-8", include_str!("assets/page.css")))
            .route(
                "/page.js",
                asset("text/javascript; charset=utf-8", include_str!("assets/page.js")),
            )
            .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .fallback(pages::unknown)
            .layer(axum::middleware::from_fn(guard::admit))
            .with_state(Arc::new(self));
        axum::serve(listener, routes.into_make_service_with_connect_info::<Peer>()).await
    }

    pub(super) async fn snapshot(&self) -> Snapshot {
        timeout_at(self.started + FIRST_VIEW_DUE, self.live.loaded()).await.ok();
        self.live.snapshot().await
    }

    pub(super) fn user(&self) -> Option<&str> {
        self.user.get().map(String::as_str)
    }

    /// Each runs the planner to the rollout's end, which can take seconds.
    pub(super) async fn forecasts(
        &self,
        snapshot: &Snapshot,
    ) -> impl Fn(&Rollout) -> Option<Forecast> + use<> {
        let forecaster = |Rollout { found, record, policy, .. }: &Rollout| {
            let policy = policy.clone().filter(|_| !found.has_ended())?;
            let fleet = policy.reads_labels().then(|| snapshot.fleet.clone());
            let controller = Announced::among(&snapshot.leases, found.kind.controller());
            let forecaster = Forecaster::new(found, policy, fleet, controller.unwrap_or_default());
            Some((found.record_name(), forecaster, record.clone()))
        };
        let make = || {
            let open: Vec<_> = snapshot.rollouts.iter().filter_map(forecaster).collect();
            let each = open
                .into_iter()
                .filter_map(|(name, it, record)| Some((name, it.forecast(&record)?)));
            async { tokio::task::spawn_blocking(|| each.collect()).await.unwrap_or_default() }
        };
        let all =
            if snapshot.gaps.is_loading() { None } else { self.forecasts.get(GLANCE, make).await };
        move |rollout| {
            all.as_ref()?
                .get(&rollout.found.record_name())
                .filter(|_| !rollout.found.has_ended())
                .cloned()
        }
    }

    pub(super) async fn fuses(&self, patience: Duration) -> Polled<Fuses> {
        let Cluster { client, namespace, .. } = self.cluster.clone();
        let read = || async move {
            let all = fuses(&client, None).await;
            let is_partial = all.as_ref().is_err_and(ApiError::is_forbidden);
            let list = if is_partial { fuses(&client, Some(&namespace)).await } else { all }?;
            Ok(Fuses { list, is_partial })
        };
        self.fuses.get(patience, read).await.unwrap_or_else(|| Arc::new(Err(Gap::Loading)))
    }

    pub(super) async fn domains(&self) -> Polled<Vec<DomainSummary>> {
        let client = self.cluster.client.clone();
        let read = || async move { domains(&client).await.map_err(Gap::from) };
        self.domains.get(PATIENCE, read).await.unwrap_or_else(|| Arc::new(Err(Gap::Loading)))
    }

    pub(super) fn announce(&self, what: String) {
        *lock(&self.notice) = Some((what, Instant::now()));
    }

    pub(super) fn notice(&self) -> Option<String> {
        lock(&self.notice)
            .clone()
            .filter(|(_, time)| time.elapsed() < NOTICE_LASTS)
            .map(|(what, _)| what)
    }
}
