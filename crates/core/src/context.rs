use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use tokio::sync::OnceCell;

use crate::{
    ApiError, Backoff, Cache, Endpoint, Events, Fence, Kind, Metrics, Node, Query, Term, clock,
};

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(8);

/// What all controllers of a process are told.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where our own Pods, Secrets and Lease live.
    pub namespace: String,
    /// The nodes that jobs may touch.
    pub eligible_nodes: Fence,
    /// The node that this process runs on, if it runs in the cluster.
    pub own_node: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { namespace: "default".to_owned(), eligible_nodes: Fence::default(), own_node: None }
    }
}

/// A controller's access to the cluster. Clones share one Node cache.
#[derive(Clone)]
pub struct Context {
    client: Client,
    settings: Arc<Settings>,
    metrics: Metrics,
    events: Events,
    nodes: Arc<OnceCell<Cache<Node>>>,
    served: Arc<[Endpoint]>,
    term: Option<Term>,
}

impl Context {
    /// Make one for each term of leadership, so that a new leader lists afresh. Needs a Tokio runtime.
    pub fn new(client: Client, settings: Settings, metrics: Metrics) -> Self {
        let events = Events::start(&client);
        Self {
            client,
            settings: Arc::new(settings),
            metrics,
            events,
            nodes: Arc::default(),
            served: Arc::new([]),
            term: None,
        }
    }

    /// Holds back every write of its controllers once `term` is over. Events are still sent.
    #[must_use]
    pub fn during(self, term: Term) -> Self {
        Self { client: term.enforce(self.client), term: Some(term), ..self }
    }

    /// The client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The metrics.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The Event publisher.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// All Nodes. The first caller starts the watch.
    pub async fn nodes(&self) -> Result<Cache<Node>, ApiError> {
        let compare = |old: Option<&Node>, new: &mut Node| new.follow(old, clock::now());
        let start = || Cache::start_comparing(self.endpoint(Kind::NODE), Query::default(), compare);
        self.nodes.get_or_try_init(start).await.cloned()
    }

    /// A built-in kind, which is always served.
    pub fn endpoint(&self, kind: Kind) -> Endpoint {
        Endpoint::new(&self.client, kind)
    }

    /// One of the running controller's [`Apis`](crate::Apis), if it is installed.
    pub fn served(&self, kind: Kind) -> Option<Endpoint> {
        self.served.iter().find(|endpoint| endpoint.kind() == kind).cloned()
    }

    /// The same settings, metrics and term, on another cluster.
    pub(crate) fn with_client(&self, client: Client) -> Self {
        let context = Self::new(client, self.settings().clone(), self.metrics.clone());
        match &self.term {
            Some(term) => context.during(term.clone()),
            None => context,
        }
    }

    /// Waits while another process runs this controller.
    pub(crate) async fn wait_for_turn(&self, controller: &str) {
        let Some(term) = self.term.as_ref().filter(|term| !term.includes(controller)) else {
            return;
        };
        term.wait_until_it_includes(controller).await;
        // The Node cache is older than this turn, and may lack the predecessor's last claims.
        let mut backoff = Backoff::up_to(LONGEST_RETRY_DELAY);
        while let Some(nodes) = self.nodes.get()
            && let Err(error) = nodes.refresh().await
        {
            tracing::warn!(controller, "{error}; retrying");
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    pub(crate) fn serving(&self, served: &[Endpoint]) -> Self {
        Self { served: served.into(), ..self.clone() }
    }
}
