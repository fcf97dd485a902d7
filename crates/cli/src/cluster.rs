//! The connection, and what can be learnt of the controller that runs there.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::PostParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use nodeward_core::{
    Endpoint, Fence, Fleet, Holder, InvalidSelector, Kind, Metrics, Node, Query, Selector, text,
};
use nodeward_rollout::{Situation, tidy_list};

const FENCE_ANNOTATION: &str = "nodeward.dev/eligible-nodes";
const NODE_ANNOTATION: &str = "nodeward.dev/node";
const HOST_NETWORK_ANNOTATION: &str = "nodeward.dev/host-network";
/// Four times the Lease's duration, which leaves room for this machine's clock to be off.
const LEASE_IS_STALE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Connection {
    /// Kubeconfig file; without it, KUBECONFIG, then ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Context of the kubeconfig to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    /// Namespace of workloads, Secrets and runtimes; without it, the context's
    #[arg(short, long, global = true, value_parser = object_name, value_name = "NAME")]
    namespace: Option<String>,
}

/// A name that is safe in a request's path and in a selector.
pub(crate) fn object_name(name: &str) -> Result<String, String> {
    let name = name.trim();
    text::is_object_name(name).then(|| name.to_owned()).ok_or_else(|| {
        format!("{name:?} is not a name: it may have lower-case letters, digits, dashes and dots")
    })
}

/// Nodes as people list them, `kubectl get nodes -o name` included, each once.
pub(crate) fn node_names(lists: &[String]) -> Result<Vec<String>> {
    let words = lists.iter().flat_map(|list| list.split_whitespace());
    let names: Result<Vec<_>, _> =
        words.map(|word| object_name(word.strip_prefix("node/").unwrap_or(word))).collect();
    Ok(tidy_list(&names.map_err(anyhow::Error::msg)?))
}

pub(crate) fn node_name(text: &str) -> Result<String> {
    let mut names = node_names(&[text.to_owned()])?;
    ensure!(names.len() == 1, "it takes one node");
    Ok(names.remove(0))
}

/// A selector that limits a change. An empty variable in a script must not come to mean every node.
pub(crate) fn narrowing_selector(text: &str) -> Result<Selector, String> {
    if text.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    text.parse().map_err(|error: InvalidSelector| error.to_string())
}

impl Connection {
    /// Reads the kubeconfig. Nothing is sent yet.
    pub(crate) async fn open(&self) -> Result<Cluster> {
        let config = self.config().await.map_err(|cause| {
            // A YAML error goes on to quote the file, credentials included.
            let cause = cause.to_string();
            let cause = cause.lines().next().unwrap_or_default();
            anyhow!("no usable kubeconfig ({cause}): check --kubeconfig, --context and KUBECONFIG")
        })?;
        Ok(Cluster {
            namespace: self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone()),
            server: nodeward_core::redact(&config.cluster_url.to_string()),
            client: nodeward_core::connect(config, &Metrics::default())?,
        })
    }

    /// The flags that take a further command to the same cluster, each after a space.
    pub(crate) fn as_flags(&self) -> String {
        let file = self.kubeconfig.as_ref().map(|file| file.display().to_string());
        let flags = [("kubeconfig", file.as_ref()), ("context", self.context.as_ref())];
        let quoted = flags.into_iter().filter_map(|(flag, value)| {
            Some(format!(" --{flag}={}", shlex::try_quote(value?).ok()?))
        });
        quoted.collect()
    }

    /// Needs no kubeconfig if `--namespace` is given.
    pub(crate) async fn namespace(&self) -> Result<String> {
        match &self.namespace {
            Some(namespace) => Ok(namespace.clone()),
            None => Ok(self.open().await?.namespace),
        }
    }

    /// Not `Config::infer`, which in a Pod answers a broken kubeconfig with the Pod's own cluster.
    async fn config(&self) -> Result<Config> {
        let mut files = Vec::from_iter(self.kubeconfig.clone());
        if files.is_empty() {
            files = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
                Some(list) => env::split_paths(&list).collect(),
                None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
            };
            let sought = text::some_of(files.iter().map(|file| file.display()), 3);
            // kubectl passes over those that are not there.
            files.retain(|file| file.exists());
            if files.is_empty() {
                let own = self.context.is_none().then(Config::incluster);
                return own.and_then(Result::ok).with_context(|| format!("found none at {sought}"));
            }
        }
        let mut merged = Kubeconfig::default();
        for file in files {
            merged = merged.merge(Kubeconfig::read_from(file)?)?;
        }
        let options =
            KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(Config::from_custom_kubeconfig(merged, &options).await?)
    }
}

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) server: String,
}

impl Cluster {
    pub(crate) fn endpoint(&self, kind: Kind) -> Endpoint {
        Endpoint::new(&self.client, kind)
    }

    /// A custom kind, at the best version that is served.
    pub(crate) async fn discover(&self, kind: Kind) -> Result<Option<Endpoint>> {
        let found = kind.discover(&self.client).await;
        found.with_context(|| format!("asking {}", self.server))
    }

    pub(crate) async fn require(&self, kind: Kind) -> Result<Endpoint> {
        self.discover(kind).await?.with_context(|| {
            format!("the cluster has no CRD for {}: install the chart, or see `kubectl nodeward crds --help`", kind.name)
        })
    }

    /// The name that the API server knows the user by, if it tells.
    pub(crate) async fn user(&self) -> Option<String> {
        let reviews = kube::Api::<SelfSubjectReview>::all(self.client.clone());
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await;
        review.ok()?.status?.user_info?.username
    }

