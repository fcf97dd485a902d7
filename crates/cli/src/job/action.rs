//! Reads and makes `RolloutAction`s.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use jiff::Timestamp;
use kube::Api;
use kube::api::PostParams;
use nodeward_api::{RolloutAction, RolloutActionSpec, Verb};
use nodeward_core::{Lenient, Query};
use nodeward_rollout::{ACTION_KIND, Action, pauses_of_all};

use super::{DryRun, FIELD_MANAGER, refusal};
use crate::cluster::Cluster;

/// The cluster's actions.
pub(crate) struct Actions {
    pub(crate) all: Vec<Action>,
}

impl Actions {
    pub(crate) async fn of(cluster: &Cluster) -> Result<Self> {
        let listed = cluster.require(ACTION_KIND).await?.list(&Query::default()).await?;
        Ok(Self { all: listed.into_iter().filter_map(|Lenient(action)| action.ok()).collect() })
    }

    /// The pauses of all jobs that are in force. There must be one.
    pub(crate) fn pauses_to_lift(&self) -> Result<Vec<Action>> {
        let pauses: Vec<_> = pauses_of_all(&self.all).cloned().collect();
        ensure!(!pauses.is_empty(), "no pause of all jobs is in force; to resume one job, name it");
        Ok(pauses)
    }

    /// Makes one. `after` is the time of the pause that it lifts.
    pub(crate) async fn create(
        cluster: &Cluster,
        spec: RolloutActionSpec,
        after: Option<Timestamp>,
        dry_run: DryRun,
    ) -> Result<()> {
        if dry_run == DryRun::Client {
            return Ok(());
        }
        cluster.require(ACTION_KIND).await?;
        let stem = format!("{:?}", spec.action).to_lowercase();
        let mut action = RolloutAction::new("", spec);
        (action.metadata.name, action.metadata.generate_name) = (None, Some(format!("{stem}-")));
        let create = async |dry_run| {
            let params = PostParams { dry_run, field_manager: Some(FIELD_MANAGER.to_owned()) };
            let api = Api::<RolloutAction>::all(cluster.client.clone());
            api.create(&params, &action).await.map_err(explain)
        };
        // Stamps have whole seconds, and a pause wins a tie. A dry run tells the server's time.
        if action.spec.action == Verb::Resume && after.is_some() {
            let now = create(true).await?.metadata.creation_timestamp.map(|time| time.0);
            if now <= after {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        create(dry_run == DryRun::Server).await.map(drop)
    }
}

/// A role that was written for release 0.1 has no word on actions.
fn explain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) if status.message.contains("cannot create resource") => {
            anyhow!("{}: ask for create on rolloutactions of nodeward.dev", status.message)
        }
        other => refusal(other),
    }
}
