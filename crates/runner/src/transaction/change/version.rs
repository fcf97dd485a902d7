//! The daemon's executable and the files that go with it, from a payload or from a backup.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Change, Content, Daemon, Draft};
use crate::host::{Command, Payload};
use crate::transaction::backup::{Backup, Copies};
use crate::transaction::output::last_lines;
use crate::transaction::{commands, files, systemd};
use crate::{Check, Failure, Interruption, PayloadFile, Step, VersionFrom};

const TRIAL_LIMIT: Duration = Duration::from_secs(60);

pub(in crate::transaction) struct Version<'a> {
    wanted: crate::Version,
    image: &'a dyn Payload,
    /// The transaction whose backup takes the image's place, and its files.
    backup: Option<(String, Copies<'a>)>,
}

impl<'a> Version<'a> {
    pub(in crate::transaction) fn new(
        daemon: &Daemon<'a>,
        check: &Check,
        image: &'a dyn Payload,
    ) -> Result<Self> {
        let wanted = crate::Version::parse(&check.version).context("the version is malformed")?;
        let backup = check.from_backup.then(|| {
            let lack = format!("the node has no backup of {}", check.version);
            let backup =
                Backup::of_version(daemon.host, &wanted, daemon.executable).ok_or_else(|| {
                    anyhow!(Failure::interrupted(Step::Check, Interruption::NoBackup, &lack))
                })?;
            let exists = |file: &PayloadFile| files::exists(daemon.host, &place(daemon, file));
            let copies = backup.as_payload(daemon.host, targets(daemon, exists)?)?;
            anyhow::Ok((backup.manifest.transaction, copies))
        });
        Ok(Self { backup: backup.transpose()?, wanted, image })
    }

    pub(in crate::transaction) fn payload(&self) -> &dyn Payload {
        self.backup.as_ref().map_or(self.image, |(_, copies)| copies)
    }

    pub(in crate::transaction) fn backup(&self) -> Option<String> {
        self.backup.as_ref().map(|(transaction, _)| transaction.clone())
    }

    /// The version of a daemon whose Node does not show it. Empty for any other.
    pub(in crate::transaction) fn running(daemon: &Daemon) -> Result<String> {
        if daemon.profile.version_source() != VersionFrom::Trial {
            return Ok(String::new());
        }
        let output =
            trial_run(daemon, daemon.executable).context("the trial run of the present daemon")?;
        Ok(words(&output)
            .find_map(crate::Version::parse)
            .map(|it| it.to_string())
            .unwrap_or_default())
    }
}

impl Change for &Version<'_> {
    fn add_to(&self, daemon: &Daemon, draft: &mut Draft) -> Result<()> {
        let unit = &daemon.profile.unit;
        if daemon.profile.version_source() == VersionFrom::Runtime {
            let mode = systemd::kill_mode(daemon.host, unit)?;
            ensure!(
                matches!(mode.as_str(), "process" | "none"),
                "{unit} has KillMode={mode}, so stopping it would end every container; give it KillMode=process"
            );
        }
        // A backup lacks the files that came with a later version.
        let is_installed = |file: &PayloadFile| {
            !file.optional && self.backup.is_none() || self.payload().entry(&file.from).is_some()
        };
        for (source, target) in targets(daemon, is_installed)? {
            draft.write(target, Content::Payload(source))?;
        }
        draft.restarts.insert(unit.clone());
        Ok(())
    }

    fn try_program(&self, daemon: &Daemon, program: &Path, _: &mut Draft) -> Result<()> {
        let output = trial_run(daemon, program)
            .context("the new agent cannot run on this machine: its trial run")?;
        // Nothing else would show the version of such a daemon.
        let must_name_it = daemon.profile.trial.prints_version
            || daemon.profile.version_source() == VersionFrom::Trial
                && words(&output).any(|word| crate::Version::parse(word).is_some());
        ensure!(
            !must_name_it || words(&output).any(|word| self.wanted.is_met_by(word)),
            "the payload does not hold {}; its trial run printed:\n{}",
            self.wanted,
            last_lines(&output)
        );
        Ok(())
    }
}

fn words(output: &str) -> impl Iterator<Item = &str> {
    output.split(|c: char| !c.is_ascii_alphanumeric() && !".-+".contains(c))
}

fn trial_run(daemon: &Daemon, program: &Path) -> Result<String> {
    let args: Vec<_> = daemon.profile.trial.args.iter().map(String::as_str).collect();
    commands::succeed(
        daemon.host,
        &Command { program, name: daemon.executable, args: &args },
        TRIAL_LIMIT,
    )
}

fn place(daemon: &Daemon, file: &PayloadFile) -> PathBuf {
    files::folder_of(daemon.executable).join(&file.to)
}

/// Each file to install, in the payload and on the host. The executable is the first.
fn targets(
    daemon: &Daemon,
    is_installed: impl Fn(&PayloadFile) -> bool,
) -> Result<Vec<(String, PathBuf)>> {
    let mut targets = vec![(daemon.profile.agent.clone(), daemon.executable.to_owned())];
    for file in daemon.profile.files.iter().filter(|file| is_installed(file)) {
        let target = files::resolve(daemon.host, &place(daemon, file))?;
        let folder = files::folder_of(&target);
        ensure!(
            files::exists(daemon.host, folder),
            "finding the folder of {}: there is none",
            target.display()
        );
        targets.push((file.from.clone(), target));
    }
    Ok(targets)
}
