//! One module for each command, with its flags.

pub(crate) mod completion;
mod confirm;
mod crds;
pub(crate) mod domains;
pub(crate) mod fleet;
pub(crate) mod fuses;
mod history;
mod plan;
mod prepull;
mod retry;
mod status;
mod steer;
mod ui;
mod upgrade;
mod why;

use anyhow::Result;

use crate::cluster::Connection;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Pull images onto nodes ahead of need
    #[command(after_help = prepull::EXAMPLES, override_usage = "kubectl nodeward prepull [OPTIONS] [IMAGE]...")]
    Prepull(prepull::Prepull),
    /// Upgrade the nodes' agent, after showing the plan and asking
    #[command(after_help = upgrade::EXAMPLES)]
    Upgrade(upgrade::Upgrade),
    /// Show the waves of a release, a set or a job, when they should end and the nodes left out, and change nothing
    #[command(after_help = plan::EXAMPLES)]
    Plan(plan::PlanCommand),
    /// Show where a release, a set or a job stands and what it waits for, or list them all
    Status(status::Status),
    /// Show progress until a job ends or a release or set is Ready, and fail if nodes are left behind
    Watch(status::Watch),
    /// Say what a node waits for or why it has failed, and which command to type next
    Why(why::Why),
    /// Serve a live page of the fleet and its rollouts on this machine, until Ctrl-C
    Ui(ui::Ui),
    /// List past and present rollouts, or what happened to one node and who asked for it
    #[command(after_help = history::EXAMPLES)]
    History(history::History),
    /// Start no more nodes; those under way finish
    Pause(steer::Steer),
    /// Carry on after a pause or a failure, or run an old job that is held
    Resume(steer::Steer),
    /// Let the wave start that waits for approval
    Approve(steer::Approve),
    /// Start no more nodes, and fail the job once those under way have finished
    Abort(steer::Abort),
    /// Let checked nodes of an upgrade go on
    Confirm(confirm::Confirm),
    /// Try the failed and unstarted nodes again, in a new revision or a new job
    Retry(retry::Retry),
    /// Show nodes by version and readiness
    Fleet(fleet::Fleet),
    /// Show Fluid's fuses and the Pods that mount them, or restart those whose mounts are dead
    #[command(after_help = fuses::EXAMPLES)]
    Fuses(fuses::Fuses),
    /// Show each Kuscia Domain's nodes
    Domains(domains::Domains),
    /// Print nodeward's CRDs, for an installation without Helm
    Crds(crds::Crds),
    /// Print a completion script for a shell
    #[command(after_help = completion::THROUGH_KUBECTL)]
    Completion(completion::Completion),
}

impl Command {
    pub(crate) async fn run(self, connection: &Connection) -> Result<()> {
        match self {
            Self::Prepull(command) => command.run(connection).await,
            Self::Upgrade(command) => command.run(connection).await,
            Self::Plan(command) => command.run(connection).await,
            Self::Status(command) => command.run(connection).await,
            Self::Watch(command) => command.run(connection).await,
            Self::Why(command) => Box::pin(command.run(connection)).await,
            Self::Ui(command) => command.run(connection).await,
            Self::History(command) => command.run(connection).await,
            Self::Pause(command) => command.pause(connection).await,
            Self::Resume(command) => command.resume(connection).await,
            Self::Approve(command) => command.run(connection).await,
            Self::Abort(command) => command.run(connection).await,
            Self::Confirm(command) => command.run(connection).await,
            Self::Retry(command) => Box::pin(command.run(connection)).await,
            Self::Fleet(command) => command.run(connection).await,
            Self::Fuses(command) => command.run(connection).await,
            Self::Domains(command) => command.run(connection).await,
            Self::Crds(command) => command.run(),
            Self::Completion(command) => command.run(),
        }
    }
}
