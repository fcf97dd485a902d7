//! One pass over one runtime.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use nodeward_core::{ApiError, Cache, Context, Kind, Node, patch};
use serde_json::{Value, json, value::RawValue};
use tokio::time::Instant;

use super::report::Report;
use super::{FuseHealth, History, Inputs, Mount, Surroundings, Verdict, status};
use crate::StatusMode;
use crate::objects::{Fuse, Link, Pod, Runtime, RuntimeId};
use crate::pods::{PodWatch, PodWatches};

const FLUID_NAMESPACE: &str = "fluid-system";
/// Twice the duration of Fluid's Leases.
const LEASE_FRESH_FOR: Duration = Duration::from_secs(30);
/// Pods, Nodes and DaemonSets come by separate watches. A change of level must last this long, so
/// that a moment in which they disagree raises no alarm and announces no recovery.
const CONFIRMATION: Duration = Duration::from_secs(3);

/// Follows one runtime, from its creation to its deletion.
pub(crate) struct Monitor {
    context: Context,
    runtimes: Cache<Runtime>,
    mode: StatusMode,
    report: Report,
    watches: HashMap<String, Arc<PodWatch>>,
    history: History,
    /// The level that has been announced.
    level: Level,
    /// Another that has been seen since.
    change: Option<Change>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Well,
    /// Some mounts may be dead.
    Doubtful,
    Failing,
}

#[derive(Clone, Copy)]
struct Change {
    to: Level,
    since: Instant,
    is_listed_afresh: bool,
}

impl Level {
    fn of(verdict: &Verdict) -> Option<Self> {
        match verdict.health {
            health if health.is_failing() => Some(Self::Failing),
            FuseHealth::Ready if verdict.with_mount(Mount::MaybeDead).next().is_some() => {
                Some(Self::Doubtful)
            }
            FuseHealth::Ready => Some(Self::Well),
            _ => None,
        }
    }
}

impl Monitor {
    pub(crate) fn new(
        context: &Context,
        runtimes: &Cache<Runtime>,
        id: RuntimeId,
        runtime: &Runtime,
        mode: StatusMode,
    ) -> Self {
        let history = History::of(runtime);
        Self {
            context: context.clone(),
            runtimes: runtimes.clone(),
            mode,
            report: Report::new(context, id, runtime),
            watches: HashMap::new(),
            level: if history.was_failing { Level::Failing } else { Level::Well },
            history,
            change: None,
        }
    }

    /// Returns how soon it wants another pass, if no change brings one.
    pub(crate) async fn pass(
        &mut self,
        surroundings: &Surroundings,
        nodes: &Cache<Node>,
        watches: &PodWatches,
    ) -> Result<Option<Duration>, ApiError> {
        self.report.warn("FuseKeyShared", surroundings.shared_key());
        self.report.warn("FuseKeyMismatch", surroundings.mismatched_keys());
        let pods = self.pods(surroundings.links(), watches).await?;
        if matches!(surroundings.fuse, Fuse::Borrowed) {
            self.report.forget();
            return Ok(None);
        }
        self.history.was_installed |= surroundings.daemon_set().is_some();
        let judge = |history: &History, now| {
            let inputs =
                Inputs { surroundings, pods: &pods, fleet: &nodes.read(), labelled: &[], history };
            Verdict::reach(&inputs, now)
        };
        let now = Timestamp::now();
        let verdict = judge(&self.history, now);
        self.history.short_since = verdict.short_since;

        let level = Level::of(&verdict);
        if let Some(level) = level.filter(|level| *level != self.level) {
            let fresh = Change { to: level, since: Instant::now(), is_listed_afresh: false };
            let change = self.change.filter(|change| change.to == level).unwrap_or(fresh);
            let change = self.change.insert(change);
            if let Some(rest) = CONFIRMATION.checked_sub(change.since.elapsed()) {
                return Ok(Some(rest));
            }
            // If only the passing of time makes it a failure, a stalled watch would look the same.
            let is_silence = || !judge(&self.history, Timestamp::UNIX_EPOCH).health.is_failing();
            if level == Level::Failing && !change.is_listed_afresh && is_silence() {
                for watch in self.watches.values() {
                    watches.refresh(watch, change.since).await?;
                }
                change.is_listed_afresh = true;
                return Ok(Some(Duration::ZERO));
            }
        }
        self.change = None;
        if let Some(level) = level {
            self.level = level;
            self.history.troubled_nodes = verdict.troubled_nodes();
            self.history.was_failing = level == Level::Failing;
        }

        let runtime = &*surroundings.runtime;
        self.report.health(&verdict);
        self.report.remarks(&verdict, runtime.spec.on_demand);
        let (status, recheck) = self.plan(surroundings, &verdict, now).await?;
        self.write(runtime, &status).await?;
        let grace = verdict.wake_at.map(|time| time.duration_since(now).unsigned_abs());
        Ok(grace.into_iter().chain(recheck).min())
    }

