//! `pause`, `resume`, `approve` and `abort`: each makes a `RolloutAction`.

use anyhow::{Context, Result, ensure};
use nodeward_rollout::render;

use crate::cluster::{Cluster, Connection};
use crate::job::{Actions, DryRunFlag, JobName, Resumption, Steering, waiting_wave};
use crate::show::Stream;

#[derive(Debug, clap::Args)]
struct ActionFlags {
    /// Why, for the job's record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    dry_run: DryRunFlag,
}

impl ActionFlags {
    fn on<'a>(&'a self, cluster: &'a Cluster) -> Steering<'a> {
        let reason = self.reason.as_deref().unwrap_or_default();
        Steering { cluster, reason, dry_run: self.dry_run.mode }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Steer {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    #[arg(required_unless_present = "all")]
    job: Option<JobName>,

    /// Pause every job, also those that are made later, or lift such a pause
    #[arg(long, conflicts_with = "job")]
    all: bool,

    #[command(flatten)]
    flags: ActionFlags,
}

impl Steer {
    pub(super) async fn pause(self, connection: &Connection) -> Result<()> {
        let (cluster, mode) = (connection.open().await?, self.flags.dry_run.mode);
        let Some(job) = &self.job else {
            self.flags.on(&cluster).pause_all().await?;
            return mode.announce("all jobs", "paused");
        };
        let found = job.find_unfinished(&cluster).await?;
        self.flags.on(&cluster).pause(&found).await?;
        mode.announce(found, "paused")
    }

    pub(super) async fn resume(self, connection: &Connection) -> Result<()> {
        let (cluster, mode) = (connection.open().await?, self.flags.dry_run.mode);
        let Some(job) = &self.job else {
            let pauses = Actions::of(&cluster).await?.pauses_to_lift()?;
            self.flags.on(&cluster).resume_all(&pauses).await?;
            return mode.announce("all jobs", "resumed, except those with a pause of their own");
        };
        let found = job.find_unfinished(&cluster).await?;
        let record = found.record(&cluster).await?;
        let resumption = Resumption::of(&found, &record)?;
        self.flags.on(&cluster).resume(&found, &resumption).await?;
        mode.announce(&found, "resumed")?;
        resumption.remaining_failure().map_or(Ok(()), |wait| {
            Ok(Stream::Err.say(format!("It is still {}.", render::wait(wait, &record.spec)))?)
        })
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Abort {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    job: JobName,

    #[command(flatten)]
    flags: ActionFlags,
}

impl Abort {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let found = self.job.find_unfinished(&cluster).await?;
        self.flags.on(&cluster).abort(&found).await?;
        self.flags.dry_run.mode.announce(found, "aborted")
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Approve {
    /// NAME, or KIND/NAME with the kind release, set, prepull or upgrade
    job: JobName,

    /// Approve only if this is the wave that waits
    #[arg(long, value_name = "NUMBER")]
    wave: Option<usize>,

    #[command(flatten)]
    flags: ActionFlags,
}

impl Approve {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let found = self.job.find_unfinished(&cluster).await?;
        let name = &found.job.meta.name;
        let wave = waiting_wave(&found.record(&cluster).await?).with_context(|| {
            format!(
                "no wave of {name} waits for approval, and none is given in advance: see `kubectl \
                 nodeward status {name}`"
            )
        })?;
        ensure!(
            self.wave.is_none_or(|meant| meant == wave),
            "it is wave {wave} of {name} that waits"
        );
        self.flags.on(&cluster).approve(&found, wave).await?;
        self.flags.dry_run.mode.announce(&found, &format!("approved for wave {wave}"))
    }
}
