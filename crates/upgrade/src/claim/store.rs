//! Writing a claim to its Node, and what becomes of it when the API server refuses.

use kube::api::Patch;
use nodeward_core::{ApiError, Cache, Node};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::decide::{self, Save, View};
use super::{Claim, News, Stage, Unsaved, condition};

const UNSAVED: &str = "the Node's claim could not be updated";

pub(crate) struct Store {
    pub nodes: Cache<Node>,
    pub news: News,
    pub unsaved: Unsaved,
}

impl Store {
    pub(super) async fn save(&self, view: &View<'_>, save: Save) -> Result<(), ApiError> {
        let mut node = view.node.clone();
        if save.cordon == Some(false) {
            // On its own, so that a rule against annotations cannot keep the node cordoned.
            let metadata = json!({"resourceVersion": node.resource_version});
            let patch = json!({"metadata": metadata, "spec": {"unschedulable": null}});
            node.resource_version = self.patch(view, Patch::Merge(patch)).await?;
        }
        let mut claim = *save.claim;
        match self.patch(view, update(view, &node, &claim, save.cordon)).await {
            // No swap begins that the Node does not show.
            Err(error) if error.is_refusal() && !view.claim.is_swapping() && !claim.has_ended() => {
                let given_up = decide::give_up_drain(view, &error.to_string());
                return Box::pin(self.save(view, given_up)).await;
            }
            Err(error) if error.is_refusal() => {
                claim.notes.retain(|note| !note.starts_with(UNSAVED));
                claim
                    .notes
                    .push(format!("{UNSAVED}: {}", nodeward_core::text::clip(&error.message, 300)));
                self.unsaved.keep(&node, claim.clone());
            }
            written => drop(written?),
        }
        if let Stage::Ended { report, .. } = &claim.stage {
            self.news.ended(view, report);
        }
        Ok(())
    }

    pub(super) async fn report_silence(&self, view: &View<'_>) -> Result<(), ApiError> {
        let message = condition::silence(view.claim);
        let attention = condition::set(condition::NEEDS_ATTENTION, "NoReport", &message, view.now);
        let metadata = json!({"resourceVersion": view.node.resource_version});
        let patch = json!({"metadata": metadata, "status": {"conditions": [attention]}});
        self.patch(view, Patch::Strategic(patch)).await?;
        self.news.needs_attention(view.node, view.claim, &message);
        Ok(())
    }

    pub(super) async fn release(&self, view: &View<'_>) -> Result<(), ApiError> {
        let mut patch = view.claim.release(view.node);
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

    /// A merge patch goes to the Node, and a strategic one to its status, which takes annotations too.
    /// Gives the Node's new revision.
    async fn patch(&self, view: &View<'_>, patch: Patch<Value>) -> Result<String, ApiError> {
        let (nodes, name) = (self.nodes.endpoint(), &view.node.name);
        let answer: Result<Box<RawValue>, _> = match patch {
            Patch::Strategic(_) => nodes.patch_status(name, &patch).await,
            _ => nodes.patch(name, &patch).await,
        };
        let answer =
            answer.inspect_err(|error| self.news.write_failed(view.node, view.claim, error))?;
        self.nodes.record(&answer);
        Ok(serde_json::from_str::<Node>(answer.get()).unwrap_or_default().resource_version)
    }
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
        Stage::Ended { report, at } => condition::after(view.node, &claim.job, report, *at),
        _ => None,
    }
}
