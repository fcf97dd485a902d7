//! What other jobs mean for a plan: those that are open on its nodes, and how long nodes took before.

use std::collections::HashSet;

use nodeward_api::{NodeRollout, Pace};
use nodeward_core::task::{NodeStatus, Outcome};
use nodeward_core::{Lenient, Query, text};
use nodeward_rollout::{Records, pauses_of_all};

use super::preview::Facts;
use super::{Actions, Proposal, WorkKind, describe_work};
use crate::cluster::Cluster;

#[derive(Default)]
pub(super) struct OtherWork {
    /// That of the newest job of this kind that has measured any.
    pub(super) pace: Pace,
    pub(super) facts: Facts,
}

impl OtherWork {
    /// A plan needs no right to read records, so what cannot be read is only said to be missing.
    pub(super) async fn on(
        cluster: &Cluster,
        Proposal { kind: own, job, profiles, .. }: &Proposal,
        nodes: &HashSet<&str>,
    ) -> Self {
        let shape = own.shape;
        let (records, mut open, mut newest) = (Records::new(&cluster.client), Vec::new(), None);
        let add = |Lenient::<NodeRollout>(record)| {
            let Some(record) = record.ok().filter(|it| it.spec.owner.uid != job.owner(&shape).uid)
            else {
                return;
            };
            let Some(status) = &record.status else { return };
            let time = record.spec.requester.time;
            if WorkKind::named(&record.spec.owner.kind)
                .is_some_and(|it| it.shape.name == shape.name)
                && status.pace != Pace::default()
                && newest.is_none_or(|(latest, _)| time > latest)
            {
                newest = Some((time, status.pace));
            }
            if !status.phase.is_finished() {
                open.push(record);
            }
        };
        let mut facts = Facts::new();
        if records
            .rollouts
            .for_each(&Query::default(), add)
            .await
            .is_err_and(|it| !it.is_not_found())
        {
            facts.push((
                "Also open:",
                "unknown, since the NodeRollouts cannot be listed".to_owned(),
            ));
        }
        let subjects = profiles.subjects(&job.fields(&shape), &job.annotations);
        for rollout in open {
            let Some(kind) = WorkKind::named(&rollout.spec.owner.kind) else { continue };
            let other = kind.shape;
            let is_rival = other.name == shape.name
                && subjects
                    .overlaps(&profiles.subjects(&rollout.spec.fields, &rollout.spec.annotations));
            // The plan itself shows which nodes an older release keeps.
            if is_rival && kind.desired.is_some() && job.revision.is_some() {
                continue;
            }
            let Ok(record) = records.whole(rollout, &other).await else { continue };
            let keeps = |it: &NodeStatus| {
                is_rival && kind.desired.is_some() && it.outcome() != Some(Outcome::Absent)
            };
            let left =
                record.nodes.nodes().iter().filter(|node| node.outcome().is_none() || keeps(node));
            let shared = left.filter(|node| nodes.contains(node.name.as_str())).count();
            let (owner, work) =
                (&record.spec.owner, describe_work(other.kind.name, &record.spec.fields));
            let outcome = if is_rival {
                "this job takes them over, once any swap under way has ended"
            } else if own.is_upgrade() && kind.is_upgrade() {
                "a node takes one change at a time"
            } else if own.is_upgrade() {
                "this job does not wait for it"
            } else {
                "its nodes at work count against this job's topology budgets"
            };
            let nodes = text::count(shared, "node");
            let has =
                if is_rival && kind.desired.is_some() { "keeps" } else { "has yet to end on" };
            let fact = format!("{} ({work}) {has} {nodes} of these: {outcome}", owner.name);
            facts.extend((shared > 0).then_some(("Also open:", fact)));
        }
        if let Ok(actions) = Actions::of(cluster).await {
            facts.extend(pauses_of_all(&actions.all).next().map(|pause| {
                let name = &pause.meta.name;
                ("Held:", format!("the RolloutAction {name} has paused all jobs, until `kubectl nodeward resume --all`"))
            }));
        }
        Self { pace: newest.map(|(_, pace)| pace).unwrap_or_default(), facts }
    }
}