    /// Watches the namespaces of these links, and no others.
    async fn pods(
        &mut self,
        links: Vec<Link>,
        watches: &PodWatches,
    ) -> Result<Vec<(Link, Vec<Arc<Pod>>)>, ApiError> {
        self.watches.retain(|namespace, _| links.iter().any(|link| link.namespace == *namespace));
        for Link { namespace, .. } in &links {
            if !self.watches.contains_key(namespace) {
                self.watches.insert(namespace.clone(), watches.watch(namespace).await?);
            }
        }
        let with_pods = |link: Link| {
            let pods = self.watches[&link.namespace].get(&link);
            (link, pods)
        };
        Ok(links.into_iter().map(with_pods).collect())
    }

    /// The status, and how soon to ask again whether Fluid is there.
    async fn plan(
        &mut self,
        surroundings: &Surroundings,
        verdict: &Verdict,
        now: Timestamp,
    ) -> Result<(Value, Option<Duration>), ApiError> {
        let Surroundings { runtime, kind, .. } = surroundings;
        let (stored, set) = (&runtime.status, surroundings.daemon_set());
        let beside = status::beside_fluid(stored, verdict, now);
        // Fluid takes a phase to mean that it has installed the runtime. So the first one waits for
        // a DaemonSet that someone has made for this very runtime.
        let has_phase = kind.layout.has_phase(stored);
        if self.mode == StatusMode::Condition || (set.is_none() && !has_phase) {
            return Ok((beside, None));
        }
        let counts = set.map(|set| set.counts).unwrap_or_default();
        let in_place = status::in_place_of_fluid(stored, kind.layout, counts, verdict, now);
        let (sign, recheck) = if runtime.touched_by_fluid {
            ("Fluid's finalizer or field manager is on this runtime", None)
        } else if !has_phase && set.is_some_and(|set| runtime.has_inherited(set)) {
            let sign = "the fuse DaemonSet is older than this runtime, so Fluid may have left it and be \
                        about to install this one: make this runtime its owner, or create it again";
            (sign, None)
        } else if in_place != *stored && self.fluid_holds(kind.lease, now).await? {
            ("Fluid holds its Lease", Some(LEASE_FRESH_FOR))
        } else {
            return Ok((in_place, None));
        };
        let note = format!("--fuse-status=own does not apply, because {sign}");
        self.report.warn("FluidPresent", Some(note));
        Ok((beside, recheck))
    }

    async fn fluid_holds(&self, lease: &str, now: Timestamp) -> Result<bool, ApiError> {
        let leases = self.context.endpoint(Kind::LEASE).within(FLUID_NAMESPACE);
        let lease = leases.get::<Lease>(lease).await?;
        let age = lease.and_then(|lease| Some(now.duration_since(lease.spec?.renew_time?.0)));
        Ok(age.is_some_and(|age| age.max(SignedDuration::ZERO).unsigned_abs() < LEASE_FRESH_FOR))
    }

    /// Fluid's list of conditions is atomic, so a merge patch or an apply would replace all of it.
    async fn write(&mut self, runtime: &Runtime, status: &Value) -> Result<(), ApiError> {
        if *status == runtime.status {
            return Ok(());
        }
        let old =
            if runtime.status.is_null() { json!({}) } else { json!({"status": runtime.status}) };
        let patch = patch::conditional(&runtime.resource_version, &old, &json!({"status": status}));
        let runtimes = self.runtimes.endpoint().within(&runtime.key.namespace);
        let written = runtimes.patch_status::<Box<RawValue>>(&runtime.key.name, &patch).await?;
        self.runtimes.record(&written);
        Ok(())
    }
}