    /// Whether the user may do this to every object of a kind. It is true if the server does not tell.
    pub(crate) async fn allows(&self, verb: &str, kind: Kind) -> bool {
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: Some(kind.group.to_owned()),
            resource: Some(kind.plural.to_owned()),
            ..ResourceAttributes::default()
        });
        let reviews = kube::Api::all(self.client.clone());
        let answer = reviews.create(&PostParams::default(), &review).await;
        answer.ok().and_then(|it| it.status).is_none_or(|status| status.allowed)
    }

    pub(crate) async fn nodes(&self, selector: Option<&Selector>) -> Result<Vec<Node>> {
        let query = Query::default().labels(selector.map(Selector::to_string).unwrap_or_default());
        let nodes = self.endpoint(Kind::NODE).list(&query).await;
        nodes.with_context(|| format!("asking {}", self.server))
    }

    /// All Nodes, as a controller that has just started would time them.
    pub(crate) async fn fleet(&self) -> Result<Fleet> {
        let mut nodes = self.nodes(None).await?;
        let now = Timestamp::now();
        for node in &mut nodes {
            node.follow(None, now);
        }
        Ok(nodes.into_iter().collect())
    }

    /// What the leader of this controller has put on the Lease. The fence that the user has `given`
    /// may not contradict a running controller: the job would reach nodes outside its plan.
    pub(crate) async fn announced(
        &self,
        controller: &str,
        given: Option<&Fence>,
    ) -> Result<Announced> {
        let mut announced = Announced::among(&self.leases().await, controller).unwrap_or_default();
        if let (Some(given), Some(fence)) = (given, &announced.fence) {
            ensure!(
                given.to_string() == fence.to_string() || !announced.is_running,
                "the controller runs with --eligible-nodes \"{fence}\", and a job cannot change that: \
                 leave the flag out, and choose nodes with -l"
            );
        }
        announced.fence = given.cloned().or(announced.fence);
        Ok(announced)
    }

    /// The controller's Lease, in whichever namespace. No command needs the right to list Leases.
    pub(crate) async fn leases(&self) -> Vec<Lease> {
        self.endpoint(Kind::LEASE).list(&lease_query()).await.unwrap_or_default()
    }
}

/// A node's Lease has the node's name, which may be ours.
pub(crate) fn lease_query() -> Query {
    Query::default().fields("metadata.name=nodeward,metadata.namespace!=kube-node-lease")
}

/// Whether there is a Lease, and no controller renews it.
pub(crate) fn lacks_a_leader(leases: &[Lease]) -> bool {
    !leases.is_empty() && !leases.iter().any(is_held)
}

/// The settings of a controller that its plans depend on.
#[derive(Default)]
pub(crate) struct Announced {
    pub(crate) fence: Option<Fence>,
    own_node: Option<String>,
    has_host_network: bool,
    is_running: bool,
}

impl Announced {
    /// Those of the process that runs `controller`. With no such process, those that were announced last.
    pub(crate) fn among(leases: &[Lease], controller: &str) -> Option<Self> {
        let read = |annotations: &BTreeMap<String, String>, is_running| {
            Some(Self {
                fence: Some(annotations.get(FENCE_ANNOTATION)?.parse().ok()?),
                own_node: annotations.get(NODE_ANNOTATION).cloned(),
                has_host_network: annotations
                    .get(HOST_NETWORK_ANNOTATION)
                    .is_some_and(|it| it == "true"),
                is_running,
            })
        };
        let holders = leases.iter().flat_map(|lease| Holder::all_of(lease).into_values());
        let of_holders = holders.filter(|holder| holder.runs(controller)).filter_map(|holder| {
            Some((holder.renewed, read(&holder.annotations, is_fresh(holder.renewed))?))
        });
        let of_leases = leases.iter().filter_map(|lease| {
            Some((renewed(lease), read(lease.metadata.annotations.as_ref()?, false)?))
        });
        let best = of_holders.chain(of_leases).max_by_key(|(time, it)| (it.is_running, *time));
        best.map(|(_, announced)| announced)
    }

    /// The present, as that controller would see it.
    pub(crate) fn situation<'a>(&'a self, fleet: &'a Fleet, fence: &'a Fence) -> Situation<'a> {
        let mut situation = Situation::new(fleet, fence, Timestamp::now());
        (situation.own_node, situation.has_host_network) =
            (self.own_node.as_deref(), self.has_host_network);
        situation
    }
}

fn is_held(lease: &Lease) -> bool {
    let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
    holder.is_some_and(|holder| !holder.is_empty()) && is_fresh(renewed(lease))
}

fn is_fresh(renewed: Option<Timestamp>) -> bool {
    renewed.is_some_and(|time| Timestamp::now().duration_since(time) < LEASE_IS_STALE)
}

fn renewed(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_controller_has_the_fence_of_the_process_that_runs_it() {
        let holder = |controller: &str, fence: &str| {
            let annotations = json!({FENCE_ANNOTATION: fence});
            json!({"namespace": "n", "renewed": Timestamp::now(), "controllers": [controller], "annotations": annotations})
        };
        let holders = json!({"format": 1, "holders": {"a": holder("prepull", "a"), "b": holder("upgrade", "b")}});
        let fence = |named: &str, controller| {
            let annotations =
                json!({FENCE_ANNOTATION: "last", "nodeward.dev/holders": holders.to_string()});
            let lease = json!({"metadata": {"annotations": annotations}, "spec": {"holderIdentity": named}});
            let found = Announced::among(&[serde_json::from_value(lease).unwrap()], controller);
            found.map(|it| (it.fence.unwrap().to_string(), it.is_running)).unwrap()
        };
        assert_eq!(fence("b", "prepull"), ("a".to_owned(), true));
        assert_eq!(fence("b", "upgrade"), ("b".to_owned(), true));
        assert_eq!(fence("", "upgrade"), ("last".to_owned(), false));
    }
}
