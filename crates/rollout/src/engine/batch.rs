//! Writes one batch of changes to a record. The writes are not atomic together, so their order is
//! what makes a kill between any two harmless.

use futures::{StreamExt, stream};
use nodeward_api::{NodeRolloutSpec, NodeRolloutStatus, ROLLOUT_LABEL};
use nodeward_core::{ApiError, Endpoint, Meta, Query};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::owners::Sort;
use super::shared::Shared;
use crate::record::{self, SliceWrite};
use crate::{JobKind, ROLLOUT_KIND};

const SLICES_AT_ONCE: usize = 8;

/// Identifies one version of a `NodeRollout`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Version {
    pub(super) uid: String,
    pub(super) resource_version: String,
}

pub(super) struct Batch {
    pub(super) name: String,
    pub(super) spec: NodeRolloutSpec,
    /// What the API server has under that name.
    pub(super) held: Option<Version>,
    /// Whether that is to give way to a record with `spec`.
    pub(super) creates: bool,
    /// Whether the slices permit a change to a host, for which the job must still exist.
    pub(super) checks_owner: bool,
    /// What the nodes have taught the job goes before their results, which let their Pods be deleted.
    pub(super) first_status: Option<NodeRolloutStatus>,
    pub(super) slices: Vec<SliceWrite>,
    /// The phase goes last, since it says that the slices are complete.
    pub(super) last_status: Option<NodeRolloutStatus>,
}

/// What the API server has of a batch, which may have failed in part.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) held: Option<Version>,
    pub(super) has_created: bool,
    pub(super) status: Option<NodeRolloutStatus>,
    /// Numbers and resourceVersions.
    pub(super) slices: Vec<(usize, String)>,
    pub(super) error: Option<ApiError>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    api_version: String,
    kind: String,
    metadata: Value,
    spec: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    status: Option<NodeRolloutStatus>,
}

impl Object {
    fn new(endpoint: &Endpoint, metadata: Value, spec: Box<RawValue>) -> Self {
        let (api_version, kind) = (endpoint.api_version(), endpoint.kind().name.to_owned());
        Self { api_version, kind, metadata, spec, status: None }
    }

    fn name(&self) -> &str {
        self.metadata["name"].as_str().unwrap_or_default()
    }

    fn has_content_of(&self, sent: &Self) -> bool {
        let spec = |object: &Self| serde_json::from_str::<Value>(object.spec.get()).ok();
        spec(self) == spec(sent) && (sent.status.is_none() || self.status == sent.status)
    }
}

impl<K: JobKind> Shared<K> {
    pub(super) async fn write_batch(&self, mut batch: Batch) -> Progress {
        let mut progress = Progress { held: batch.held.take(), ..Progress::default() };
        let job = batch.spec.owner.name.clone();
        let written = self.write_in_order(batch, &mut progress).await;
        progress.error = written.inspect_err(|error| self.note_failure(&job, error)).err();
        progress
    }

    async fn write_in_order(
        &self,
        mut batch: Batch,
        progress: &mut Progress,
    ) -> Result<(), ApiError> {
        if batch.checks_owner {
            self.look_for_owner(&batch.spec).await?;
        }
        if batch.creates {
            if let Some(held) = &progress.held {
                self.delete_record(&batch.name, &held.uid).await?;
            }
            progress.held = None;
            let object = self.record_object(&batch.name, &batch.spec, None);
            progress.held = Some(self.put_record(&object).await?);
            progress.has_created = true;
        }
        let (first, last) = (batch.first_status.take(), batch.last_status.take());
        let slices = std::mem::take(&mut batch.slices);
        self.write_status(&batch, first, progress).await?;
        let (new, old) = slices.into_iter().partition(|slice| slice.resource_version.is_none());
        self.write_slices(&batch, new, progress).await?;
        self.write_slices(&batch, old, progress).await?;
        self.write_status(&batch, last, progress).await
    }

