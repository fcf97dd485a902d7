use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nodeward_rollout::POLICY_ANNOTATION;

use super::{prepull, upgrade};
use crate::cluster::Connection;
use crate::files::{WorkFiles, objects_at};
use crate::job::{FenceFlag, Plan, Proposal, policy_of};
use crate::show::{Stream, ViewFlag};

pub(super) const EXAMPLES: &str = "\
Examples:
  kubectl nodeward plan upgrade v1.22.0 --policy careful
  kubectl nodeward plan prepull nginx:1.27 -l site=berlin -o wide
  kubectl nodeward plan -f job.yaml -f policy.yaml
  kubectl nodeward plan -f edited-release.yaml";

#[derive(Debug, clap::Args)]
#[command(arg_required_else_help = true)]
pub(crate) struct PlanCommand {
    #[command(subcommand)]
    kind: Option<Kind>,

    /// Files or folders with one release, set or job, and perhaps its policy and profile; `-` is standard input
    #[arg(id = "manifests", short = 'f', long = "filename", value_name = "FILE")]
    manifests: Vec<PathBuf>,

    /// Also read the folders inside a folder that -f names
    #[arg(id = "subfolders", short = 'R', long = "recursive", requires = "manifests")]
    recursive: bool,

    #[command(flatten)]
    fence: FenceFlag,

    #[command(flatten)]
    view: ViewFlag,
}

#[derive(Debug, clap::Subcommand)]
enum Kind {
    /// Plan a pre-pull
    Prepull(prepull::Request),
    /// Plan an upgrade
    Upgrade(upgrade::Request),
}

impl PlanCommand {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let plan = match (&self.kind, &self.manifests[..]) {
            (Some(kind), []) => self.of_flags(connection, kind).await?,
            (None, [_, ..]) => self.of_files(connection).await?,
            _ => bail!("give one of `prepull`, `upgrade` and -f FILE"),
        };
        self.view.print(&plan)?;
        plan.ensure_viable()
    }

    async fn of_flags(&self, connection: &Connection, kind: &Kind) -> Result<Plan> {
        let draft = match kind {
            Kind::Prepull(request) => request.draft(connection).await?,
            Kind::Upgrade(request) => request.draft()?,
        };
        let manifest = draft.manifest(&draft.job()?.meta.name, None)?;
        let cluster = connection.open().await?;
        let proposal = Proposal::of(&cluster, draft.kind, manifest).await?;
        let policy = policy_of(&cluster, &proposal.job).await?;
        Plan::make(&cluster, &proposal, &policy, &self.fence).await
    }

    async fn of_files(&self, connection: &Connection) -> Result<Plan> {
        let mut objects = Vec::new();
        for path in &self.manifests {
            objects.extend(objects_at(path, self.recursive)?);
        }
        let cluster = connection.open().await?;
        let WorkFiles { kind, work, mut policies, profiles } =
            WorkFiles::check(&cluster, objects).await?;
        let plan = async {
            let proposal = Proposal::beside(&cluster, kind, work.value.clone(), &profiles).await?;
            let name = proposal.job.annotation(POLICY_ANNOTATION);
            if name.is_none() && !policies.is_empty() {
                Stream::Err.say(format!(
                    "{work} names no policy, so the plan uses none of those given."
                ))?;
            }
            let policy = match name.and_then(|name| policies.remove(name)) {
                Some(policy) => policy,
                None => policy_of(&cluster, &proposal.job).await?,
            };
            Plan::make(&cluster, &proposal, &policy, &self.fence).await
        };
        Box::pin(plan).await.with_context(|| work.to_string())
    }
}
