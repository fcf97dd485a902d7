//! What the rollout engine is told of the kinds that change hosts.

use std::collections::BTreeMap;

use nodeward_core::{ApiError, Cache, Changes, Node, async_trait};
use nodeward_rollout::{DesiredShape, Fields, Job, JobKind, Problem, RunnerLogin, Shape, Subjects};
use tokio::sync::{Mutex, watch};

use crate::claim::Claim;
use crate::profile::{Custom, Profiles};
use crate::task::Environment;
use crate::version::Minor;
use crate::{
    ANNOTATIONS, CONFIG_UPDATE, CustomProfiles, HOST_RELEASE, PROFILE_ANNOTATION, SHAPE, Upgrade,
    api_server,
};

/// `ConfigUpdateJob`s, or else upgrade jobs and releases.
pub(crate) struct Jobs<const IS_CONFIG: bool> {
    pub environment: Environment,
    pub runner_login: RunnerLogin,
    pub client: kube::Client,
    pub api_server: watch::Sender<Minor>,
    pub profiles: Option<Cache<Custom>>,
    pub profile_changes: Option<Mutex<Changes<Custom>>>,
}

impl<const IS_CONFIG: bool> Jobs<IS_CONFIG> {
    fn profiles(&self) -> CustomProfiles {
        CustomProfiles(self.profiles.as_ref().map(Cache::read).unwrap_or_default())
    }
}

#[async_trait]
impl<const IS_CONFIG: bool> JobKind for Jobs<IS_CONFIG> {
    type Task = Upgrade;

    const SHAPE: Shape = if IS_CONFIG { CONFIG_UPDATE } else { SHAPE };
    const ANNOTATIONS: Option<&'static [&'static str]> = Some(&ANNOTATIONS);
    const NEWEST_WINS: bool = true;
    const DESIRED: Option<&'static DesiredShape> =
        if IS_CONFIG { None } else { Some(&HOST_RELEASE) };

    fn parse(&self, job: &Job, fields: &Fields) -> Result<Upgrade, Problem> {
        let profiles = Profiles::choose(job.annotation(PROFILE_ANNOTATION), &self.profiles().0);
        let mut upgrade = Upgrade::parse(job, Self::SHAPE, fields, profiles, &self.environment)?;
        upgrade.runner_login = self.runner_login.copy_name(&job.meta.uid);
        Ok(upgrade)
    }

    fn subjects(&self, fields: &Fields, annotations: &BTreeMap<String, String>) -> Subjects {
        self.profiles().subjects(fields, annotations)
    }

    async fn changed(&self) {
        let profiles = async { Some(self.profile_changes.as_ref()?.lock().await.next().await) };
        tokio::select! {
            Some(_) = profiles => {}
            () = self.environment.unsaved.changed() => {}
        }
    }

    fn permits_in_force(&self, job: &Job, node: &Node) -> Vec<String> {
        let claim = Claim::on(node).ok().flatten().filter(|claim| claim.job_uid == job.meta.uid);
        claim.map(|claim| claim.permits()).unwrap_or_default()
    }

    async fn prepare(&self, job: &Job, upgrade: &Upgrade) -> Result<(), Problem> {
        // Nodes are often upgraded just after their control plane.
        let version = api_server::version(&self.client).await;
        self.api_server.send_replace(version.map_err(Problem::Hold)?);
        self.refresh(job, upgrade).await
    }

    async fn refresh(&self, job: &Job, upgrade: &Upgrade) -> Result<(), Problem> {
        let payload =
            upgrade.spec.version.as_ref().map(|_| upgrade.spec.payload.repository.clone());
        self.runner_login.copy(job, payload.as_slice()).await
    }

    async fn clean_up(&self, job: &Job, _: &Upgrade) -> Result<(), ApiError> {
        self.runner_login.delete_copy(job).await
    }
}
