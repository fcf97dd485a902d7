//! Trying an agent on the node's real configuration, before the running one is stopped.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::change::Daemon;
use super::config::WAY_OUT;
use super::files;
use super::output::last_lines;
use crate::Rehearsal;
use crate::host::{Exit, Output, Sandbox};

#[derive(Debug, PartialEq, Eq)]
enum Finding {
    Accepted,
    /// With the agent's own message.
    Rejected(String),
    /// With the reason.
    Inconclusive(String),
}

/// The agent as the change leaves it.
pub(super) struct Start<'a> {
    pub program: &'a Path,
    /// As in [`Sandbox`].
    pub changed: Vec<(PathBuf, Option<PathBuf>)>,
}

/// Fails if an agent rejects the configuration. Otherwise gives a note on what it did not show, and
/// what the new one has printed.
pub(super) fn run(
    daemon: &Daemon,
    pid: u32,
    new: &Start,
    allow_unproven_config: bool,
) -> Result<(Option<String>, String)> {
    let &Daemon { host, profile, executable, .. } = daemon;
    let Some(rehearsal) = profile.rehearsal.as_ref().filter(|it| !it.rejected.is_empty()) else {
        return Ok(Default::default());
    };
    let config = files::all_matching(host, profile.config_paths())?;
    let rehearse = |Start { program, changed }: &Start| {
        let is_kept = |path: &&PathBuf| !changed.contains(&((*path).clone(), None));
        let sandbox = Sandbox {
            program: program.into(),
            pid,
            config: config.iter().filter(is_kept).cloned().collect(),
            changed: changed.clone(),
            limit: rehearsal.within.unsigned_abs(),
        };
        let (finding, text) = match host.rehearse(&sandbox) {
            Ok(output) => (judge(rehearsal, &output), output.text),
            Err(error) => (
                Finding::Inconclusive(format!("the node has no sandbox: {error:#}")),
                String::new(),
            ),
        };
        host.log(&format!("rehearsed {}: {finding:?}", program.display()));
        (finding, text)
    };
    let (finding, output) = rehearse(new);
    let who = if new.program == executable { "the agent" } else { "the new agent" };
    let what =
        if new.changed.is_empty() { "the node's configuration" } else { "the new configuration" };
    match (finding, rehearse(&Start { program: executable, changed: Vec::new() }).0) {
        (Finding::Rejected(message), Finding::Rejected(_)) => bail!(
            "{who} rejects {what}, and the running agent could not start again either, so do not \
             restart it before that is mended:\n{message}"
        ),
        (Finding::Rejected(message), _) => bail!("{who} rejects {what}:\n{message}"),
        (_, Finding::Rejected(message)) if !allow_unproven_config => bail!(
            "the running agent could not start again, so there would be no way back: mend its \
             configuration, or {WAY_OUT}:\n{message}"
        ),
        (Finding::Inconclusive(reason), _) => {
            Ok((Some(format!("the rehearsal showed nothing: {reason}")), output))
        }
        (Finding::Accepted, _) => Ok((None, output)),
    }
}

fn judge(rehearsal: &Rehearsal, Output { exit, text }: &Output) -> Finding {
    let last_with = |wanted: &[String]| {
        text.lines().rfind(|line| wanted.iter().any(|part| line.contains(part.as_str())))
    };
    match (last_with(&rehearsal.accepted), last_with(&rehearsal.rejected), exit) {
        (Some(_), ..) => Finding::Accepted,
        (None, Some(line), Exit::Failure(_)) => {
            // The details may follow on lines of their own.
            let from_there = text.rfind(line).map_or(line, |start| &text[start..]);
            Finding::Rejected(from_there[..from_there.floor_char_boundary(900)].trim().to_owned())
        }
        (None, _, Exit::Timeout) => {
            Finding::Inconclusive(format!("the agent still ran after {:#}", rehearsal.within))
        }
        (None, ..) => {
            let last = last_lines(text);
            let last = last.lines().last().unwrap_or("no output");
            Finding::Inconclusive(format!("the agent ended with: {last}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exit_with_a_text_of_the_profile_is_a_rejection() {
        let (accepted, rejected) = (vec!["no runtime".into()], vec!["invalid".into()]);
        let rehearsal = Rehearsal { accepted, rejected, ..Rehearsal::default() };
        let judged = |exit, text: &str| judge(&rehearsal, &Output { exit, text: text.into() });
        let failure = || Exit::Failure("exit status: 1".into());
        let rejection = Finding::Rejected("invalid keys:\n a".into());
        assert_eq!(judged(failure(), "starting\ninvalid keys:\n a\n"), rejection);
        assert_eq!(judged(failure(), "ignoring an invalid key\nno runtime"), Finding::Accepted);
        for (exit, text) in
            [(Exit::Timeout, "invalid"), (Exit::Success, "invalid"), (failure(), "")]
        {
            assert!(matches!(judged(exit, text), Finding::Inconclusive(_)), "{text}");
        }
    }
}
