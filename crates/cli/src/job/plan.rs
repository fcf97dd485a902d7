//! What a job would do, by the controller's own planner.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use nodeward_core::{Excluded, Fence, Fleet, text};
use nodeward_rollout::{
    Job, PAUSED_ANNOTATION, POLICY_ANNOTATION, POLICY_KIND, Policy, Preview, Terms,
    misspelt_annotation, render,
};
use serde::Serialize;
use serde_json::Value;

use super::forecast::{Forecast, when};
use super::groups::{Group, group};
use super::other_work::OtherWork;
use super::preview::{Facts, Planner};
use super::summary::describe_work;
use super::{DryRun, Proposal, Submission};
use crate::cluster::{Cluster, object_name};
use crate::row;
use crate::show::{Page, Tone, View, ViewFlag, ask, brief};

#[derive(Debug, Default, clap::Args)]
pub(crate) struct FenceFlag {
    /// The controller's flag of this name, for a plan where its Lease cannot be read
    #[arg(long, global = true, env = "NODEWARD_ELIGIBLE_NODES", value_name = "SELECTOR")]
    eligible_nodes: Option<Fence>,
}

/// The policy that a job names, from the cluster.
pub(crate) async fn policy_of(cluster: &Cluster, job: &Job) -> Result<Policy> {
    let Some(name) = job.annotation(POLICY_ANNOTATION) else {
        return Ok(Policy::none().clone());
    };
    let policies = cluster.require(POLICY_KIND).await?;
    let policy: Option<Value> = policies.get(&object_name(name).map_err(Error::msg)?).await?;
    Plan::parse_policy(&policy.with_context(|| format!("there is no RolloutPolicy {name}"))?)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    waves: Vec<Vec<String>>,
    left_out: Vec<Group>,
    /// When a closed window opens.
    starts_at: Option<Timestamp>,
    /// When that window, or the present one, closes.
    window_ends_at: Option<Timestamp>,
    forecast: Option<Forecast>,
    #[serde(skip)]
    wave_ends: Vec<Timestamp>,
    /// Why the job would fail before any node starts.
    failure: Option<String>,
    /// What would hold or pace the job, each with its way out.
    safeguards: Vec<String>,
    #[serde(skip)]
    facts: Facts,
}

impl Plan {
    pub(crate) fn parse_policy(object: &Value) -> Result<Policy> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let spec = Value::Object(object["spec"].as_object().cloned().unwrap_or_default());
        Policy::parse(&spec)
            .map_err(|cause| anyhow!("the RolloutPolicy {name} is invalid: {cause}"))
    }

    pub(crate) async fn make(
        cluster: &Cluster,
        proposal: &Proposal,
        policy: &Policy,
        flag: &FenceFlag,
    ) -> Result<Self> {
        let Proposal { kind, job, previous, profiles, facts: own_facts, caveats } = proposal;
        let shape = kind.shape;
        let terms = Terms::of(job, &shape).map_err(Error::msg)?;
        let (fleet, is_upgrade) = (cluster.fleet().await?, kind.is_upgrade());
        let controller = cluster.announced(kind.controller(), flag.eligible_nodes.as_ref()).await?;
        let fence = controller.fence.clone().unwrap_or_default();
        let selected = terms.targets.select(&fleet, &fence).nodes;
        let names = selected.iter().map(|node| node.name.as_str()).collect();
        let other_work = OtherWork::on(cluster, proposal, &names).await;
        let mut situation = controller.situation(&fleet, &fence);
        (situation.pace, situation.previous) = (other_work.pace, previous.as_ref());
        let planner = Planner { cluster, job, terms: &terms, policy, situation };
        let (preview, own_safeguards) = if is_upgrade {
            planner.upgrade(shape, profiles).await?
        } else {
            planner.prepull().await?
        };
        let safeguards = [
            holds(job, is_upgrade, policy, &fleet),
            own_safeguards,
            other_work.facts,
            caveats.clone(),
        ]
        .concat();

        let mut facts = vec![
            ("Work:", describe_work(shape.kind.name, &job.fields(&shape))),
            ("Cluster:", cluster.server.clone()),
        ];
        facts.extend(own_facts.iter().cloned());
        facts.extend(settings(job, is_upgrade, policy));
        facts.extend(pace(&terms, &preview, job.revision.is_some()));
        facts.extend(safeguards.iter().cloned());
        let guess = if controller.fence.is_some() {
            ""
        } else {
            ", the default; if the controller has another, give it here too"
        };
        let outside = format!("outside --eligible-nodes ({fence}){guess}");
        Ok(Self {
            left_out: left_out(&preview, &outside),
            forecast: Forecast::of(&preview.forecast),
            wave_ends: (preview.forecast.waves.iter())
                .filter_map(|wave| (!wave.nodes.is_empty()).then_some(wave.ends))
                .collect(),
            window_ends_at: preview.closes_at,
            waves: preview.waves,
            starts_at: preview.opens_at,
            failure: preview.failure,
            safeguards: safeguards.into_iter().map(|(_, text)| text).collect(),
            facts,
        })
    }

    pub(crate) fn ensure_viable(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |cause| bail!("the job would fail at once: {cause}"))
    }

    /// Shows the plan and, unless `yes` or a dry run makes that needless, asks whether to go on.
    pub(crate) fn seek_consent(&self, submission: &Submission, yes: bool) -> Result<()> {
        let mut page = Page::on(submission.stream());
        self.draw(&mut page, ViewFlag::BRIEF);
        page.line("");
        page.print()?;
        self.ensure_viable()?;
        if yes || submission.dry_run() != DryRun::None {
            return Ok(());
        }
        let nodes = self.waves.iter().map(Vec::len).sum::<usize>();
        let waiting = self
            .left_out
            .iter()
            .filter(|group| group.state == "waiting")
            .map(|group| group.nodes.len());
        let nodes = text::count(nodes + waiting.sum::<usize>(), "node");
        ensure!(ask(&format!("Upgrade {nodes}?"))?, "no job was made");
        Ok(())
    }
}

