//! Pause, resume, approve, abort and retry: a page that asks, and the write that answers it.

use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use axum::Form;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Redirect, Response};
use http::StatusCode;
use nodeward_core::{Kind, redact};
use nodeward_rollout::{ACTION_KIND, Record, digest};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::App;
use super::pages::{self, Confirmation};
use super::question::{self, Verb};
use crate::cluster::{Cluster, object_name};
use crate::job::{
    Actions, Draft, DryRun, FenceFlag, Found, JobName, NewJob, Plan, Proposal, Resumption,
    Steering, policy_of,
};
use crate::show::{Table, View, ViewFlag};

/// Without a kind and a name, it is for all rollouts.
#[derive(Deserialize)]
pub(super) struct Address {
    kind: Option<String>,
    name: Option<String>,
    verb: Verb,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Answer {
    secret: String,
    /// The digest of the question that was answered.
    question: String,
    reason: String,
    /// Chosen with the question, so that an answer that is sent twice makes one job.
    job: String,
}

/// An action on the cluster as it is now.
struct Action {
    write: Write,
    /// What it will do, in sentences that stay the same for as long as that does.
    effects: Vec<String>,
}

enum Write {
    PauseAll,
    ResumeAll(Vec<nodeward_rollout::Action>),
    Pause(Found),
    Resume(Found, Box<Record>),
    Approve(Found, usize),
    Abort(Found),
    NewRevision(Found),
    NewJob(Draft, Vec<Table>),
}

pub(super) async fn ask(State(app): State<Arc<App>>, Path(address): Path<Address>) -> Response {
    show_question(&app, &address, StatusCode::OK, None, "").await
}

pub(super) async fn perform(
    State(app): State<Arc<App>>,
    Path(address): Path<Address>,
    Form(answer): Form<Answer>,
) -> Response {
    let (status, problem) = if app.secret.as_ref().is_some_and(|secret| secret.is(&answer.secret)) {
        match carry_out(&app, &address, &answer).await {
            Ok(next) => return Redirect::to(&next).into_response(),
            Err(error) => (StatusCode::CONFLICT, redact(&format!("That did not work: {error:#}."))),
        }
    } else {
        let problem = "Nothing was done, because the request lacks the secret of this run. Paste the link \
                       that `kubectl nodeward ui` printed.";
        (StatusCode::FORBIDDEN, problem.to_owned())
    };
    show_question(&app, &address, status, Some(problem), &answer.reason).await
}

async fn show_question(
    app: &App,
    address: &Address,
    status: StatusCode,
    problem: Option<String>,
    reason: &str,
) -> Response {
    let (title, back) = (address.title(), address.back());
    let refuse = |own, cause: &str| {
        let status = if status.is_success() { own } else { status };
        pages::refusal(app, status, &title, cause, &back)
    };
    if app.secret.is_none() {
        return refuse(
            StatusCode::FORBIDDEN,
            "This page runs with `--read-only`. To act, start it without that flag.",
        );
    }
    let prepared = async {
        let action = Box::pin(Action::of(&app.cluster, address)).await?;
        let job = match &action.write {
            Write::NewJob(draft, _) => draft.fresh_name()?,
            _ => String::new(),
        };
        anyhow::Ok((action, job))
    };
    let (action, job) = match prepared.await {
        Ok(prepared) => prepared,
        Err(error) => {
            return refuse(
                StatusCode::CONFLICT,
                &redact(&format!("That cannot be done: {error:#}.")),
            );
        }
    };
    let (right, kind, role) = action.write.needs();
    if !app.cluster.allows(right, kind).await {
        let cause = format!(
            "You may not {right} {}. Ask someone who has the role nodeward-{role}, or ask an administrator for it.",
            kind.plural
        );
        return refuse(StatusCode::FORBIDDEN, &cause);
    }
    let snapshot = app.snapshot().await;
    let rollout = address.kind.as_ref().zip(address.name.as_ref());
    let rollout = rollout.and_then(|(kind, name)| snapshot.rollout(kind, name));
    let are_all_paused = snapshot.pause_of_all.is_some();
    let caveats = rollout.map(|it| question::caveats(address.verb, it, are_all_paused));
    let confirmation = Confirmation {
        title: &title,
        verb: address.verb,
        effects: &action.effects,
        caveats: caveats.unwrap_or_default(),
        plan: if let Write::NewJob(_, plan) = &action.write { plan } else { &[] },
        question: action.digest(),
        job,
        reason,
        problem,
        back: &back,
    };
    pages::confirm(app, status, &confirmation)
}

/// Gives the address of the page that shows the effect.
async fn carry_out(app: &App, address: &Address, answer: &Answer) -> Result<String> {
    let (cluster, dry_run) = (&app.cluster, DryRun::None);
    let _turn = app.acting.lock().await;
    let action = Box::pin(Action::of(cluster, address)).await?;
    ensure!(
        action.digest() == answer.question,
        "the rollout has changed since you were asked, so nothing was done. Read the question again"
    );
    let steering = Steering { cluster, reason: answer.reason.trim(), dry_run };
    let mut next = address.back();
    match &action.write {
        Write::PauseAll => steering.pause_all().await?,
        Write::ResumeAll(pauses) => steering.resume_all(pauses).await?,
        Write::Pause(found) => steering.pause(found).await?,
        Write::Resume(found, record) => {
            steering.resume(found, &Resumption::of(found, record)?).await?;
        }
        Write::Approve(found, wave) => steering.approve(found, *wave).await?,
        Write::Abort(found) => steering.abort(found).await?,
        Write::NewRevision(found) => found.begin_revision(cluster, dry_run).await?,
        Write::NewJob(draft, _) => {
            let name = object_name(&answer.job).map_err(Error::msg)?;
            let is_made = cluster.require(draft.kind.api()).await?.get::<IgnoredAny>(&name).await?;
            if is_made.is_none() {
                draft.create(cluster, &name, dry_run).await?;
            }
            next = format!("/rollouts/{}/{name}", draft.kind.short);
        }
    }
    app.announce(format!("The cluster has taken your request: {}.", address.title()));
    Ok(next)
}

impl Address {
    fn job(&self) -> Option<Result<JobName>> {
        let name = format!("{}/{}", self.kind.as_ref()?, self.name.as_ref()?);
        Some(name.parse().map_err(Error::msg))
    }

