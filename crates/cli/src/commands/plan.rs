use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use nodeward_rollout::{POLICY_ANNOTATION, POLICY_KIND};
use serde_json::Value;

use super::{prepull, upgrade};
use crate::cluster::Connection;
use crate::files::manifests_at;
use crate::job::{FenceFlag, Plan, Proposal, WorkKind, policy_of};
use crate::show::ViewFlag;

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

    /// Files or folders with one release, set or job, and perhaps its policy; `-` is standard input
    #[arg(id = "manifests", short = 'f', long = "filename", value_name = "FILE")]
    manifests: Vec<PathBuf>,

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
        let (kind, manifest, policies) = match (&self.kind, &self.manifests[..]) {
            (Some(kind), []) => {
                let draft = match kind {
                    Kind::Prepull(request) => request.draft(connection).await?,
                    Kind::Upgrade(request) => request.draft()?,
                };
                (draft.kind, draft.manifest(&draft.job()?.meta.name, None)?, Vec::new())
            }
            (None, paths @ [_, ..]) => read(paths)?,
            _ => bail!("give one of `prepull`, `upgrade` and -f FILE"),
        };
        let cluster = connection.open().await?;
        let proposal = Proposal::of(&cluster, kind, manifest).await?;
        let name = proposal.job.annotation(POLICY_ANNOTATION);
        let policy = match policies
            .iter()
            .find(|it| name.is_some_and(|name| it["metadata"]["name"] == name))
        {
            Some(policy) => Plan::parse_policy(policy)?,
            None => policy_of(&cluster, &proposal.job).await?,
        };
        let plan = Plan::make(&cluster, &proposal, &policy, &self.fence).await?;
        self.view.print(&plan)?;
        plan.ensure_viable()
    }
}

/// The one release, set or job at `paths`, and the policies there.
fn read(paths: &[PathBuf]) -> Result<(WorkKind, Value, Vec<Value>)> {
    let mut objects = Vec::new();
    for path in paths {
        for file in manifests_at(path)? {
            objects.extend(file.objects()?);
        }
    }
    let with_kind =
        |object: &Value| Some((WorkKind::named(object["kind"].as_str()?)?, object.clone()));
    let mut work: Vec<_> = objects.iter().filter_map(with_kind).collect();
    ensure!(
        work.len() == 1,
        "-f must give one HostRelease, ImageSet, ImagePrePullJob or NodeUpgradeJob, and gives {}",
        work.len()
    );
    let (kind, manifest) = work.remove(0);
    objects.retain(|object| object["kind"] == POLICY_KIND.name);
    Ok((kind, manifest, objects))
}
