//! Runs the planner for a job of either kind, with what that kind needs to know of the cluster.

use anyhow::Result;
use bytesize::ByteSize;
use jiff::Timestamp;
use nodeward_api::{NodeRollout, NodeRolloutSpec, Owner, Wait};
use nodeward_core::{Kind, Meta, text};
use nodeward_prepull::Prepull;
use nodeward_rollout::{
    ALLOW_LOW_DISK_ANNOTATION, Copies, IMAGES_SIZE_ANNOTATION, Job, Policy, Preview, ROLLOUT_KIND,
    Shape, Situation, SizeHint, Task, Terms, first_hold, record_name, render,
};
use nodeward_upgrade::{CustomProfiles, Upgrade, Workload};

use super::{PREPULL, refusal};
use crate::cluster::Cluster;

/// Labelled lines for the top of a plan.
pub(super) type Facts = Vec<(&'static str, String)>;

pub(super) struct Planner<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) job: &'a Job,
    pub(super) terms: &'a Terms,
    pub(super) policy: &'a Policy,
    pub(super) situation: Situation<'a>,
}

impl Planner<'_> {
    /// Also gives the safeguards that the job would meet.
    pub(super) async fn upgrade(
        &self,
        shape: Shape,
        profiles: &CustomProfiles,
    ) -> Result<(Preview, Facts)> {
        let server = self.cluster.client.apiserver_version().await.map_err(refusal)?;
        let mut upgrade =
            Upgrade::for_preview_with(self.job, shape, &server.git_version, profiles)?;
        let (kind, name) = (shape.kind.name.to_owned(), self.job.meta.name.clone());
        let spec = NodeRolloutSpec {
            owner: Owner { kind, name, ..Owner::default() },
            ..NodeRolloutSpec::default()
        };
        let hold =
            self.recorded_hold(shape).await.or_else(|| first_hold(self.job, Timestamp::now()));
        let mut facts = Vec::from_iter(hold.map(|wait| ("Held:", render::wait(&wait, &spec))));
        let selected = self.terms.targets.select(self.situation.fleet, self.situation.fence).nodes;
        if selected.iter().any(|node| upgrade.depends_on_workloads(node, self.policy)) {
            match self.cluster.endpoint(Kind::POD).list(&Workload::query(None)).await {
                Ok(pods) => upgrade = upgrade.beside(pods),
                Err(error) if error.is_forbidden() => facts.push((
                    "Pods:",
                    "you may not list them, so the plan lacks the nodes whose Pods forbid the upgrade".to_owned(),
                )),
                Err(error) => return Err(error.into()),
            }
        }
        let preview = self.run(&upgrade);
        let flags = upgrade.needed_flags();
        facts.extend((!flags.is_empty()).then(|| {
            let flags = flags.join(" and ");
            ("Hosts:", format!("the controller must allow it by {flags}. A node whose host turns out to have it all is left alone"))
        }));
        let boots = selected.iter().filter(|node| upgrade.boots(node)).count();
        facts.extend((boots > 0).then(|| ("Reboot:", text::count(boots, "node"))));
        facts.extend(preview.has_canary.then(|| {
            let rule = "one node at a time until one of each architecture and profile has stayed Ready \
                        for a minute, and three that fail before that halt the job. A policy with waves \
                        or a soak sets another pace";
            ("Canary:", rule.to_owned())
        }));
        Ok((preview, facts))
    }

    /// Likewise.
    pub(super) async fn prepull(&self) -> Result<(Preview, Facts)> {
        let prepull = Prepull::parse(self.job, &self.job.fields(&PREPULL))?;
        let mut preview = self.run(&prepull);
        if let Some(key) = prepull.secret() {
            let secrets = self.cluster.endpoint(Copies::KIND).within(&key.namespace);
            // Few may read it, and the controller tells of one that is missing.
            if let Ok(Some(secret)) = secrets.get(&key.name).await {
                preview.failure = preview.failure.or(prepull.objection_to(&secret));
            }
        }
        let refused = |images: &str| {
            format!(
                "a node is refused if {images} would fill its disk beyond 85%, unless the job has \
                 {ALLOW_LOW_DISK_ANNOTATION}"
            )
        };
        let disks = match prepull.size_hint() {
            None => "not checked, so a pull may have Pods evicted".to_owned(),
            Some(SizeHint::KnownSize(size)) => refused(&ByteSize(size).to_string()),
            Some(SizeHint::LeastSize(_)) => format!(
                "{}. Nodes with room show the size first, unless {IMAGES_SIZE_ANNOTATION} gives it",
                refused("the images")
            ),
        };
        Ok((preview, vec![("Disks:", disks)]))
    }

    /// For a job that was saved from this cluster.
    async fn recorded_hold(&self, shape: Shape) -> Option<Wait> {
        let Meta { name, uid, .. } = &self.job.meta;
        let name =
            Some(record_name(shape.name, name, uid)).filter(|it| text::is_object_name(it))?;
        let record: NodeRollout = self.cluster.endpoint(ROLLOUT_KIND).get(&name).await.ok()??;
        record
            .status?
            .waits
            .into_iter()
            .find(|wait| matches!(wait, Wait::Forgotten | Wait::Rival { .. }))
    }

    fn run(&self, task: &impl Task) -> Preview {
        self.situation.preview(task, self.terms, self.policy)
    }
}
