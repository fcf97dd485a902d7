//! Writing a claim to its Node, and what becomes of it when the API server refuses.

use jiff::SignedDuration;
use kube::api::Patch;
use nodeward_core::{ApiError, Cache, Node, text};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::decide::{self, Save, View};
use super::{Claim, ClaimEvents, Stage, Unsaved, condition};

/// A swap that stands still for this long shows its stage on the Node.
const DEFERRED_FOR: SignedDuration = SignedDuration::from_secs(15);
const UNSAVED: &str = "the Node's claim could not be updated";
const CORDONED: &str = "the node was still cordoned";

pub(crate) struct Store {
    pub nodes: Cache<Node>,
    pub events: ClaimEvents,
    pub unsaved: Unsaved,
}

impl Store {
    pub(super) async fn save(&self, view: &View<'_>, save: Save) -> Result<(), ApiError> {
        if decide::can_defer(view, &save) {
            self.unsaved.keep(view.node, *save.claim, Some(view.now + DEFERRED_FOR));
            return Ok(());
        }
        self.write(view, save).await
    }

    /// Makes the write that was put off.
    pub(super) async fn flush(&self, view: &View<'_>) -> Result<(), ApiError> {
        self.write(view, Save { claim: Box::new(view.claim.clone()), cordon: None }).await
    }

    async fn write(&self, view: &View<'_>, save: Save) -> Result<(), ApiError> {
        let (mut node, mut claim) = (view.node.clone(), *save.claim);
        if save.cordon == Some(false) {
            match self.uncordon(view).await {
                // The result is told all the same, and the release lifts the cordon.
                Err(error) if is_blocked(&error) => {
                    claim.owns_cordon = true;
                    note(&mut claim, CORDONED, &error);
                }
                lifted => node = lifted?,
            }
        }
        // No swap begins that the Node does not show.
        let must_be_stored = !view.claim.is_swapping() && !claim.has_ended();
        match self.patch(view, update(view, &node, &claim, save.cordon)).await {
            Err(error) if error.is_refusal() && must_be_stored => {
                let given_up = decide::give_up_drain(view, &error.to_string());
                return Box::pin(self.write(view, given_up)).await;
            }
            Err(error) if is_blocked(&error) && !must_be_stored => {
                note(&mut claim, UNSAVED, &error);
                self.unsaved.keep(&node, claim.clone(), None);
            }
            written => {
                written?;
                self.unsaved.forget(&node.name);
            }
        }
        if let Stage::Ended { report, .. } = &claim.stage {
            self.events.ended(view, report);
        }
        Ok(())
    }

    pub(super) async fn report_silence(&self, view: &View<'_>) -> Result<(), ApiError> {
        let message = condition::silence(view.claim);
        let attention = condition::set(condition::NEEDS_ATTENTION, "NoReport", &message, view.now);
        let metadata = json!({"resourceVersion": view.node.resource_version});
        let patch = json!({"metadata": metadata, "status": {"conditions": [attention]}});
        self.patch(view, Patch::Strategic(patch)).await?;
        self.events.needs_attention(view.node, view.claim, &message);
        Ok(())
    }

    pub(super) async fn release(&self, view: &View<'_>) -> Result<(), ApiError> {
        let node =
            if view.claim.owns_cordon { self.uncordon(view).await? } else { view.node.clone() };
        let mut patch = view.claim.release(&node);
        // The write that ended the claim may have been refused.
        let is_unsaved =
            Claim::on(view.node).is_ok_and(|stored| stored.as_ref() != Some(view.claim));
        if let (true, Some(Value::Array(conditions))) =
            (is_unsaved, patch.pointer_mut("/status/conditions"))
        {
            conditions.extend(attention(view, view.claim));
        }
        self.patch(view, Patch::Strategic(patch)).await.map(drop)
    }

    /// On its own, so that a rule against annotations cannot keep the node cordoned.
    async fn uncordon(&self, view: &View<'_>) -> Result<Node, ApiError> {
        let mut node = view.node.clone();
        node.resource_version = self.patch(view, node.uncordon()).await?;
        Ok(node)
    }

    /// A strategic patch goes to the status, which takes annotations too, and any other to the Node.
    /// Gives the Node's new revision.
    async fn patch(&self, view: &View<'_>, patch: Patch<Value>) -> Result<String, ApiError> {
        let (nodes, name) = (self.nodes.endpoint(), &view.node.name);
        let answer: Result<Box<RawValue>, _> = match patch {
            Patch::Strategic(_) => nodes.patch_status(name, &patch).await,
            _ => nodes.patch(name, &patch).await,
        };
        let answer = answer.inspect_err(|error| {
            if is_blocked(error) {
                self.events.write_refused(view.node, view.claim, error);
            }
        })?;
        self.nodes.record(&answer);
        Ok(serde_json::from_str::<Node>(answer.get()).unwrap_or_default().resource_version)
    }
}

/// Whether a node in mid-swap cannot wait for this write to succeed.
fn is_blocked(error: &ApiError) -> bool {
    error.is_refusal() || error.is_webhook_failure()
}

fn note(claim: &mut Claim, what: &str, error: &ApiError) {
    claim.notes.retain(|note| !note.starts_with(what));
    claim.notes.push(format!("{what}: {}", text::clip(&error.message, 300)));
}

/// Through the status, as the claim was taken, unless it comes with a cordon.
fn update(view: &View, node: &Node, claim: &Claim, cordon: Option<bool>) -> Patch<Value> {
    let mut patch = claim.update(node);
    if cordon == Some(true) {
        patch["spec"] = json!({"unschedulable": true});
        return Patch::Merge(patch);
    }
    if let Some(condition) = attention(view, claim) {
        patch["status"] = json!({"conditions": [condition]});
    }
    Patch::Strategic(patch)
}

fn attention(view: &View, claim: &Claim) -> Option<Value> {
    match &claim.stage {
        Stage::Ended { report, at } => condition::after(view.node, claim, report, *at),
        _ => None,
    }
}