    fn title(&self) -> String {
        format!("{:?} {}", self.verb, self.name.as_deref().unwrap_or("all rollouts"))
    }

    fn back(&self) -> String {
        match (self.job(), &self.kind) {
            (Some(Ok(job)), Some(kind)) => format!("/rollouts/{kind}/{}", job.name()),
            _ => "/".to_owned(),
        }
    }
}

impl Action {
    /// It asks the API server, since our copy may be out of date.
    async fn of(cluster: &Cluster, address: &Address) -> Result<Self> {
        let (effects, write) = match (address.job().transpose()?, address.verb) {
            (None, Verb::Pause) => (question::pause_all(), Write::PauseAll),
            (None, Verb::Resume) => {
                let pauses = Actions::of(cluster).await?.pauses_to_lift()?;
                (question::resume_all(&pauses), Write::ResumeAll(pauses))
            }
            (None, _) => bail!("only a pause and a resume can be for all rollouts"),
            (Some(job), Verb::Pause) => {
                (question::pause(), Write::Pause(job.find_unfinished(cluster).await?))
            }
            (Some(job), Verb::Abort) => {
                let found = job.find_unfinished(cluster).await?;
                (question::abort(&found), Write::Abort(found))
            }
            (Some(job), Verb::Resume) => {
                let found = job.find_unfinished(cluster).await?;
                let record = found.record(cluster).await?;
                let effects = question::resume(&found, &record, &Resumption::of(&found, &record)?);
                (effects, Write::Resume(found, Box::new(record)))
            }
            (Some(job), Verb::Approve) => {
                let found = job.find_unfinished(cluster).await?;
                let (wave, effects) = question::approve(&found, &found.record(cluster).await?)?;
                (effects, Write::Approve(found, wave))
            }
            (Some(job), Verb::Retry) => {
                return Box::pin(Self::retry(cluster, job.find(cluster).await?)).await;
            }
        };
        Ok(Self { write, effects })
    }

    async fn retry(cluster: &Cluster, found: Found) -> Result<Self> {
        if found.desired.is_some() {
            found.check_new_revision(cluster).await?;
            return Ok(Self {
                effects: question::new_revision(&found),
                write: Write::NewRevision(found),
            });
        }
        let job = NewJob::of(&found, &found.record(cluster).await?, &cluster.fleet().await?)?;
        let (effects, draft) = (question::new_job(&found, &job), job.draft);
        let mut tables = Vec::new();
        if found.kind.is_upgrade() {
            let proposal =
                Proposal::of(cluster, draft.kind, draft.manifest(&draft.stem, None)?).await?;
            let policy = policy_of(cluster, &proposal.job).await?;
            let plan = Plan::make(cluster, &proposal, &policy, &FenceFlag::default()).await;
            let plan = plan.context("its plan cannot be made")?;
            plan.ensure_viable()?;
            tables = plan.tables(ViewFlag::BRIEF);
        }
        Ok(Self { effects, write: Write::NewJob(draft, tables) })
    }

    /// It differs if the object was replaced or, except for a pause, edited.
    fn digest(&self) -> String {
        let target = match &self.write {
            Write::PauseAll | Write::ResumeAll(_) => json!(null),
            Write::Pause(found) => json!(found.job.meta.uid),
            Write::Resume(found, _)
            | Write::Approve(found, _)
            | Write::Abort(found)
            | Write::NewRevision(found) => {
                json!(found.record_name())
            }
            Write::NewJob(draft, _) => json!(draft.fields),
        };
        digest(&json!([target, self.effects]))
    }
}

impl Write {
    /// The right that it takes, and the least of the chart's roles that has it.
    fn needs(&self) -> (&'static str, Kind, &'static str) {
        match self {
            Self::NewRevision(found) => ("patch", found.kind.api(), "releaser"),
            Self::NewJob(draft, _) => ("create", draft.kind.api(), "releaser"),
            _ => ("create", ACTION_KIND, "on-call"),
        }
    }
}
