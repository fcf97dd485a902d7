//! Makes the task of a job, for the controller or for a preview.

use std::collections::HashMap;
use std::sync::Arc;

use nodeward_rollout::{ALLOW_LOW_DISK_ANNOTATION, Fields, Job, Problem, Shape, SocketPods};
use serde_json::Value;
use tokio::sync::watch;

use super::going_back::{self, Source};
use super::{Environment, Upgrade};
use crate::claim::Unsaved;
use crate::profile::Profiles;
use crate::spec::{Origin, Spec};
use crate::version::Minor;
use crate::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    CONFIG_UPDATE, ChangeRules, Confirmed, CustomProfiles, PROFILE_ANNOTATION, PayloadRules, SHAPE,
    Workload,
};

/// The preconditions that the job's annotations lift.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an annotation of its own")]
pub(super) struct Allowed {
    pub downgrade: bool,
    pub undrained: bool,
    pub unproven_config: bool,
    pub low_disk: bool,
}

impl Allowed {
    fn by(job: &Job) -> Result<Self, String> {
        Ok(Self {
            downgrade: job.switch(ALLOW_DOWNGRADE_ANNOTATION)?,
            undrained: job.switch(ALLOW_UNDRAINED_ANNOTATION)?,
            unproven_config: job.switch(ALLOW_UNPROVEN_CONFIG_ANNOTATION)?,
            low_disk: job.switch(ALLOW_LOW_DISK_ANNOTATION)?,
        })
    }
}

impl Upgrade {
    /// The job's task, for [`nodeward_rollout::preview`]. `api_server` is the cluster's `gitVersion`.
    ///
    /// It knows nothing of `UpgradeProfile`s, [`PayloadRules`] or [`ChangeRules`], so the controller may
    /// still hold or refuse a job that passes here.
    ///
    /// ```
    /// # use nodeward_upgrade::Upgrade;
    /// let job = r#"{"metadata": {"name": "spring"}, "spec": {"version": "1.34"}}"#;
    /// let problem = Upgrade::for_preview(&serde_json::from_str(job)?, "v1.34.3").unwrap_err();
    /// assert_eq!(problem.to_string(), r#"version "1.34" is not of the form v1.21.0"#);
    /// # Ok::<(), serde_json::Error>(())
    /// ```
    pub fn for_preview(job: &Job, api_server: &str) -> Result<Self, Problem> {
        Self::for_preview_with(job, SHAPE, api_server, &CustomProfiles::default())
    }

    /// Likewise, for a job of either kind and with the cluster's profiles.
    pub fn for_preview_with(
        job: &Job,
        shape: Shape,
        api_server: &str,
        CustomProfiles(custom): &CustomProfiles,
    ) -> Result<Self, Problem> {
        let unreadable =
            || Problem::Hold(format!("cannot read the API server's version {api_server:?}"));
        let environment = Environment {
            runner_image: String::new(),
            socket_pods: SocketPods::default(),
            rules: PayloadRules::default(),
            changes: ChangeRules::everything(),
            api_server: watch::channel(Minor::parse(api_server).ok_or_else(unreadable)?).1,
            unsaved: Unsaved::default(),
        };
        // The caller may lack the right to list the profile.
        let profiles = Profiles::choose(job.annotation(PROFILE_ANNOTATION), custom)
            .or_else(|_| Profiles::choose(None, custom));
        Self::parse(job, shape, &job.fields(&shape), profiles, &environment)
    }

    /// Has a preview refuse the nodes on which these Pods forbid the upgrade.
    #[must_use]
    pub fn beside(mut self, pods: Vec<Workload>) -> Self {
        for pod in pods.into_iter().filter(|pod| pod.must_leave(None)) {
            self.workloads.entry(pod.node().to_owned()).or_default().push(pod);
        }
        self
    }

    pub(crate) fn parse(
        job: &Job,
        shape: Shape,
        fields: &Fields,
        profiles: Result<Profiles, String>,
        environment: &Environment,
    ) -> Result<Self, Problem> {
        let revision = job.revision.as_deref();
        let origin = match revision {
            Some(_) => Origin::Release,
            None if shape.kind == CONFIG_UPDATE.kind => Origin::ConfigUpdateJob,
            None => Origin::UpgradeJob,
        };
        let mut spec = Spec::parse(origin, fields, &environment.rules).map_err(Problem::Invalid)?;
        environment.changes.admit(&mut spec.settings).map_err(Problem::Invalid)?;
        spec.settings.owner.clone_from(&job.meta.name);
        // A job that has begun must still see its claimed nodes to their end.
        if let Err(reason) = &profiles
            && !job.has_begun()
        {
            return Err(Problem::Hold(reason.clone()));
        }
        let earlier: Arc<[_]> =
            revision.map(|it| it.revision.earlier.as_slice()).unwrap_or_default().into();
        let mut allowed = Allowed::by(job).map_err(Problem::Hold)?;
        let named = spec.version.as_ref().and_then(|version| going_back::named(&earlier, version));
        allowed.downgrade |= named.is_some();
        let image = fields.get("image").and_then(Value::as_str).unwrap_or_default();
        let is_return = named.is_some_and(|it| it.image == image && !it.withdrawn);
        Ok(Self {
            shape,
            origin,
            release: revision.map(|it| it.owner.uid.clone()),
            had_settings: revision.is_some_and(|it| it.revision.had_settings),
            reboots: revision.map(|it| it.revision.reboots.as_slice()).unwrap_or_default().into(),
            source: if is_return { Source::Return } else { Source::Payload },
            earlier,
            job: job.meta.name.clone(),
            job_uid: job.meta.uid.clone(),
            spec,
            profiles,
            allowed,
            profile_name: job.annotation(PROFILE_ANNOTATION).map(str::to_owned),
            runner_login: None,
            workloads: HashMap::new(),
            confirmed: Confirmed::parse(job.annotation(Confirmed::ANNOTATION).unwrap_or_default()),
            environment: environment.clone(),
        })
    }
}
