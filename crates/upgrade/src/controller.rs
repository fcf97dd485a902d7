//! The controller: the rollout engine for releases and jobs, and beside it the reconciler of claims.

use std::time::Duration;

use nodeward_api::TASK_LABEL;
use nodeward_core::{
    ApiError, Apis, Backoff, BoxError, Cache, Context, Controller, Kind, Node, Query, Rule,
    async_trait,
};
use nodeward_rollout::{
    Backings, Copies, Engine, Job, JobKind, Options, RunnerLogin, Shape, SocketPods, TaskPod,
    node_metrics, uninstall,
};
use tokio::sync::{Mutex, watch};

use crate::claim::{self, Claim, ClaimEvents, Deletions, Reconciler, Store, Unsaved};
use crate::kind::Jobs;
use crate::profile::{self, Custom};
use crate::task::Environment;
use crate::version::Minor;
use crate::{CONFIG_UPDATE, ChangeRules, HOST_RELEASE, PayloadRules, SHAPE, api_server};

const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(300);

/// Keeps `HostRelease`s and runs `NodeUpgradeJob`s and `ConfigUpdateJob`s.
#[derive(Clone)]
pub struct UpgradeController {
    options: Options,
    runner_image: String,
    rules: PayloadRules,
    changes: ChangeRules,
}

impl UpgradeController {
    /// A controller whose Pods take `/nodeward-runner` from `runner_image`.
    pub fn new(options: Options, runner_image: impl Into<String>) -> Self {
        Self {
            options,
            runner_image: runner_image.into(),
            rules: PayloadRules::default(),
            changes: ChangeRules::default(),
        }
    }

    /// Fails any job whose payload these rules do not admit.
    #[must_use]
    pub fn payloads(self, rules: PayloadRules) -> Self {
        Self { rules, ..self }
    }

    /// Lets releases and jobs change what these rules allow, beside versions.
    #[must_use]
    pub fn changes(self, changes: ChangeRules) -> Self {
        Self { changes, ..self }
    }

    fn runner_login(&self, context: &Context, shape: Shape) -> RunnerLogin {
        RunnerLogin::new(context, shape, &self.options, &self.runner_image)
    }

    /// Starts the engine of one kind, and makes the reconciler of its claims.
    async fn start<const IS_CONFIG: bool>(
        &self,
        context: &Context,
        profiles: Option<&Cache<Custom>>,
        api_server: &watch::Sender<Minor>,
    ) -> Result<(Engine<Jobs<IS_CONFIG>>, Reconciler), BoxError> {
        let (shape, unsaved) = (Jobs::<IS_CONFIG>::SHAPE, Unsaved::default());
        let jobs = Jobs {
            environment: Environment {
                runner_image: self.runner_image.clone(),
                socket_pods: SocketPods::new(&self.options, &self.runner_image),
                rules: self.rules.clone(),
                changes: self.changes.clone(),
                api_server: api_server.subscribe(),
                unsaved: unsaved.clone(),
            },
            runner_login: self.runner_login(context, shape),
            client: context.client().clone(),
            api_server: api_server.clone(),
            profile_changes: profiles.map(|cache| Mutex::new(cache.subscribe())),
            profiles: profiles.cloned(),
        };
        let engine = Engine::start(context, jobs, self.options.clone()).await?;
        let claims = self.claims(context, shape, engine.pods(), engine.backings(), unsaved).await?;
        Ok((engine, claims))
    }

