use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{ArgAction, Parser, ValueEnum, builder::BoolishValueParser};
use nodeward_core::Fence;

/// Kubernetes controllers for fleets of nodes that nobody can walk up to.
#[derive(Debug, Parser)]
#[command(name = "nodeward", version)]
pub(crate) struct Flags {
    /// Controllers to run: `*` is all, `name` adds one, `-name` leaves one out
    #[arg(
        long,
        env = "NODEWARD_CONTROLLERS",
        default_value = "*",
        allow_hyphen_values = true,
        value_name = "LIST"
    )]
    pub(crate) controllers: String,

    /// Kubeconfig file; without it, KUBECONFIG, ~/.kube/config, then the Pod's service account
    #[arg(long, env = "NODEWARD_KUBECONFIG", value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// Namespace for task Pods, copied Secrets and the Lease; without it, the kubeconfig's or the Pod's
    #[arg(long, env = "NODEWARD_NAMESPACE", value_parser = namespace, value_name = "NAME")]
    pub(crate) namespace: Option<String>,

    /// Label selector for the nodes that jobs may touch; empty means all
    #[arg(long, env = "NODEWARD_ELIGIBLE_NODES", default_value_t, value_name = "SELECTOR")]
    pub(crate) eligible_nodes: Fence,

    /// The node that this process runs on; an upgrade takes it last
    #[arg(long, env = "NODEWARD_NODE_NAME", value_name = "NAME")]
    pub(crate) node_name: Option<String>,

    /// Run a controller only while no other process in the cluster does, by way of Leases
    #[arg(
        long, env = "NODEWARD_LEADER_ELECT", value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1,
        default_value = "true", default_missing_value = "true", value_parser = BoolishValueParser::new(),
        hide_possible_values = true,
    )]
    pub(crate) leader_elect: bool,

    /// Address that serves /healthz, /readyz and /metrics
    #[arg(
        long,
        env = "NODEWARD_ADMIN_ADDR",
        default_value = "127.0.0.1:8080",
        value_name = "IP:PORT"
    )]
    pub(crate) admin_addr: SocketAddr,

    /// Form of the log on standard error; `RUST_LOG` sets its level
    #[arg(long, env = "NODEWARD_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text, value_name = "FORMAT")]
    pub(crate) log_format: LogFormat,

    /// Run no controller: pause all jobs, stop the Deployment `nodeward`, remove what unfinished
    /// work has left, and exit
    #[arg(long)]
    pub(crate) uninstall: bool,

    #[cfg(any(feature = "prepull", feature = "upgrade"))]
    #[command(flatten)]
    pub(crate) jobs: crate::controllers::jobs::Flags,

    #[cfg(feature = "fuse-label")]
    #[command(flatten)]
    pub(crate) fuse_label: crate::controllers::fuse_label::Flags,

    /// Kubeconfig file of the cluster that has the Domains, such as Kuscia's own k3s; without it,
    /// the cluster of the other controllers
    #[cfg(feature = "domain-status")]
    #[arg(
        long,
        env = "NODEWARD_DOMAIN_KUBECONFIG",
        value_name = "FILE",
        help_heading = "domain-status"
    )]
    pub(crate) domain_kubeconfig: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let valid =
        nodeward_core::text::is_object_name(name) && name.len() <= 63 && !name.contains('.');
    valid
        .then(|| name.to_owned())
        .ok_or("a namespace's name has lower-case letters, digits and dashes, 63 at most")
}
