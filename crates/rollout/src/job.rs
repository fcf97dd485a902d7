//! A job object as the cache keeps it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use nodeward_core::patch;
use nodeward_core::task::JobStatus;
use nodeward_core::{Lenient, Meta};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::accepted::Accepted;
use crate::findings::StatusWrite;
use crate::{Fields, Shape, status};

/// Names the job's `RolloutPolicy`.
pub const POLICY_ANNOTATION: &str = "nodeward.dev/policy";
/// While `"true"`, no further node starts.
pub const PAUSED_ANNOTATION: &str = "nodeward.dev/paused";

/// A job of any kind. It decodes from the API's JSON whatever its spec and status hold.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Wire")]
pub struct Job {
    /// Its metadata.
    pub meta: Meta,
    /// Its annotations under `nodeward.dev/`.
    pub annotations: BTreeMap<String, String>,
    /// Whether it has any, ours or not.
    is_annotated: bool,
    /// The version of the API that it was read at.
    pub(crate) api_version: String,
    /// Who else has written its status.
    pub(crate) other_writers: Vec<StatusWrite>,
    /// The size of everything but the status.
    pub(crate) bytes_without_status: usize,
    // Text until needed: most jobs are finished, and a status can be over a megabyte.
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    #[serde(default)]
    api_version: String,
    metadata: Box<RawValue>,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MoreMeta {
    annotations: BTreeMap<String, String>,
    managed_fields: Vec<FieldsEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FieldsEntry {
    manager: String,
    subresource: String,
    time: Timestamp,
}

impl TryFrom<Wire> for Job {
    type Error = serde_json::Error;

    fn try_from(Wire { api_version, metadata, spec, status }: Wire) -> Result<Self, Self::Error> {
        let MoreMeta { mut annotations, managed_fields } = serde_json::from_str(metadata.get())?;
        let is_annotated = !annotations.is_empty();
        annotations.retain(|key, _| key.starts_with("nodeward.dev/"));
        let others = managed_fields
            .into_iter()
            .filter(|entry| entry.subresource == "status" && entry.manager != "nodeward");
        Ok(Self {
            meta: serde_json::from_str(metadata.get())?,
            annotations,
            is_annotated,
            api_version,
            other_writers: others
                .map(|FieldsEntry { manager, time, .. }| StatusWrite { manager, time })
                .collect(),
            bytes_without_status: metadata.get().len()
                + spec.as_ref().map_or(0, |spec| spec.get().len()),
            spec,
            status,
        })
    }
}

impl Job {
    /// The fields of its spec, as they are now.
    pub fn fields(&self, shape: &Shape) -> Fields {
        let spec = self.spec.as_ref().and_then(|spec| serde_json::from_str(spec.get()).ok());
        let holder = match (spec, shape.template) {
            (Some(Value::Object(mut spec)), Some(template)) => spec.remove(template),
            (spec, _) => spec,
        };
        match holder {
            Some(Value::Object(fields)) => {
                fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
            }
            _ => Fields::new(),
        }
    }

    /// Its stored status, from whichever of KubeEdge's shapes it holds. The error completes "in its status".
    pub fn status(&self, shape: &Shape) -> Result<JobStatus, String> {
        let stored: Lenient<status::Stored> =
            serde_json::from_str(self.status_text()).map_err(|error| error.to_string())?;
        let stored = stored.0?;
        // A job that no controller has seen has no status at all.
        if self.status.is_some() && stored.is_erased() {
            return Err(
                "`phase` is missing, as after a write through v1alpha1, so it may have run before"
                    .to_owned(),
            );
        }
        Ok(status::decode(stored, shape))
    }

    /// An annotation without the spaces around it; `None` if it is absent or empty.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// A patch that sets these annotations, unless the job has changed since it was read.
    pub fn annotate<'a>(
        &self,
        annotations: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Patch<Value> {
        let old = if self.is_annotated { json!({"annotations": {}}) } else { json!({}) };
        let new = json!({"annotations": Value::from_iter(annotations)});
        let version = &self.meta.resource_version;
        patch::guarded(version, &json!({"metadata": old}), &json!({"metadata": new}))
    }

    /// An annotation that is on or off. The error is for a value that is neither.
    pub fn switch(&self, key: &str) -> Result<bool, String> {
        match self.annotation(key).map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on" | "1") => Ok(true),
            None | Some("false" | "no" | "off" | "0") => Ok(false),
            Some(other) => Err(format!(
                "the annotation {key} is {:?}, and must be \"true\" or \"false\"",
                nodeward_core::text::clip(other, 40)
            )),
        }
    }

    /// The fields that it was started with, whatever has been edited since, and without `nodeNames`.
    /// `None` if it has not started, or its spec was refused.
    pub fn accepted_fields(&self) -> Option<Fields> {
        Accepted::stored_in(self)
            .map(|accepted| accepted.fields)
            .filter(|fields| !fields.is_empty())
    }

    /// For an object that is to be deleted with the job.
    pub fn as_owner(&self, shape: &Shape) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.clone(),
            kind: shape.kind.name.to_owned(),
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }

    pub(crate) fn has_newer_shape(&self) -> bool {
        !self.api_version.ends_with("/v1alpha1")
    }

    pub(crate) fn status_text(&self) -> &str {
        self.status.as_ref().map_or("{}", |status| status.get())
    }
}
