//! Writes the results that come after their job was deleted into its record.

use std::time::Duration;

use nodeward_api::{NodeRolloutStatus, Phase};
use nodeward_core::Backoff;
use nodeward_core::task::{JobState, JobStatus};

use super::backing::LateResults;
use super::record_writer::{Held, RecordWriter, Wanted};
use super::shared::Shared;
use crate::JobKind;
use crate::plan::LateResult;
use crate::record::{ReadError, Record, Stored, record_name};

/// Each write reads the whole record first, so results are gathered for this long.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(60);

impl<K: JobKind> Shared<K> {
    /// Never returns.
    pub(super) async fn store_late_results(&self) {
        let (mut queue, mut backoff) =
            (self.backings.late.subscribe(), Backoff::up_to(LONGEST_RETRY_DELAY));
        while queue.wait_for(|late| !late.is_empty()).await.is_ok() {
            tokio::time::sleep(PAUSE).await;
            let mut is_any_left = false;
            for ((job, uid), results) in self.backings.late.send_replace(LateResults::new()) {
                if !self.try_to_store(&job, &uid, &results).await {
                    is_any_left = true;
                    for result in results {
                        self.backings.add_late_result(&job, &uid, result);
                    }
                }
            }
            if is_any_left {
                tokio::time::sleep(backoff.next_delay()).await;
            } else {
                backoff.reset();
            }
        }
    }

    /// Returns `false` if another try may do more.
    async fn try_to_store(&self, job: &str, job_uid: &str, results: &[LateResult]) -> bool {
        let name = record_name(K::SHAPE.name, job, job_uid);
        match self.summaries.read().get(&name).map(|record| record.phase) {
            Some(Phase::Abandoned | Phase::Superseded) => {}
            // It is about to be closed, and until then the engine may write it.
            Some(Phase::Running | Phase::Halted) => return false,
            _ => return true,
        }
        match Box::pin(self.write_late_results(&name, results)).await {
            Err(ReadError::Api(error)) => {
                self.context.metrics().retrying(K::SHAPE.name, "history", &error);
                error.is_refusal()
            }
            _ => true,
        }
    }

    async fn write_late_results(
        &self,
        name: &str,
        results: &[LateResult],
    ) -> Result<(), ReadError> {
        let stored = self.records.rollouts.get::<Stored>(name).await?;
        let held = stored.as_ref().map(Held::of);
        let Some(Ok(rollout)) = stored.map(|stored| stored.rollout) else { return Ok(()) };
        let (Record { spec, status, nodes }, slices) =
            self.records.with_nodes(rollout, &K::SHAPE).await?;
        // The state in which a job starts no node, and still takes results.
        let mut nodes = JobStatus::restore(JobState::Halted, nodes.time(), nodes.nodes().to_vec());
        let now = nodeward_core::clock::now();
        for result in results {
            if let Err(fault) = result.apply(&K::SHAPE, &mut nodes, now) {
                tracing::error!(controller = K::SHAPE.name, job = spec.owner.name, "{fault}");
            }
        }
        let (counts, time) = (nodes.tally().counts(), nodes.time());
        let status = &NodeRolloutStatus { counts, time, ..status };
        let wanted =
            Wanted { name, spec: &spec, status, nodes: &nodes, version: 0, awaits_permits: false };
        let batch = RecordWriter::new(held, Some(slices)).begin(wanted, now);
        self.write_batch(batch).await.error.map_or(Ok(()), |error| Err(error.into()))
    }
}
