//! A job object as the cache keeps it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use nodeward_api::{Owner, Requester, StatusWrite};
use nodeward_core::task::JobState;
use nodeward_core::{FIELD_MANAGER, Meta, Query, patch, text};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use crate::annotations::{
    ACCEPTED_ANNOTATION, POLICY_ANNOTATION, REQUESTED_BY_ANNOTATION, is_meant_for_us,
};
use crate::desired::OfRevision;
use crate::shape::Shape;
use crate::spec::Fields;
use crate::status::{self, Room, Summary};

/// Room for a user's name, or a field manager's.
const LONGEST_NAME: usize = 253;

/// A job of any kind. It decodes from the API's JSON whatever its spec and status hold, and
/// keeps only a summary of the status, which can be over a megabyte.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Wire")]
pub struct Job {
    /// Its metadata.
    pub meta: Meta,
    /// Its annotations under `nodeward.dev/`, and under misspellings of that.
    pub annotations: BTreeMap<String, String>,
    /// Set if it is no object of its own, but stands for one revision of another. Its UID is then
    /// the revision's id.
    pub revision: Option<Box<OfRevision>>,
    /// Whether it has any, ours or not.
    is_annotated: bool,
    /// The version of the API that it was read at.
    pub(crate) api_version: String,
    /// Who else has written its status.
    pub(crate) other_writers: Vec<StatusWrite>,
    /// The size of everything but the status.
    bytes_without_status: usize,
    /// The error completes "in its status".
    pub(crate) summary: Result<Summary, String>,
    /// The first field manager that wrote its spec.
    author: String,
    /// All of its metadata, while its status may change. A write of the status must send that along.
    pub(crate) metadata: Option<Box<RawValue>>,
    // Text until needed: most jobs are finished.
    spec: Option<Box<RawValue>>,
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
    #[serde(rename = "fieldsV1")]
    fields: OwnedFields,
}

#[derive(Default, Deserialize)]
struct OwnedFields {
    #[serde(rename = "f:spec")]
    spec: Option<serde::de::IgnoredAny>,
}

impl TryFrom<Wire> for Job {
    type Error = serde_json::Error;

    fn try_from(Wire { api_version, metadata, spec, status }: Wire) -> Result<Self, Self::Error> {
        let MoreMeta { mut annotations, managed_fields } = serde_json::from_str(metadata.get())?;
        let is_annotated = !annotations.is_empty();
        annotations.retain(|key, _| is_meant_for_us(key));
        let authors = managed_fields.iter().filter(|entry| entry.fields.spec.is_some());
        let author = authors.min_by_key(|entry| entry.time).map(|entry| entry.manager.clone());
        let others = managed_fields
            .into_iter()
            .filter(|entry| entry.subresource == "status" && entry.manager != FIELD_MANAGER);
        let other_writers: Vec<_> =
            others.map(|FieldsEntry { manager, time, .. }| StatusWrite { manager, time }).collect();
        let summary = status::summarize(status.as_deref(), other_writers.is_empty());
        let is_finished = summary.as_ref().is_ok_and(|summary| summary.state.is_finished());
        let may_stand = annotations.contains_key(POLICY_ANNOTATION);
        Ok(Self {
            revision: None,
            meta: serde_json::from_str(metadata.get())?,
            annotations,
            is_annotated,
            api_version,
            other_writers,
            summary,
            author: author.unwrap_or_default(),
            bytes_without_status: metadata.get().len()
                + spec.as_ref().map_or(0, |spec| spec.get().len()),
            metadata: (!is_finished || may_stand).then_some(metadata),
            spec,
        })
    }
}

impl Job {
    /// Lists jobs, in pages that stay small although a job can have 1.5 MiB.
    pub fn query() -> Query {
        Query::default().page_size(4)
    }

    /// The same metadata with these fields, and no status.
    pub(crate) fn with_fields(&self, fields: &Fields, shape: &Shape) -> Self {
        let spec = shape.template.map_or_else(|| json!(fields), |name| json!({name: fields}));
        Self {
            spec: serde_json::value::to_raw_value(&spec).ok(),
            summary: Ok(Summary::default()),
            other_writers: Vec::new(),
            metadata: None,
            ..self.clone()
        }
    }

    /// The fields of its spec, as they are now.
    pub fn fields(&self, shape: &Shape) -> Fields {
        self.fields_under(shape.template)
    }

    pub(crate) fn fields_under(&self, template: Option<&str>) -> Fields {
        let spec = self.spec.as_ref().and_then(|spec| serde_json::from_str(spec.get()).ok());
        let holder = match (spec, template) {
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

    /// Whether its status says that it has ended.
    pub fn is_finished(&self) -> bool {
        self.summary.as_ref().is_ok_and(|summary| summary.state.is_finished())
    }

    /// Whether its status says that its nodes are chosen, or cannot be read.
    pub fn has_begun(&self) -> bool {
        !self.summary.as_ref().is_ok_and(|summary| summary.state == JobState::New)
    }

    /// Whether nodeward has begun it, rather than another controller.
    pub fn is_accepted(&self) -> bool {
        self.has_begun() && self.annotations.contains_key(ACCEPTED_ANNOTATION)
    }

    pub(crate) fn requester(&self) -> Requester {
        let user = self.annotation(REQUESTED_BY_ANNOTATION).unwrap_or_default();
        Requester {
            user: text::clip(user, LONGEST_NAME),
            manager: text::clip(&self.author, LONGEST_NAME),
            time: self.meta.creation_timestamp,
        }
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
        patch::conditional(version, &json!({"metadata": old}), &json!({"metadata": new}))
    }

    /// An annotation that is on or off. The error is for a value that is neither.
    pub fn switch(&self, key: &str) -> Result<bool, String> {
        match self.annotation(key).map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on" | "1") => Ok(true),
            None | Some("false" | "no" | "off" | "0") => Ok(false),
            Some(other) => Err(format!(
                "the annotation {key} is {:?}, and must be \"true\" or \"false\"",
                text::clip(other, 40)
            )),
        }
    }

    /// The object that people know it as: the job itself, or the one whose revision it is.
    pub fn owner(&self, shape: &Shape) -> Owner {
        self.revision.as_ref().map_or_else(|| self.as_kind(shape.kind.name), |it| it.owner.clone())
    }

    pub(crate) fn as_kind(&self, kind: &str) -> Owner {
        Owner {
            api_version: self.api_version.clone(),
            kind: kind.to_owned(),
            name: self.meta.name.clone(),
            uid: self.meta.uid.clone(),
        }
    }

    /// For an object that is to be deleted with the job.
    pub fn as_owner(&self, shape: &Shape) -> OwnerReference {
        let Owner { api_version, kind, name, uid } = self.owner(shape);
        let (controller, block_owner_deletion) = (Some(true), None);
        OwnerReference { api_version, kind, name, uid, controller, block_owner_deletion }
    }

    /// What its spec and metadata leave for its status.
    pub(crate) fn room(&self, shape: Shape) -> Room {
        Room::new(shape, self.has_newer_shape(), self.bytes_without_status)
    }

    pub(crate) fn has_newer_shape(&self) -> bool {
        !self.api_version.ends_with("/v1alpha1")
    }
}
