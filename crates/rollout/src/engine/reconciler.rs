//! The reconciler of releases, sets and standing jobs: it begins their revisions, vouches for the
//! records that the engine has made of them, and writes their status.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube_runtime::controller::{Action, Config, applier};
use kube_runtime::reflector::{ObjectRef, store::Writer};
use kube_runtime::watcher::Event;
use nodeward_api::Phase;
use nodeward_api::desired::{Revision, Status};
use nodeward_core::{ApiError, lock};
use serde_json::json;
use serde_json::value::RawValue;

use super::owners::Sort;
use super::shared::Shared;
use super::telemetry::{self, DesiredGauges};
use crate::annotations::{ACCEPTED_ANNOTATION, LEDGER_ANNOTATION, REVISION_ANNOTATION};
use crate::desired::ledger::Ledger;
use crate::desired::status::{self, Overlap};
use crate::desired::{Circumstances, Report, standing};
use crate::{Desired, DesiredObject, JobKind};

const OWNERS_AT_ONCE: u16 = 8;
const AFTER_CONFLICT: Duration = Duration::from_millis(200);
const AFTER_FAILURE: Duration = Duration::from_secs(3);
/// A refresh goes by the system's clock, which can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// By the name of the release or set.
type Counted = Mutex<HashMap<String, DesiredGauges>>;

impl<K: JobKind> Shared<K> {
    /// Never returns.
    pub(super) async fn reconcile(&self) {
        let counted = Counted::default();
        futures::future::join_all(Sort::BOTH.map(|sort| self.reconcile_sort(sort, &counted))).await;
    }

