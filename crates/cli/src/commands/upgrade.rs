use anyhow::{Result, ensure};
use nodeward_rollout::ALLOW_LOW_DISK_ANNOTATION;
use nodeward_upgrade::{
    ALLOW_DOWNGRADE_ANNOTATION, ALLOW_UNDRAINED_ANNOTATION, ALLOW_UNPROVEN_CONFIG_ANNOTATION,
    PROFILE_ANNOTATION,
};

use crate::cluster::{Connection, object_name};
use crate::job::{
    Draft, DryRun, FenceFlag, JobFlags, Plan, Proposal, Submission, WorkKind, policy_of,
};
use crate::show::ask;

pub(super) const EXAMPLES: &str = "\
Examples:
  kubectl nodeward upgrade v1.22.0 --policy careful --concurrency 50 --wait
  kubectl nodeward upgrade v1.34.3 --image example.com/kubelet --nodes a,b
  kubectl nodeward upgrade v1.22.0 --as-release --name shops --dry-run -o yaml > shops.yaml";

/// Time to pull the payload over a poor link.
const TIMEOUT_SECONDS: i32 = 30 * 60;

/// What to install, and where.
#[derive(Debug, clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Request {
    /// Version to install, such as v1.22.0
    #[arg(id = "target", value_name = "VERSION")]
    version: String,

    /// Repository of the payload, with @DIGEST to enforce one [default: kubeedge/installation-package]
    #[arg(long, value_name = "REPOSITORY")]
    image: Option<String>,

    /// Upgrade profile to use; without it, the built-in one for each node's agent
    #[arg(long, value_parser = object_name, value_name = "NAME")]
    profile: Option<String>,

    /// Accept nodes that run a later version
    #[arg(long)]
    allow_downgrade: bool,

    /// Make a change that needs a drain, such as to a kubelet's next minor version, under running Pods
    #[arg(long)]
    allow_undrained: bool,

    /// Accept nodes whose configuration has changed since their agent started
    #[arg(long)]
    allow_unproven_config: bool,

    /// Go on although the upgrade may make the kubelet evict Pods for want of disk
    #[arg(long)]
    allow_low_disk: bool,

    /// Have each node wait after its check for `kubectl nodeward confirm`
    #[arg(long)]
    require_confirmation: bool,

    /// Make a release instead of a job, which also keeps later nodes at the version
    #[arg(long, conflicts_with_all = ["nodes", "check", "require_confirmation"])]
    as_release: bool,

    #[command(flatten)]
    job: JobFlags,
}

impl Request {
    pub(super) fn draft(&self) -> Result<Draft> {
        let mut draft = self.job.draft(
            if self.as_release { WorkKind::RELEASE } else { WorkKind::UPGRADE },
            1,
            TIMEOUT_SECONDS,
        )?;
        let version = self.version.trim();
        let prefix =
            if version.starts_with(|first: char| first.is_ascii_digit()) { "v" } else { "" };
        draft.stem = format!("upgrade-{prefix}{version}");
        draft.set("version", format!("{prefix}{version}"));
        if let Some(image) = &self.image {
            let named = image.trim().split('@').next().unwrap_or_default();
            let tag = named.rsplit_once(':').map(|(_, tag)| tag).filter(|tag| !tag.contains('/'));
            let own_tag = format!("{prefix}{version}").replace('+', "-");
            ensure!(
                image.contains('@') || tag.is_none_or(|tag| tag == own_tag),
                "the nodes would pull the tag {own_tag}, not that of --image: leave the tag \
                 out, or give the image's @DIGEST"
            );
            ensure!(!named.is_empty(), "--image is empty");
            nodeward_prepull::check_image(image.trim()).map_err(anyhow::Error::msg)?;
            draft.set("image", image.trim());
        }
        if self.require_confirmation {
            draft.set("requireConfirmation", true);
        }
        draft.annotate(PROFILE_ANNOTATION, self.profile.as_deref());
        draft.annotate(ALLOW_DOWNGRADE_ANNOTATION, self.allow_downgrade.then_some("true"));
        draft.annotate(ALLOW_UNDRAINED_ANNOTATION, self.allow_undrained.then_some("true"));
        draft.annotate(
            ALLOW_UNPROVEN_CONFIG_ANNOTATION,
            self.allow_unproven_config.then_some("true"),
        );
        draft.annotate(ALLOW_LOW_DISK_ANNOTATION, self.allow_low_disk.then_some("true"));
        Ok(draft)
    }
}

/// How an upgrade is agreed to and made.
#[derive(Debug, clap::Args)]
pub(super) struct Consent {
    #[command(flatten)]
    pub(super) submission: Submission,

    /// Do not ask before an upgrade
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    fence: FenceFlag,
}

impl Consent {
    pub(super) fn ask(&self, question: &str) -> Result<()> {
        ensure!(
            self.yes || self.submission.dry_run() != DryRun::None || ask(question)?,
            "nothing was changed"
        );
        Ok(())
    }

    pub(super) async fn plan_ask_and_submit(
        &self,
        connection: &Connection,
        draft: &Draft,
    ) -> Result<()> {
        let manifest = draft.manifest(&self.submission.name_for(draft)?, None)?;
        let cluster = connection.open().await?;
        let proposal = Proposal::of(&cluster, draft.kind, manifest).await?;
        let policy = policy_of(&cluster, &proposal.job).await?;
        let plan = Plan::make(&cluster, &proposal, &policy, &self.fence).await?;
        plan.seek_consent(&self.submission, self.yes)?;
        self.submission.submit(connection, draft).await
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Upgrade {
    #[command(flatten)]
    request: Request,

    #[command(flatten)]
    consent: Consent,
}

impl Upgrade {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        self.consent.submission.check()?;
        self.consent.plan_ask_and_submit(connection, &self.request.draft()?).await
    }
}