/// The typos for which the controller would hold the job.
fn holds(job: &Job, is_upgrade: bool, policy: &Policy, fleet: &Fleet) -> Facts {
    let own = if is_upgrade {
        &nodeward_upgrade::ANNOTATIONS[..]
    } else {
        &nodeward_prepull::ANNOTATIONS
    };
    let mismatch = policy.mismatch(fleet).map(|why| format!("waiting for its policy, {why}"));
    let paused = (job.switch(PAUSED_ANNOTATION) == Ok(true)).then(|| "it is paused".to_owned());
    misspelt_annotation(job, own)
        .into_iter()
        .chain(mismatch)
        .chain(paused.filter(|_| job.revision.is_some()))
        .map(|why| ("Held:", why))
        .collect()
}

/// The job's profile and policy.
fn settings(job: &Job, is_upgrade: bool, policy: &Policy) -> Facts {
    let profile = job.annotation(nodeward_upgrade::PROFILE_ANNOTATION);
    let profile = profile.unwrap_or("kubelet or edgecore, by each node's agent");
    let mut facts = Vec::from_iter(is_upgrade.then(|| ("Profile:", profile.to_owned())));
    if let Some(name) = job.annotation(POLICY_ANNOTATION) {
        let soak = (!policy.soak().is_zero())
            .then(|| format!("a soak of {} after each wave", brief(policy.soak())));
        let drain = policy.drain().filter(|_| is_upgrade).map(|_| "nodes are drained".to_owned());
        let parts: Vec<_> = [name.to_owned()].into_iter().chain(soak).chain(drain).collect();
        facts.push(("Policy:", parts.join(", ")));
    }
    facts.extend(policy.describe(is_upgrade));
    facts
}

fn pace(terms: &Terms, preview: &Preview, is_open: bool) -> Facts {
    let label = if is_open { "Stops:" } else { "Halts:" };
    let others = [&preview.waiting, &preview.unchanged, &preview.refused].map(Vec::len);
    let total: usize = preview.waves.iter().map(Vec::len).chain(others).sum();
    let at_once = text::count(terms.concurrency.get(), "node");
    let mut facts =
        vec![("Pace:", format!("at most {at_once} at once, {} for each", brief(terms.timeout)))];
    let fatal = (1..=total).find(|failed| terms.tolerance.is_exceeded(*failed, total));
    let by_total = fatal.map(|failed| {
        let verb = if failed == 1 { "has" } else { "have" };
        format!("when {failed} of the {} {verb} failed", text::count(total, "node"))
    });
    let by_wave = (preview.waves.len() > 1)
        .then(|| "when a wave has more failures than the policy allows".to_owned());
    let halts: Vec<_> = by_total.into_iter().chain(by_wave).collect();
    if !halts.is_empty() {
        facts.push((label, halts.join(", or ")));
    } else if total > 0 {
        facts.push((label, "never, however many nodes fail".to_owned()));
    }
    facts
}

fn left_out(preview: &Preview, outside: &str) -> Vec<Group> {
    let lists: [(_, &[Excluded]); 4] = [
        ("unsupported", &preview.unsupported),
        ("refused", &preview.refused),
        ("waiting", &preview.waiting),
        ("unchanged", &preview.unchanged),
    ];
    let excluded = lists.into_iter().flat_map(|(state, nodes)| {
        nodes.iter().map(move |node| (state, node.name.as_str(), render::reason(&node.reason)))
    });
    let mut groups = group(excluded);
    for group in groups.iter_mut().filter(|group| group.state == "waiting") {
        group.reason.push_str("; it joins a wave if that changes");
    }
    groups.extend(group(
        preview.fenced_out.iter().map(|name| ("ineligible", name.as_str(), outside.to_owned())),
    ));
    groups
}

impl View for Plan {
    fn draw(&self, page: &mut Page, most: usize) {
        let starts = self.starts_at.map(|time| {
            let wait = brief(time.duration_since(Timestamp::now()));
            row![
                "Starts:",
                Tone::Doubtful.on(format!("when the window opens at {time:.0} (in {wait})"))
            ]
        });
        let closes =
            self.window_ends_at.map(|time| row!["Window:", format!("closes at {}", when(time))]);
        let forecast =
            self.forecast.as_ref().map(|forecast| row!["Forecast:", forecast.sentence()]);
        page.table(
            self.facts
                .iter()
                .map(|(label, fact)| row![label, fact])
                .chain(starts)
                .chain(closes)
                .chain(forecast),
        );
        let waves =
            (1..).zip(self.waves.iter().zip(&self.wave_ends)).map(|(number, (nodes, ends))| {
                let wait = brief(ends.duration_since(Timestamp::now()).abs());
                row![number, nodes.len(), wait, text::some_of(nodes, most)]
            });
        page.section(&["WAVE", "NODES", "ENDS IN", "NAMES"], waves);
        page.section(
            &["LEFT OUT", "NODES", "REASON"],
            self.left_out.iter().flat_map(|group| group.rows(most)),
        );
    }
}