    /// Not from the cache, whose watch may have stalled. If the job is gone or the release edited,
    /// the cache learns so.
    async fn look_for_owner(&self, spec: &NodeRolloutSpec) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Meta,
        }
        let query = Query::default().fields(format!("metadata.name={}", spec.owner.name));
        let sort = self.owners.sort_of(&spec.owner).unwrap_or(Sort::Job);
        let found: Vec<Head> = self.owners.endpoint(sort).list(&query.metadata_only()).await?;
        let mut found = found.iter().map(|head| &head.metadata);
        let found = found.find(|it| it.uid == spec.owner.uid && it.deletion_timestamp.is_none());
        let cached = self.owners.desired.read().get(&spec.owner.name).cloned();
        match (sort, found) {
            (Sort::Job, Some(_)) => Ok(()),
            (Sort::Job, None) => self.jobs.refresh().await,
            (Sort::Desired, Some(found))
                if cached.is_some_and(|it| it.object.meta.generation == found.generation) =>
            {
                Ok(())
            }
            (Sort::Desired, _) => self.owners.desired.refresh().await,
        }
    }

    async fn write_status(
        &self,
        batch: &Batch,
        status: Option<NodeRolloutStatus>,
        progress: &mut Progress,
    ) -> Result<(), ApiError> {
        if status.is_some() {
            let object = self.record_object(&batch.name, &batch.spec, progress.held.as_ref());
            let object = Object { status, ..object };
            progress.held = Some(self.put_record(&object).await?);
            progress.status = object.status;
        }
        Ok(())
    }

    async fn write_slices(
        &self,
        batch: &Batch,
        slices: Vec<SliceWrite>,
        progress: &mut Progress,
    ) -> Result<(), ApiError> {
        let uid = progress.held.clone().unwrap_or_default().uid;
        let mut labels = record::labels(K::SHAPE.name, &batch.spec.owner.uid);
        labels.insert(ROLLOUT_LABEL.to_owned(), batch.name.clone());
        let api_version = self.records.rollouts.api_version();
        let owner = json!({"apiVersion": api_version, "kind": ROLLOUT_KIND.name, "name": batch.name, "uid": uid});
        let writes = slices.into_iter().map(|SliceWrite { number, resource_version, spec }| {
            let metadata = json!({
                "name": record::slice_name(&batch.name, &uid, number),
                "resourceVersion": resource_version,
                "labels": labels,
                "ownerReferences": [owner],
            });
            let object = Object::new(&self.records.slices, metadata, spec);
            async move { (number, put(&self.records.slices, &object).await) }
        });
        let writes: Vec<_> = writes.collect();
        let (mut answers, mut result) =
            (stream::iter(writes).buffer_unordered(SLICES_AT_ONCE), Ok(()));
        while let Some((number, answer)) = answers.next().await {
            match answer {
                Ok(json) => progress.slices.push((number, version(&json).resource_version)),
                Err(error) => result = result.and(Err(error)),
            }
        }
        result
    }

    fn record_object(&self, name: &str, spec: &NodeRolloutSpec, held: Option<&Version>) -> Object {
        let metadata = json!({
            "name": name,
            "labels": record::labels(K::SHAPE.name, &spec.owner.uid),
            "resourceVersion": held.map(|held| &held.resource_version),
        });
        let spec = to_raw_value(spec).expect("a spec has no map whose keys are not text");
        Object::new(&self.records.rollouts, metadata, spec)
    }

    async fn put_record(&self, object: &Object) -> Result<Version, ApiError> {
        let json = put(&self.records.rollouts, object).await?;
        self.summaries.record(&json);
        Ok(version(&json))
    }

    /// The slices go first, so that this can be repeated. No garbage collector knows restored ones.
    pub(super) async fn delete_record(&self, name: &str, uid: &str) -> Result<(), ApiError> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Meta,
        }
        if nodeward_core::text::is_label_value(name) {
            let query = Query::default().labels(format!("{ROLLOUT_LABEL}={name}")).metadata_only();
            for Head { metadata } in self.records.slices.list(&query).await? {
                // Those of a record that has replaced this one stay.
                if metadata.owner_references.iter().all(|owner| owner.uid == uid) {
                    self.records.slices.delete(&metadata.name, Some(&metadata.uid)).await?;
                }
            }
        }
        self.records.rollouts.delete(name, Some(uid)).await
    }
}

/// Creates or replaces an object, or its status if it has one. A write whose answer was lost has
/// succeeded if the object shows it: a conflict would have the whole record read again.
async fn put(endpoint: &Endpoint, object: &Object) -> Result<Box<RawValue>, ApiError> {
    let answer = match (&object.status, object.metadata["resourceVersion"].is_null()) {
        (Some(_), _) => endpoint.replace_status(object.name(), object).await,
        (None, true) => endpoint.create(object).await,
        (None, false) => endpoint.replace(object.name(), object).await,
    };
    let Err(error @ ApiError { code: None | Some(500..), .. }) = answer else { return answer };
    let found = endpoint.get::<Box<RawValue>>(object.name()).await.ok().flatten();
    let shows_it = |json: &RawValue| {
        serde_json::from_str::<Object>(json.get()).is_ok_and(|found| found.has_content_of(object))
    };
    found.filter(|json| shows_it(json)).ok_or(error)
}

pub(super) fn version(json: &RawValue) -> Version {
    #[derive(Deserialize)]
    struct Head {
        metadata: Version,
    }
    serde_json::from_str(json.get()).map(|Head { metadata }| metadata).unwrap_or_default()
}
