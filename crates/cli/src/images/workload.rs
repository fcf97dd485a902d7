//! A workload in the cluster, as in `deploy/web`.

use std::str::FromStr;

use anyhow::{Context, Result};
use nodeward_core::Kind;
use serde_json::Value;

use super::manifest::{Found, search};
use crate::cluster::{Cluster, object_name};
use crate::files::Object;
use crate::show::Stream;

/// Each with kubectl's short name for it.
const KINDS: [(Kind, &str); 7] = [
    (kind("apps", "Deployment", "deployments"), "deploy"),
    (kind("apps", "StatefulSet", "statefulsets"), "sts"),
    (kind("apps", "DaemonSet", "daemonsets"), "ds"),
    (kind("apps", "ReplicaSet", "replicasets"), "rs"),
    (kind("batch", "Job", "jobs"), "job"),
    (kind("batch", "CronJob", "cronjobs"), "cj"),
    (Kind::POD, "po"),
];
const POD_SPECS: [&str; 3] =
    ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec", "/spec"];

const fn kind(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind { group, versions: &["v1"], name, plural }
}

#[derive(Clone, Debug)]
pub(super) struct Workload {
    kind: Kind,
    name: String,
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, name) = text.trim().split_once('/').unwrap_or_default();
        let found = KINDS.iter().find(|(kind, short)| crate::job::names_kind(word, *kind, short));
        let (kind, _) = found
            .ok_or("expected KIND/NAME, where KIND is deploy, sts, ds, rs, job, cronjob or pod")?;
        Ok(Self { kind: *kind, name: object_name(name)? })
    }
}

impl Workload {
    pub(super) async fn images(&self, cluster: &Cluster) -> Result<Found> {
        let (Self { kind, name }, namespace) = (self, &cluster.namespace);
        let object: Option<Value> = cluster.endpoint(*kind).within(namespace).get(name).await?;
        let object = object
            .with_context(|| format!("the namespace {namespace} has no {} {name}", kind.name))?;
        let pod = POD_SPECS.iter().find_map(|pointer| object.pointer(pointer));
        if let Some(secret) = pod.and_then(|pod| pod["imagePullSecrets"][0]["name"].as_str()) {
            Stream::Err.say(format!(
                "{} {name} has a pull Secret. Private images need --secret {namespace}/{secret}.",
                kind.name
            ))?;
        }
        search(&Object {
            origin: format!("namespace {namespace}"),
            value: object,
            repeats: Vec::new(),
        })
    }
}
