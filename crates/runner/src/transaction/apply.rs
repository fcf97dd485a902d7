//! Apply: stage the checked files, hand them to the guard, and watch.

use anyhow::{Context, Result, bail, ensure};

use super::backup::Backup;
use super::change::{self, Daemon, Draft};
use super::commands::log_failure;
use super::journal::{Journal, Phase, Rollback, Transaction, WHY_A_RESTART};
use super::lock::Locked;
use super::plan::{self, Plan};
use super::{config, files, guard_unit, links, systemd, veto};
use crate::host::{Host, Payload};
use crate::{Failure, Interruption, Report, Step};

pub(super) fn advance(
    host: &dyn Host,
    journal: &mut Locked,
    id: &str,
    payload: &dyn Payload,
) -> Option<Report> {
    let is_new = journal.outcome_of(id).is_none() && journal.open_as(id).is_none();
    if is_new && let Err(error) = begin(host, journal, id, payload) {
        let other = |error| Failure::new(Step::Stage, &format!("{error:#}"));
        journal.end(id, Report::Unchanged(error.downcast().unwrap_or_else(other)));
    }
    log_failure(host, guard_unit::clean_up(host, journal));
    match journal.open_as(id).map(|open| (&open.phase, &open.plan)) {
        Some((Phase::Healthy { pid }, plan)) => {
            let process = plan.restarts_same_agent().then(|| host.process(*pid).ok()).flatten();
            Some(Report::Provisional { started: process.map(|it| config::started_at(host, &it)) })
        }
        _ => journal.outcome_of(id),
    }
}

fn begin(host: &dyn Host, journal: &mut Locked, id: &str, payload: &dyn Payload) -> Result<()> {
    let (plan, draft) = admit(host, journal, id)?;
    let own = Some(&plan.profile.unit).filter(|_| !plan.keeps_agent);
    let dependents =
        systemd::dependents(host, own.into_iter().chain(&plan.units).cloned().collect())?;
    if let Some(stuck) = journal.open.clone()
        && let Some(report) = stuck.attention()
    {
        journal.end(&stuck.plan.id, report);
    }
    journal.save()?;
    // An earlier transaction's guard may be left, beside another agent.
    guard_unit::clean_up(host, journal)?;
    plan.litter().try_for_each(|path| files::remove(host, &path))?;
    journal.begun += 1;
    journal.guard = Some(guard_unit::runner_path(plan.executable())?);
    journal.folders.extend(draft.folders.iter().cloned());
    journal.open = Some(Transaction {
        plan: plan.clone(),
        number: journal.begun,
        began: host.now(),
        phase: Phase::Staging,
        dependents,
        rollback: Rollback::default(),
        links: links::read(host, &plan.profile),
        ledger: Some(draft.ledger.clone()),
        has_booted: false,
    });
    journal.enter(Phase::Staging)?;

    guard_unit::arm(host, &plan)?;
    journal.set_ballast_aside()?;
    let copies = plan.backup.as_ref().map(|id| {
        let backup = Backup::of_transaction(host, id).context("the checked backup is gone")?;
        backup.as_payload(host, plan.payload().map(|it| (it.source.clone(), it.target.clone())))
    });
    let copies = copies.transpose()?;
    let payload = copies.as_ref().map_or(payload, |copies| copies);
    for file in plan.payload() {
        host.log(&format!("staging {}", file.target.display()));
        let sha256 = plan::extract(host, payload, &file.source, &file.staged(), &file.target)?;
        ensure!(sha256 == file.sha256, "{} is not the file that was checked", file.source);
    }
    for (write, file) in draft.writes.iter().zip(&plan.edits) {
        host.log(&format!("staging {}", file.target.display()));
        write.stage(host, &file.staged())?;
    }
    draft.keep_originals(host, &journal.ledger)?;
    // The guard stops the agent next.
    if let Some(veto) = veto::find(host, Step::Stage) {
        bail!(veto);
    }
    journal.enter(Phase::Staged)
}

fn admit(host: &dyn Host, journal: &Journal, id: &str) -> Result<(Plan, Draft)> {
    if let Some(other) = &journal.open
        && (other.attention().is_none() || !other.rollback.pending.is_empty())
    {
        bail!("the node is in the middle of another upgrade, {}", other.plan.id);
    }
    let now = host.now();
    let stale = |reason: &str| Failure::interrupted(Step::Stage, Interruption::StaleCheck, reason);
    let plan = journal.checked.iter().find(|plan| plan.id == id);
    let mut plan = plan.context("the node holds no check of this payload")?.clone();
    ensure!(
        now.since(&plan.checked_at).is_some(),
        stale(&format!("the node has restarted since the check, {WHY_A_RESTART}"))
    );
    ensure!(plan.is_live(&now), stale("the check has expired"));
    // A drain or another change may have come between the check and now.
    let (profile, settings) = (&plan.profile.clone(), plan.settings.as_ref());
    let (_, process) = &config::running_agent(host, profile)?;
    let daemon = Daemon { host, profile, process, executable: plan.executable() };
    let draft = Draft::make(
        &daemon,
        &journal.ledger,
        &change::of_settings(settings, plan.agent.is_some()),
        settings,
    )?;
    plan.adopt(host, &draft);
    if !plan.allow_unproven_config && (plan.reboots || !plan.keeps_agent) {
        config::ensure_proven(host, profile, process)?;
    }
    for file in &mut plan.others {
        file.existed = files::exists(host, &file.target);
    }
    Ok((plan, draft))
}
