//! Where the running agent has its files, and whether it has started from them as they are now.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::{files, systemd};
use crate::host::{Host, Process};
use crate::{MovedBy, Profile};

/// File times and a process's start come from clocks that tick coarsely.
const CLOCK_SLACK: Duration = Duration::from_millis(100);
/// edgecore writes its file when its version has changed, and again once it has its certificate.
const OWN_REWRITE_WITHIN: Duration = Duration::from_secs(30);
pub(super) const WAY_OUT: &str = "annotate a new job with nodeward.dev/allow-unproven-config=true (in a release, allow: [UnprovenConfig])";

/// The unit's main process.
pub(super) fn running_agent(
    host: &dyn Host,
    Profile { unit, .. }: &Profile,
) -> Result<(u32, Process)> {
    let pid = systemd::main_pid(host, unit)?.with_context(|| {
        format!("{unit} is not running; name the agent's unit in an UpgradeProfile")
    })?;
    Ok((pid, host.process(pid).with_context(|| format!("finding the process of {unit}"))?))
}

/// The executable that the unit really runs, wherever it was installed.
pub(super) fn executable(host: &dyn Host, profile: &Profile, process: &Process) -> Result<PathBuf> {
    let (unit, started) = (&profile.unit, systemd::started_program(host, &profile.unit)?);
    let launcher = started.as_ref().filter(|_| profile.launcher).map(|path| host.resolve(path));
    let running = &launcher.transpose()?.unwrap_or_else(|| process.executable.clone());
    ensure!(
        files::exists(host, running),
        "{unit} runs {}, which is no longer on the disk to go back to; restart the unit first",
        running.display()
    );
    // A unit may start the agent through a link to a file of another name, or through a wrapper.
    let link = started.filter(|path| host.resolve(path).is_ok_and(|path| path == *running));
    let name = profile.program();
    if !running.ends_with(name) && !link.is_some_and(|link| link.ends_with(name)) {
        bail!("the main process of {unit} is {}, which is not {name}", running.display());
    }
    Ok(running.clone())
}

/// The profile, with each path where the agent's own settings put it.
pub(super) fn locate(host: &dyn Host, profile: &Profile, agent: &Process) -> Result<Profile> {
    let mut profile = profile.clone();
    for file in &mut profile.config {
        relocate(&mut file.path, file.moved_by.take(), agent, &Value::Null);
    }
    let is_key = |moved_by: &MovedBy| !moved_by.setting.starts_with('-');
    let needs_keys = profile.backup.iter().filter_map(|file| file.moved_by.as_ref()).any(is_key);
    let first = profile.config.first().filter(|_| needs_keys);
    let text = first.map(|file| files::read(host, Path::new(&file.path))).transpose()?.flatten();
    // Whether the file is sound is for the agent to say, in its rehearsal.
    let keys = text.and_then(|text| serde_saphyr::from_str(&text).ok()).unwrap_or_default();
    for file in &mut profile.backup {
        relocate(&mut file.path, file.moved_by.take(), agent, &keys);
    }
    Ok(profile)
}

fn relocate(path: &mut String, moved_by: Option<MovedBy>, agent: &Process, keys: &Value) {
    let Some(MovedBy { setting, default }) = moved_by else {
        return;
    };
    let value = if setting.starts_with('-') {
        flag(&agent.args, &setting)
    } else {
        setting.split('.').fold(keys, |value, key| &value[key]).as_str()
    };
    if let Some(value) = value.filter(|value| !value.is_empty()) {
        let place: PathBuf = agent.working_folder.join(value).components().collect();
        path.replace_range(..default.len(), &place.to_string_lossy());
    }
}

/// Its last value, as `--name=value` or `--name value`.
fn flag<'a>(args: &'a [String], name: &str) -> Option<&'a str> {
    args.iter().enumerate().rev().find_map(|(index, arg)| match arg.strip_prefix(name)? {
        "" => args.get(index + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

pub(super) fn started_at(host: &dyn Host, process: &Process) -> jiff::Timestamp {
    host.wall_clock() - host.now().uptime.saturating_sub(process.started)
}

/// Fails if a file that the agent starts from has changed since it did.
pub(super) fn ensure_proven(host: &dyn Host, profile: &Profile, agent: &Process) -> Result<()> {
    let (unit, now) = (&profile.unit, host.wall_clock());
    let started = started_at(host, agent);
    let mut sources = Vec::new();
    for file in &profile.config {
        let slack = if file.rewritten_at_start { OWN_REWRITE_WITHIN } else { CLOCK_SLACK };
        sources.extend(files::matching(host, &file.path)?.into_iter().map(|path| (path, slack)));
    }
    sources.extend(systemd::files_of(host, unit)?.into_iter().map(|path| (path, CLOCK_SLACK)));
    for (path, slack) in sources {
        // A time in the future is from before the clock was set back, and says nothing.
        if host.entry(&path).is_ok_and(|entry| (started + slack..=now).contains(&entry.changed)) {
            bail!(
                "{} has changed since {unit} started, so no agent is known to start from it and a \
                 rollback could fail: restart {unit} while someone can reach the node, or {WAY_OUT}",
                path.display()
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_read_in_both_spellings_and_the_last_wins() {
        let args = ["--config=/a", "--config-dir=/b", "--root-dir=/c", "--root-dir", "/d", "--v"];
        let args = args.map(String::from);
        let values = ["--config", "--root-dir", "--v", "--x"].map(|name| flag(&args, name));
        assert_eq!(values, [Some("/a"), Some("/d"), None, None]);
    }
}
