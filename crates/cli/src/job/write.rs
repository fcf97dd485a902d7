//! Writes to jobs, which can all be dry runs.

use anyhow::{Result, bail};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use nodeward_core::Endpoint;
use serde_json::{Value, json};

use super::Found;
use crate::cluster::Cluster;
use crate::show::Stream;

/// Flux reverts the fields of any manager whose name starts with `kubectl`, and would lift a pause.
pub(crate) const FIELD_MANAGER: &str = "nodeward-plugin";

/// `--dry-run`, as kubectl has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum DryRun {
    #[default]
    None,
    Client,
    Server,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct DryRunFlag {
    /// Change nothing; with `server`, have the API server check the change
    #[arg(
        long = "dry-run", value_enum, default_value_t, default_missing_value = "client", num_args = 0..=1,
        require_equals = true, hide_default_value = true, value_name = "WHERE",
    )]
    pub(crate) mode: DryRun,
}

impl Found {
    pub(crate) async fn patch_metadata(
        &self,
        cluster: &Cluster,
        metadata: Value,
        dry_run: DryRun,
    ) -> kube::Result<()> {
        if dry_run == DryRun::Client {
            return Ok(());
        }
        let mut params = PatchParams::apply(FIELD_MANAGER);
        params.dry_run = dry_run == DryRun::Server;
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        writer(cluster, &self.endpoint)
            .patch_metadata(&self.job.meta.name, &params, &patch)
            .await
            .map(drop)
    }
}

impl DryRun {
    /// Says what was done to `subject`.
    pub(crate) fn announce(self, subject: impl std::fmt::Display, what: &str) -> Result<()> {
        Ok(Stream::Out.say(format!("{subject} {what}{}", self.suffix()))?)
    }

    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Client => " (dry run)",
            Self::Server => " (server dry run)",
        }
    }
}

/// kube's own client for the kind, which unlike an [`Endpoint`] can ask for a dry run.
pub(crate) fn writer(cluster: &Cluster, endpoint: &Endpoint) -> Api<DynamicObject> {
    let kind = endpoint.kind();
    let version = GroupVersionKind::gvk(kind.group, endpoint.version(), kind.name);
    let resource = ApiResource::from_gvk_with_plural(&version, kind.plural);
    Api::all_with(cluster.client.clone(), &resource)
}

/// Refuses a field that the cluster's CRD lacks. The API server would otherwise drop it, and the job
/// would run without what was asked for. kube's own `create` cannot ask for that.
pub(crate) async fn create_strictly(
    cluster: &Cluster,
    endpoint: &Endpoint,
    job: &Value,
    dry_run: DryRun,
) -> Result<Value> {
    let (api, plural) = (endpoint.api_version(), endpoint.kind().plural);
    let dry_run = if dry_run == DryRun::Server { "&dryRun=All" } else { "" };
    let path = format!(
        "/apis/{api}/{plural}?fieldManager={FIELD_MANAGER}&fieldValidation=Strict{dry_run}"
    );
    let request = http::Request::post(path).header("content-type", "application/json");
    let created =
        cluster.client.request::<DynamicObject>(request.body(serde_json::to_vec(job)?)?).await;
    if let Err(kube::Error::Api(status)) = &created
        && let Some((_, fields)) = status.message.split_once("strict decoding error: ")
    {
        bail!(
            "no job was made, since this cluster's CRD would drop what you asked for ({fields}): \
             install a newer KubeEdge's CRD, or leave that flag out"
        );
    }
    let mut created = created.map_err(refusal)?;
    created.metadata.managed_fields = None;
    Ok(serde_json::to_value(created)?)
}

/// The API server's own words, without the structure around them.
pub(crate) fn refusal(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::Error::msg(status.message),
        other => other.into(),
    }
}