    /// Never returns. Whoever has KubeEdge's CRD, and has not given us rights to it, keeps their upgrades.
    async fn run_config_updates(
        &self,
        context: &Context,
        profiles: Option<&Cache<Custom>>,
        api_server: &watch::Sender<Minor>,
    ) {
        let mut backoff = Backoff::up_to(LONGEST_RESTART_DELAY);
        loop {
            let run = async {
                if context.served(CONFIG_UPDATE.kind).is_none() {
                    return self.settle_claims(context, CONFIG_UPDATE).await;
                }
                let (engine, claims) = self.start::<true>(context, profiles, api_server).await?;
                tokio::join!(engine.run(), claim::schedule::run(claims));
                Ok(())
            };
            if let Err(error) = Box::pin(run).await {
                tracing::warn!(controller = SHAPE.name, "ConfigUpdateJobs are not run: {error}");
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    /// For a kind that has no engine. No record backs its claims then, so each is only settled.
    async fn settle_claims(&self, context: &Context, shape: Shape) -> Result<(), BoxError> {
        let nodes = context.nodes().await?;
        let mut changes = nodes.subscribe();
        let is_ours = |node: &Node| {
            Claim::on(node).is_ok_and(|it| it.is_some_and(|it| it.job_kind == shape.kind.name))
        };
        // The first changes are all the Nodes.
        loop {
            let batch = changes.next().await;
            if batch.iter().filter_map(|change| change.new.as_deref()).any(is_ours) {
                break;
            }
        }
        drop(changes);
        let own_pods = context.endpoint(Kind::POD).within(&context.settings().namespace);
        let ours = Query::default().labels(format!("{TASK_LABEL}={}", shape.name));
        let (pods, backings) = (Cache::start(own_pods, ours).await?, Backings::default());
        claim::schedule::run(
            self.claims(context, shape, pods, backings, Unsaved::default()).await?,
        )
        .await;
        Ok(())
    }

    async fn claims(
        &self,
        context: &Context,
        shape: Shape,
        pods: Cache<TaskPod>,
        backings: Backings,
        unsaved: Unsaved,
    ) -> Result<Reconciler, ApiError> {
        Ok(Reconciler {
            shape,
            store: Store {
                nodes: context.nodes().await?,
                events: ClaimEvents::new(context, shape.kind),
                unsaved,
            },
            backings,
            pods,
            deletions: Deletions::default(),
            rules: self.rules.clone(),
            pod_settings: self.options.pods.clone(),
            runner_image: self.runner_image.clone(),
            runner_login: self.runner_login(context, shape),
            context: context.clone(),
        })
    }
}

#[async_trait]
impl Controller for UpgradeController {
    fn name(&self) -> &'static str {
        SHAPE.name
    }

    fn apis(&self) -> Apis {
        HOST_RELEASE.apis(&SHAPE).or(CONFIG_UPDATE.kind).and_optionally([profile::KIND])
    }

    fn rules(&self) -> Vec<Rule> {
        let mut rules = [SHAPE.rules(), HOST_RELEASE.rules()].concat();
        let of_updates =
            CONFIG_UPDATE.rules().into_iter().filter(|rule| rule.group == CONFIG_UPDATE.kind.group);
        rules.extend(of_updates.map(Rule::optional));
        rules.extend([
            Rule::new(profile::KIND, &["list", "watch"]),
            Rule::new(Kind::NODE, &["patch"]),
            Rule::new(Kind::NODE, &["patch"]).subresource("status"),
            Rule::new(Kind::POD, &["list"]),
            Rule::new(Kind::POD, &["create"]).subresource("eviction"),
            Rule::new(claim::BUDGET, &["list"]),
            Copies::rule(),
        ]);
        rules
    }

    async fn run(&self, context: Context) -> Result<(), BoxError> {
        let profiles = match context.served(profile::KIND) {
            Some(endpoint) => Some(Cache::start(endpoint, Query::default()).await?),
            None => None,
        };
        let api_server = watch::Sender::new(api_server::version(context.client()).await?);
        let (engine, claims) =
            self.start::<false>(&context, profiles.as_ref(), &api_server).await?;
        let updates = self.run_config_updates(&context, profiles.as_ref(), &api_server);
        let versions = api_server::follow(context.client(), engine.desired(), &api_server);
        let work = async {
            Ok(tokio::join!(engine.run(), claim::schedule::run(claims), versions, updates))
        };
        tokio::try_join!(work, report_nodes(&context))?;
        Ok(())
    }

    async fn run_without_apis(&self, context: Context) -> Result<(), BoxError> {
        let [upgrades, updates] =
            [SHAPE, CONFIG_UPDATE].map(|shape| Box::pin(self.settle_claims(&context, shape)));
        tokio::try_join!(upgrades, updates, report_nodes(&context)).map(drop)
    }

    async fn wind_down(&self, context: &Context) -> Result<(), BoxError> {
        uninstall::pause_desired(context, &HOST_RELEASE, &SHAPE).await?;
        uninstall::pause_jobs(context, &SHAPE).await?;
        pause_config_updates(context).await?;
        Ok(claim::uninstall::await_swaps(context).await?)
    }

    async fn uninstall(&self, context: &Context) -> Result<(), BoxError> {
        let mut jobs = uninstall::pause_desired(context, &HOST_RELEASE, &SHAPE).await?;
        jobs.extend(uninstall::pause_jobs(context, &SHAPE).await?);
        for (shape, jobs) in [(SHAPE, jobs), (CONFIG_UPDATE, pause_config_updates(context).await?)]
        {
            uninstall::delete_pods(context, &shape).await?;
            for job in jobs {
                self.runner_login(context, shape).delete_copy(&job).await?;
            }
        }
        Ok(claim::uninstall::release_all(context).await?)
    }
}

/// Keeps the gauges of the Nodes that wait for a person.
async fn report_nodes(context: &Context) -> Result<(), BoxError> {
    let help = "1 for each Node that has the condition NodewardNeedsAttention";
    let gauges = context.metrics().gauges("nodeward_node_needs_attention", help);
    tokio::try_join!(
        node_metrics::report_nodes(context, SHAPE.name, gauges, claim::needs_attention),
        node_metrics::report_vetoes(context, SHAPE.name),
    )?;
    Ok(())
}

/// Without rights to them, none has been run.
async fn pause_config_updates(context: &Context) -> Result<Vec<Job>, ApiError> {
    match uninstall::pause_jobs(context, &CONFIG_UPDATE).await {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        paused => paused,
    }
}
