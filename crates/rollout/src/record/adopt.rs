//! The migration: a record for a job that release 0.1 or KubeEdge has run, made from its status.
//!
//! Release 0.1 kept some state only in the wording of the job's reason. No other code reads that.

use nodeward_api::{Halt, NodeRolloutSpec, NodeRolloutStatus};
use nodeward_core::task::{JobState, JobStatus};
use serde_json::value::RawValue;

use super::name::record_name;
use super::slices::chosen;
use super::status::phase;
use super::whole::{Record, first_spec};
use crate::accepted::{Accepted, without_credentials};
use crate::job::Job;
use crate::mark::Mark;
use crate::render;
use crate::shape::Shape;
use crate::status::{self, Summary};

const SEPARATOR: &str = "; ";
const FENCED: &str = "left out by --eligible-nodes";
const EDITS: &str = "edits ignored: ";

/// For a reader: all that the status says. The error completes "in its status".
pub(crate) fn view(job: &Job, stored: Option<&RawValue>, shape: &Shape) -> Result<Record, String> {
    let mut record = overview(job, shape)?;
    if let Some(stored) = stored.filter(|_| job.has_begun()) {
        record.nodes = status::decode(stored, shape)?;
        record.status.time = record.nodes.time();
        record.spec.chosen = Some(chosen(record.nodes.nodes(), false));
    }
    Ok(record)
}

/// Likewise, without the nodes.
pub(crate) fn overview(job: &Job, shape: &Shape) -> Result<Record, String> {
    let Summary { state, counts, reason, .. } = job.summary.clone()?;
    let (current, mark) = (job.fields(shape), Mark::of(job));
    let is_partial = match &mark {
        Some(mark) => mark.nodes.is_some_and(|all| all > counts.total),
        // Such a list has only running and failed nodes, and its reason names the record.
        None => {
            state != JobState::New
                && counts.total == counts.running + counts.failed
                && reason.contains(&record_name(shape.name, &job.meta.name, &job.meta.uid))
        }
    };
    if is_partial {
        return Err("only some nodes are listed, and its NodeRollout is gone".to_owned());
    }
    let Accepted { digests, fields } = match mark {
        _ if state == JobState::New => Accepted::default(),
        Some(Mark { digests, fields: Some(fields), .. }) => {
            Accepted { digests, fields: without_credentials(fields) }
        }
        Some(Mark { digests, .. }) => Accepted::of_unedited(&current, digests),
        None => Accepted::of_valid_spec(&current),
    };
    let parts = reason.split(SEPARATOR).filter(|part| !part.is_empty() && !is_progress(part));
    let spec = NodeRolloutSpec {
        fields,
        digests,
        adopted_notes: parts.map(str::to_owned).collect(),
        ..first_spec(job, shape)
    };
    let status = NodeRolloutStatus { phase: phase(state), counts, ..NodeRolloutStatus::default() };
    Ok(Record { spec, status, nodes: JobStatus::default() })
}

/// For the engine: only the notes that it cannot work out again.
pub(crate) fn adopt(mut view: Record) -> Record {
    let notes = &mut view.spec.adopted_notes;
    if view.nodes.state() == JobState::Halted {
        let message = notes.first().map_or("the job was halted", String::as_str).to_owned();
        view.status.halt = Some(Halt::Adopted { message });
    }
    notes.retain(|note| note.contains(FENCED) || is_grouped_cause(note));
    view
}

/// The reason of a finished job that has no record, with these edits in place of any that it names.
pub(crate) fn with_edits(reason: &str, edits: &[String]) -> String {
    let body = reason[..reason.find(EDITS).unwrap_or(reason.len())].trim_end_matches(SEPARATOR);
    let parts = [body.to_owned()].into_iter().chain(render::edits(edits));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(SEPARATOR)
}

/// Such as `wave 2 of 3` or `4 of 9 nodes succeeded, 5 running`.
fn is_progress(part: &str) -> bool {
    matches!(
        part.split(' ').collect::<Vec<_>>()[..],
        ["wave", _, "of", _] | [_, "of", _, "node" | "nodes", "succeeded" | "succeeded,", ..]
    )
}

/// Such as `3 nodes: no route to host`.
fn is_grouped_cause(part: &str) -> bool {
    let words: Vec<_> = part.splitn(3, ' ').collect();
    matches!(words[..], [count, "node:" | "nodes:", _] if count.parse::<usize>().is_ok())
}
