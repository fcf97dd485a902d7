//! The flags of `prepull` and `upgrade`.

use std::num::NonZeroUsize;

use jiff::SignedDuration;
use nodeward_rollout::{
    Capacity, GateEndpoints, History, Options, PodSettings, Socket, parse_duration,
};

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "prepull and upgrade")]
pub(crate) struct Flags {
    /// Image that holds /nodeward-runner; nodes run it for upgrades, `checkItems` and to measure their disks
    #[arg(long, env = "NODEWARD_RUNNER_IMAGE", default_value = concat!("nodeward:", env!("CARGO_PKG_VERSION")), value_name = "IMAGE")]
    runner_image: String,

    /// Secrets in our namespace with the login for that image, which then serves no other image
    #[arg(long, env = "NODEWARD_RUNNER_PULL_SECRETS", value_delimiter = ',', value_parser = secret_name, value_name = "LIST")]
    runner_pull_secrets: Vec<String>,

    /// containerd's socket on the nodes, by which downloads resume and images are held: `off`, `auto`
    /// or a path. The Pods that reach it are root on the node
    #[arg(long, env = "NODEWARD_RUNTIME_SOCKET", default_value = "off", value_parser = runtime_socket, value_name = "SOCKET")]
    runtime_socket: RuntimeSocket,

    /// Most nodes with a task Pod at work, across all jobs
    #[arg(long, env = "NODEWARD_MAX_TASK_PODS", default_value_t = Capacity::DEFAULT_LIMIT, value_name = "COUNT")]
    max_task_pods: NonZeroUsize,

    /// What every task Pod gets: an object with any of `labels`, `annotations`, `resources`,
    /// `priorityClassName`, `hostNetwork` and `imagePullSecrets`
    #[arg(long, env = "NODEWARD_TASK_PODS", default_value = "{}", value_name = "JSON")]
    task_pods: PodSettings,

    /// How long the record of a job is kept after the job is deleted
    #[arg(long, env = "NODEWARD_HISTORY_RETENTION", default_value = "90d", value_parser = parse_duration, value_name = "DURATION")]
    history_retention: SignedDuration,

    /// Most records of deleted jobs that each controller keeps
    #[arg(long, env = "NODEWARD_HISTORY_LIMIT", default_value_t = History::default().limit, value_name = "COUNT")]
    history_limit: usize,

    /// Servers that a policy's gates may ask: a list of objects with `url`, and optionally `caFile`
    /// and `tokenFile`
    #[arg(long, env = "NODEWARD_GATE_ENDPOINTS", default_value = "[]", value_name = "JSON")]
    gate_endpoints: GateEndpoints,

    /// Namespaces whose Secrets a pre-pull may name; none without it
    #[cfg(feature = "prepull")]
    #[arg(long, env = "NODEWARD_SECRET_NAMESPACES", value_delimiter = ',', value_name = "LIST")]
    secret_namespaces: Vec<String>,

    /// Most of a node's disk that held images may take
    #[cfg(feature = "prepull")]
    #[arg(long, env = "NODEWARD_MAX_HELD_PERCENT", default_value_t = nodeward_prepull::PrepullController::DEFAULT_HELD_PERCENT, value_parser = clap::value_parser!(u8).range(1..=80), value_name = "PERCENT")]
    max_held_percent: u8,

    /// Repositories that an upgrade's payload may come from; any without it
    #[cfg(feature = "upgrade")]
    #[arg(long, env = "NODEWARD_PAYLOAD_REPOSITORIES", value_delimiter = ',', value_name = "LIST")]
    payload_repositories: Vec<String>,

    /// Fail an upgrade that gives no digest for its payload
    #[cfg(feature = "upgrade")]
    #[arg(
        long, env = "NODEWARD_REQUIRE_DIGEST", value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1,
        default_value = "false", default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new(),
        hide_possible_values = true,
    )]
    require_digest: bool,

    /// Keys of an agent's configuration that may be set, each with all that lies under it, or `*`; none without it
    #[cfg(feature = "upgrade")]
    #[arg(long, env = "NODEWARD_ALLOW_CONFIG_KEYS", value_delimiter = ',', value_parser = nodeward_upgrade::ChangeRules::parse_key, value_name = "LIST")]
    allow_config_keys: Vec<String>,

    /// Files and folders on the nodes that a release may write; none without it
    #[cfg(feature = "upgrade")]
    #[arg(long, env = "NODEWARD_ALLOW_FILE_PATHS", value_delimiter = ',', value_parser = nodeward_upgrade::ChangeRules::parse_path, value_name = "LIST")]
    allow_file_paths: Vec<String>,

    /// Let a release reboot nodes
    #[cfg(feature = "upgrade")]
    #[arg(
        long, env = "NODEWARD_ALLOW_REBOOT", value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1,
        default_value = "false", default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new(),
        hide_possible_values = true,
    )]
    allow_reboot: bool,
}

impl Flags {
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.capacity = Capacity::new(self.max_task_pods);
        options.history = History { retention: self.history_retention, limit: self.history_limit };
        options.gate_endpoints = self.gate_endpoints.clone();
        options.runtime_socket.clone_from(&self.runtime_socket);
        options.pods = self.task_pods.clone();
        options.runner_pull_secrets = nodeward_rollout::tidy_list(&self.runner_pull_secrets);
        options
    }

    #[cfg(feature = "prepull")]
    pub(crate) fn prepull(&self, options: &Options) -> nodeward_prepull::PrepullController {
        nodeward_prepull::PrepullController::new(options.clone(), &self.runner_image)
            .secret_namespaces(nodeward_rollout::tidy_list(&self.secret_namespaces))
            .max_held_percent(self.max_held_percent)
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn upgrade(&self, options: &Options) -> nodeward_upgrade::UpgradeController {
        let mut rules = nodeward_upgrade::PayloadRules::default();
        rules.repositories = nodeward_rollout::tidy_list(&self.payload_repositories);
        rules.require_digest = self.require_digest;
        let mut changes = nodeward_upgrade::ChangeRules::default();
        changes.config_keys = nodeward_rollout::tidy_list(&self.allow_config_keys);
        changes.file_paths = nodeward_rollout::tidy_list(&self.allow_file_paths);
        changes.reboot = self.allow_reboot;
        nodeward_upgrade::UpgradeController::new(options.clone(), &self.runner_image)
            .payloads(rules)
            .changes(changes)
    }
}

/// An alias, or clap would take it for a flag that may be absent.
type RuntimeSocket = Option<Socket>;

fn runtime_socket(text: &str) -> Result<RuntimeSocket, &'static str> {
    if matches!(text.trim(), "" | "off") { Ok(None) } else { text.parse().map(Some) }
}

/// The name goes into a request's path.
fn secret_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_valid = name.is_empty() || nodeward_core::text::is_object_name(name);
    is_valid
        .then(|| name.to_owned())
        .ok_or("a Secret's name has lower-case letters, digits, dashes and dots")
}
