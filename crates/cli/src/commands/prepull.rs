use anyhow::{Error, Result};
use nodeward_prepull::{HOLD_ANNOTATION, PULL_POLICY_ANNOTATION};
use nodeward_rollout::{ALLOW_LOW_DISK_ANNOTATION, IMAGES_SIZE_ANNOTATION};

use crate::cluster::{Connection, object_name};
use crate::images::Sources;
use crate::job::{Draft, DryRun, JobFlags, Submission, WorkKind, policy_of};

pub(super) const EXAMPLES: &str = "\
Examples:
  kubectl nodeward prepull nginx:1.27 redis:7 -l site=berlin --wait
  kubectl nodeward prepull --list images.txt --policy nightly
  helm template ./chart | kubectl nodeward prepull -f -
  kubectl nodeward prepull --from deploy/web -n shop --secret registry
  kubectl nodeward prepull -f deploy/ --as-set --name tills --dry-run -o yaml > tills.yaml";

const CONCURRENCY: i32 = 10;
/// Time for about 4 GB at 5 Mbit/s. The job's own default is five minutes.
const TIMEOUT_SECONDS: i32 = 2 * 3600;

/// What to pull, and where.
#[derive(Debug, clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Request {
    #[command(flatten)]
    sources: Sources,

    /// Pull Secret, from a namespace that the controller may read Secrets in
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    secret: Option<String>,

    /// Further attempts at an image that fails
    #[arg(long, default_value_t = 3, value_name = "COUNT")]
    retries: u16,

    /// Ask the registry even for images that a node has, as a tag that moves needs
    #[arg(long)]
    always: bool,

    /// What the images take on a node's disk, such as 1200Mi; without it, the first node shows that
    #[arg(long, value_name = "SIZE")]
    images_size: Option<String>,

    /// Pull even where that fills the disk so far that the kubelet evicts Pods
    #[arg(long, conflicts_with = "images_size")]
    allow_low_disk: bool,

    /// Keep the kubelet from removing the images until the job or set is deleted; needs the controller's --runtime-socket
    #[arg(long)]
    hold: bool,

    /// Make a set instead of a job, which also gives later nodes the images
    #[arg(long, conflicts_with_all = ["nodes", "check", "retries"])]
    as_set: bool,

    #[command(flatten)]
    job: JobFlags,
}

impl Request {
    pub(super) async fn draft(&self, connection: &Connection) -> Result<Draft> {
        let mut draft = self.job.draft(
            if self.as_set { WorkKind::SET } else { WorkKind::PREPULL },
            CONCURRENCY,
            TIMEOUT_SECONDS,
        )?;
        draft.set("images", self.sources.collect(connection).await?);
        if !self.as_set {
            draft.set("retryTimes", self.retries);
        }
        draft.annotate(PULL_POLICY_ANNOTATION, self.always.then_some("Always"));
        draft.annotate(IMAGES_SIZE_ANNOTATION, self.images_size.as_deref());
        draft.annotate(ALLOW_LOW_DISK_ANNOTATION, self.allow_low_disk.then_some("true"));
        draft.annotate(HOLD_ANNOTATION, self.hold.then_some("true"));
        if let Some(secret) = &self.secret {
            let (namespace, name) = match secret.split_once('/') {
                Some((namespace, name)) => (namespace.to_owned(), name),
                None => (connection.namespace().await?, secret.as_str()),
            };
            let [namespace, name] =
                [&namespace, name].map(|part| object_name(part).map_err(Error::msg));
            draft.set("imageSecrets", format!("{}/{}", namespace?, name?));
        }
        Ok(draft)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Prepull {
    #[command(flatten)]
    request: Request,

    #[command(flatten)]
    submission: Submission,
}

impl Prepull {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        self.submission.check()?;
        if self.submission.dry_run() == DryRun::Client {
            self.request.sources.refuse_stray_dry_run_mode()?;
        }
        let draft = self.request.draft(connection).await?;
        let job = draft.job()?;
        nodeward_prepull::Prepull::parse(&job, &draft.fields)?;
        if self.submission.dry_run() != DryRun::Client {
            // The job would wait for a policy whose name is mistyped.
            policy_of(&connection.open().await?, &job).await?;
        }
        self.submission.submit(connection, &draft).await
    }
}
