//! Apply: stage the checked files, hand them to the guard, and watch.

use anyhow::{Context, Result, bail, ensure};

use super::backup::Backup;
use super::commands::log_failure;
use super::journal::{Journal, Phase, Rollback, Transaction, WHY_A_RESTART};
use super::lock::Locked;
use super::plan::{self, Plan};
use super::{config, files, guard_unit, systemd, veto};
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
    match journal.open_as(id).map(|open| &open.phase) {
        Some(Phase::Healthy { .. }) => Some(Report::Provisional),
        _ => journal.outcome_of(id),
    }
}

fn begin(host: &dyn Host, journal: &mut Locked, id: &str, payload: &dyn Payload) -> Result<()> {
    let plan = admit(host, journal, id)?;
    let dependents = systemd::dependents(host, &plan.profile.unit)?;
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
    journal.guard = Some(guard_unit::runner_path(&plan.agent.target)?);
    journal.open = Some(Transaction {
        plan: plan.clone(),
        number: journal.begun,
        began: host.now(),
        phase: Phase::Staging,
        dependents,
        rollback: Rollback::default(),
    });
    journal.enter(Phase::Staging)?;

    guard_unit::arm(host, &plan)?;
    journal.set_ballast_aside()?;
    let copies = plan.backup.as_ref().map(|id| {
        let backup = Backup::of_transaction(host, id).context("the checked backup is gone")?;
        backup.as_payload(host, plan.files().map(|it| (it.source.clone(), it.target.clone())))
    });
    let copies = copies.transpose()?;
    let payload = copies.as_ref().map_or(payload, |copies| copies);
    for file in plan.files() {
        host.log(&format!("staging {}", file.target.display()));
        let sha256 = plan::extract(host, payload, &file.source, &file.staged(), &file.target)?;
        ensure!(sha256 == file.sha256, "{} is not the file that was checked", file.source);
    }
    // The guard stops the agent next.
    if let Some(veto) = veto::find(host, Step::Stage) {
        bail!(veto);
    }
    journal.enter(Phase::Staged)
}

fn admit(host: &dyn Host, journal: &Journal, id: &str) -> Result<Plan> {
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
    // A drain or another upgrade may have come between the check and now.
    if !plan.allow_unproven_config {
        config::ensure_proven(host, &plan.profile, &config::running_agent(host, &plan.profile)?.1)?;
    }
    for file in &mut plan.others {
        file.existed = files::exists(host, &file.target);
    }
    Ok(plan)
}
