//! A revision's record as people are shown it.

use nodeward_api::{Cause, NodeRolloutStatus};

use super::{Desired, standing};
use crate::record;
use crate::{ReadError, Record, Records, Shape, Terms, record_name};

impl Desired {
    /// The name of the last revision's record, which may not exist yet.
    pub fn record_name(&self, shape: &Shape) -> Option<String> {
        Some(record_name(shape.name, &self.owner.name, &self.id_of(self.last()?)))
    }

    /// The last revision's record, without the nodes that have left. A standing job's has the job's phase.
    pub async fn record(&self, records: &Records, shape: &Shape) -> Result<Record, ReadError> {
        let Some(name) = self.last().and_then(|revision| revision.record.as_ref()) else {
            return self.record_before_start(records, shape).await;
        };
        let Record { mut spec, mut status, nodes } = records.named(name, shape).await?;
        if self.is_standing {
            spec.fields.remove("failureTolerate");
            spec.fields.extend(self.tolerance.clone().map(|it| ("failureTolerate".to_owned(), it)));
            status.tuned = None;
            if let Ok(terms) = Terms::parse_accepted(&spec.fields) {
                status.phase = record::phase(standing::state(&nodes, terms.tolerance));
            }
        }
        let mut nodes = nodes.nodes().to_vec();
        nodes.retain(|it| !matches!(it.reason.cause, Some(Cause::Deleted | Cause::Deselected)));
        Ok(Record::new(spec, status, nodes))
    }

    /// It has no nodes, and may say what it waits for.
    async fn record_before_start(
        &self,
        records: &Records,
        shape: &Shape,
    ) -> Result<Record, ReadError> {
        let stored = match self.record_name(shape) {
            Some(name) => records.stored(&name).await?,
            None => None,
        };
        let stored = stored.filter(|it| it.is_ours).and_then(|it| it.rollout.ok()?.status);
        let waits = stored.map(|status| status.waits).unwrap_or_default();
        let mut spec = record::first_spec(&self.job, shape);
        spec.owner = self.owner.clone();
        Ok(Record::new(
            spec,
            NodeRolloutStatus { waits, ..NodeRolloutStatus::default() },
            Vec::new(),
        ))
    }
}
