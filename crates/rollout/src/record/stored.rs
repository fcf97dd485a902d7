//! A record's objects as the API server has them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodeward_api::{FORMAT, NodeRollout, NodeRolloutSliceSpec, Phase, ROLLOUT_LABEL};
use nodeward_core::{FIELD_MANAGER, Lenient, Meta};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::job::Job;
use crate::mark::Mark;

/// A `NodeRollout`, whatever it holds.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Stored {
    pub(super) name: String,
    pub(crate) uid: String,
    /// Whether only we have written its spec and status, as far as field managers say.
    pub(crate) is_ours: bool,
    /// The error completes a sentence about it.
    pub(crate) rollout: Result<NodeRollout, String>,
    pub(crate) json: Box<RawValue>,
}

impl Stored {
    /// What it holds, if that can be read.
    pub fn readable(&self) -> Option<&NodeRollout> {
        self.rollout.as_ref().ok()
    }

    /// The rollout, if it is the job's own and says no less than the job's status. One that is still
    /// being made says less, and so does one whose job someone else has ended.
    pub(super) fn of_job(self, job: &Job) -> Result<Option<NodeRollout>, String> {
        let link = Mark::of(job).and_then(|mark| mark.rollout);
        if !link.map_or(self.is_ours, |uid| uid == self.uid) {
            return Ok(None);
        }
        let rollout = self.rollout?;
        let is_current = match rollout.status.as_ref().map_or(Phase::Pending, |status| status.phase)
        {
            Phase::Pending => !job.has_begun(),
            Phase::Running | Phase::Halted => !job.is_finished(),
            Phase::Completed | Phase::Failed => true,
            Phase::Abandoned | Phase::Superseded => false,
        };
        Ok(is_current.then_some(rollout))
    }
}

impl TryFrom<Box<RawValue>> for Stored {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: ObjectMeta,
        }
        let Head { metadata } = serde_json::from_str(json.get())?;
        let writers = metadata.managed_fields.iter().flatten().filter(|entry| {
            let fields = entry.fields_v1.iter().map(|fields| &fields.0);
            fields
                .flat_map(|fields| [fields.get("f:spec"), fields.get("f:status")])
                .any(|it| it.is_some())
        });
        let writers: Vec<_> = writers.map(|entry| entry.manager.as_deref()).collect();
        let rollout = match serde_json::from_str::<Lenient<NodeRollout>>(json.get())?.0 {
            Ok(NodeRollout { spec, .. }) if spec.format > FORMAT => {
                Err(format!("has the format {}, which a later nodeward wrote", spec.format))
            }
            parsed => parsed.map_err(|cause| format!("cannot be read: {cause}")),
        };
        Ok(Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            is_ours: !writers.is_empty() && writers.iter().all(|it| *it == Some(FIELD_MANAGER)),
            rollout,
            json,
        })
    }
}

/// A `NodeRolloutSlice`, whatever it holds.
#[derive(Clone, Deserialize)]
#[non_exhaustive]
pub struct StoredSlice {
    /// Its metadata.
    pub metadata: Meta,
    /// Its nodes, if they can be read.
    pub spec: Lenient<NodeRolloutSliceSpec>,
}

impl StoredSlice {
    /// The name of its `NodeRollout`.
    pub fn rollout(&self) -> Option<&str> {
        self.metadata.labels.get(ROLLOUT_LABEL).map(String::as_str)
    }
}