    /// The objects come from our own cache, which shows our writes at once. So kube's store has only names.
    async fn reconcile_sort(&self, sort: Sort, counted: &Counted) {
        let kind = self.owners.endpoint(sort).kind();
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk(kind.group, kind.versions[0], kind.name));
        let mut names = Writer::new(resource.clone());
        names.apply_watcher_event(&Event::InitDone);
        let (store, requests) = (names.as_reader(), self.reports.queue(sort));
        let existing = stream::iter(self.owners.all(sort)).map(|desired| desired.owner.name);
        let queue = existing.chain(requests).filter_map(move |name| {
            let (object, exists) =
                (DynamicObject::new(&name, &resource), self.owners.get(sort, &name).is_some());
            names.apply_watcher_event(&if exists {
                Event::Apply(object)
            } else {
                Event::Delete(object)
            });
            if !exists && sort == Sort::Desired {
                lock(counted).remove(&name);
            }
            let request = ObjectRef::new_with(&name, resource.clone());
            std::future::ready(exists.then_some(Ok::<_, Infallible>(request)))
        });
        let reconcile = |object: Arc<DynamicObject>, _| {
            async move {
                let name = object.metadata.name.as_deref().unwrap_or_default();
                let refresh_at = match sort {
                    Sort::Desired => self.reconcile_desired(name, counted).await,
                    Sort::Job => self.reconcile_standing(name).await,
                };
                let refresh_at = refresh_at.inspect_err(|error| self.note_failure(name, error))?;
                let left = refresh_at.map(|time| time.duration_since(Timestamp::now()));
                Ok(left.map_or_else(Action::await_change, |left| {
                    Action::requeue(Duration::try_from(left).unwrap_or_default().min(LONGEST_SLEEP))
                }))
            }
            .boxed()
        };
        let on_error = |_, error: &ApiError, _| {
            Action::requeue(if error.is_conflict() { AFTER_CONFLICT } else { AFTER_FAILURE })
        };
        let config = Config::default().concurrency(OWNERS_AT_ONCE);
        applier(reconcile, on_error, Arc::new(()), store, queue, config)
            .for_each(async |_| ())
            .await;
    }

    /// The revision that it should have, and when to ask again if nothing changes.
    fn revise(&self, desired: &Desired, report: Option<&Report>) -> (Revision, Option<Timestamp>) {
        let records = self.summaries.read();
        let own = records
            .values()
            .filter(|it| it.owner.as_ref().is_some_and(|it| it.uid == desired.owner.uid));
        let last = desired.revision.as_ref().and_then(|it| it.record.as_ref());
        let last = last.and_then(|name| records.get(&name.name).filter(|it| it.uid == name.uid));
        let known = Circumstances {
            report,
            highest: own.filter_map(|it| Some(it.revision.as_ref()?.number)).max().unwrap_or(0),
            is_closed: last
                .is_some_and(|it| matches!(it.phase, Phase::Superseded | Phase::Abandoned)),
            is_withdrawn: last.is_some_and(|it| it.is_withdrawn),
            refresh_interval: self.owners.standing(&desired.job).and_then(|it| it.refresh_interval),
            now: Timestamp::now(),
        };
        (desired.revise(&known), desired.refresh_at(&known))
    }

    async fn reconcile_desired(
        &self,
        name: &str,
        counted: &Counted,
    ) -> Result<Option<Timestamp>, ApiError> {
        let object = self.owners.desired.read().get(name).cloned();
        let Some((desired, object)) = object.and_then(|it| Some((self.owners.of_object(&it)?, it)))
        else {
            return Ok(None);
        };
        let report =
            self.reports.of(&desired).filter(|it| it.generation == desired.job.meta.generation);
        let (revision, refresh_at) = self.revise(&desired, report.as_deref());
        let (last, now) = (&object.status, Timestamp::now());
        let status = match report {
            _ if is_new(&desired, &revision) => status::at_start(last, revision, now),
            Some(report) => {
                let overlaps = self.overlaps(&desired);
                status::of_report(&desired, (last, revision), (&report, &overlaps), now)
            }
            None => return Ok(None),
        };
        if status != *last {
            self.write_desired_status(&desired, &object, &status).await?;
            telemetry::report_status(self, &desired, last, &status);
        }
        let mut counted = lock(counted);
        // If it was deleted during the write, nothing would remove its series again.
        if self.owners.get(Sort::Desired, name).is_some() {
            let gauges = || DesiredGauges::new(self.context.metrics());
            counted.entry(name.to_owned()).or_insert_with(gauges).update(&desired, &status);
        }
        Ok(refresh_at)
    }

    /// Those of a newer release are known from its report, and so it has the older reconciled.
    fn overlaps(&self, desired: &Desired) -> Vec<Overlap> {
        let all = if K::NEWEST_WINS { self.owners.all(Sort::Desired) } else { Vec::new() };
        let mut overlaps = Vec::new();
        for newer in &all {
            let kept = self.reports.of(newer).map(|report| report.census.kept.clone());
            for (older, nodes) in kept.unwrap_or_default() {
                let is_conflict =
                    all.iter().any(|it| it.owner.name == older && it.differs_from(newer));
                overlaps.push(Overlap {
                    older,
                    newer: newer.owner.name.clone(),
                    nodes,
                    is_conflict,
                });
            }
        }
        overlaps.retain(|it| [&it.older, &it.newer].contains(&&desired.owner.name));
        overlaps
    }

    async fn write_desired_status(
        &self,
        desired: &Desired,
        DesiredObject { object, status: last }: &DesiredObject,
        status: &Status,
    ) -> Result<(), ApiError> {
        let (cache, owner) = (&self.owners.desired, &desired.owner);
        let body = json!({
            "apiVersion": owner.api_version, "kind": owner.kind, "metadata": object.metadata, "status": status,
        });
        let answer = cache.endpoint().replace_status::<Box<RawValue>>(&owner.name, &body).await;
        if let Some(error) = answer.as_ref().err().filter(|error| error.is_refusal()) {
            self.context.events().warning(
                &self.subject_of(owner),
                "StatusRefused",
                &error.to_string(),
            );
        }
        cache.record(&answer?);
        let overlap =
            |status: &Status| status.condition("Overlapping").map(|it| it.message.clone());
        if overlap(last) != overlap(status) {
            for other in cache.read().values() {
                self.reports.request(Sort::Desired, &other.object.meta.name);
            }
        }
        Ok(())
    }

    /// The engine writes a job's status, as it does for any other.
    async fn reconcile_standing(&self, name: &str) -> Result<Option<Timestamp>, ApiError> {
        let job = self.jobs.read().get(name).cloned();
        let Some((desired, job)) = job.and_then(|it| Some((self.owners.of_job(&it)?, it))) else {
            return Ok(None);
        };
        let (mut revision, refresh_at) =
            self.revise(&desired, self.reports.of(&desired).as_deref());
        if desired.revision.as_ref() == Some(&revision) {
            return Ok(refresh_at);
        }
        if let Some(ledger) = Ledger::of(&job).filter(|_| desired.revision.is_none()) {
            revision.began = revision.began.min(ledger.round_began);
        }
        let mut annotations = json!({REVISION_ANNOTATION: standing::encode(revision.clone())});
        if revision.record.is_some() {
            // The record now has all that these spoke of.
            annotations[LEDGER_ANNOTATION] = json!(null);
            annotations[ACCEPTED_ANNOTATION] = json!(null);
        }
        let metadata =
            json!({"resourceVersion": job.meta.resource_version, "annotations": annotations});
        let patched = self.patch(&job, &Patch::Merge(json!({"metadata": metadata}))).await;
        let problem = match patched {
            Ok(job) if standing::revision_of(&job).as_ref() == Some(&revision) => {
                if is_new(&desired, &revision) {
                    telemetry::report_start(self, &desired, &revision);
                }
                return Ok(refresh_at);
            }
            Ok(_) => "admission has dropped it".to_owned(),
            Err(error) if error.is_refusal() || error.is_webhook_failure() => error.to_string(),
            Err(error) => return Err(error),
        };
        let note = format!(
            "the annotation {REVISION_ANNOTATION} cannot be set, so no node starts: {problem}"
        );
        self.warn(&job, "AnnotationRefused", &note);
        Ok(Some(Timestamp::now() + LONGEST_SLEEP))
    }
}

fn is_new(desired: &Desired, revision: &Revision) -> bool {
    desired.revision.as_ref().is_none_or(|last| last.number != revision.number)
}
