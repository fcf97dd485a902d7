//! The controller: the rollout engine for releases and jobs, and beside it the reconciler of claims.

use std::collections::BTreeMap;
use std::time::Duration;

use nodeward_api::TASK_LABEL;
use nodeward_core::{
    ApiError, Apis, Backoff, BoxError, Cache, Changes, Context, Controller, Kind, Node, Query,
    Rule, async_trait, text,
};
use nodeward_rollout::{
    Backings, Copies, DesiredObject, DesiredShape, Engine, Fields, Job, JobKind, Options, Problem,
    RunnerLogin, Shape, Subjects, TaskPod, uninstall,
};
use tokio::sync::{Mutex, watch};

use crate::claim::{self, Claim, ClaimEvents, Deletions, Reconciler, Store, Unsaved};
use crate::profile::{self, Custom, Profiles};
use crate::task::Environment;
use crate::version::Minor;
use crate::{
    ANNOTATIONS, CONFIG_UPDATE, ChangeRules, CustomProfiles, HOST_RELEASE, PROFILE_ANNOTATION,
    PayloadRules, SHAPE, Upgrade,
};

/// How often the API server is asked for its version, while there is a release.
const VERSION_CHECK: Duration = Duration::from_secs(30);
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
        let claims =
            self.claims((context, shape), engine.pods(), engine.backings(), unsaved).await?;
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
            self.claims((context, shape), pods, backings, Unsaved::default()).await?,
        )
        .await;
        Ok(())
    }

    async fn claims(
        &self,
        (context, shape): (&Context, Shape),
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
        let api_server = watch::Sender::new(api_server_version(context.client()).await?);
        let (engine, claims) =
            self.start::<false>(&context, profiles.as_ref(), &api_server).await?;
        let updates = self.run_config_updates(&context, profiles.as_ref(), &api_server);
        let versions = follow_api_server(context.client(), engine.desired(), &api_server);
        tokio::join!(engine.run(), claim::schedule::run(claims), versions, updates);
        Ok(())
    }

    async fn run_without_apis(&self, context: Context) -> Result<(), BoxError> {
        let [upgrades, updates] =
            [SHAPE, CONFIG_UPDATE].map(|shape| Box::pin(self.settle_claims(&context, shape)));
        tokio::try_join!(upgrades, updates).map(drop)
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

/// Without rights to them, none has been run.
async fn pause_config_updates(context: &Context) -> Result<Vec<Job>, ApiError> {
    match uninstall::pause_jobs(context, &CONFIG_UPDATE).await {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        paused => paused,
    }
}

/// `ConfigUpdateJob`s, or else upgrade jobs and releases.
struct Jobs<const IS_CONFIG: bool> {
    environment: Environment,
    runner_login: RunnerLogin,
    client: kube::Client,
    api_server: watch::Sender<Minor>,
    profiles: Option<Cache<Custom>>,
    profile_changes: Option<Mutex<Changes<Custom>>>,
}

impl<const IS_CONFIG: bool> Jobs<IS_CONFIG> {
    fn profiles(&self) -> CustomProfiles {
        CustomProfiles(self.profiles.as_ref().map(Cache::read).unwrap_or_default())
    }
}

#[async_trait]
impl<const IS_CONFIG: bool> JobKind for Jobs<IS_CONFIG> {
    type Task = Upgrade;

    const SHAPE: Shape = if IS_CONFIG { CONFIG_UPDATE } else { SHAPE };
    const ANNOTATIONS: Option<&'static [&'static str]> = Some(&ANNOTATIONS);
    const NEWEST_WINS: bool = true;
    const DESIRED: Option<&'static DesiredShape> =
        if IS_CONFIG { None } else { Some(&HOST_RELEASE) };

    fn parse(&self, job: &Job, fields: &Fields) -> Result<Upgrade, Problem> {
        let profiles = Profiles::choose(job.annotation(PROFILE_ANNOTATION), &self.profiles().0);
        let mut upgrade = Upgrade::parse((job, Self::SHAPE), fields, profiles, &self.environment)?;
        upgrade.runner_login = self.runner_login.copy_name(&job.meta.uid);
        Ok(upgrade)
    }

    fn subjects(&self, fields: &Fields, annotations: &BTreeMap<String, String>) -> Subjects {
        self.profiles().subjects(fields, annotations)
    }

    async fn changed(&self) {
        let profiles = async { Some(self.profile_changes.as_ref()?.lock().await.next().await) };
        tokio::select! {
            Some(_) = profiles => {}
            () = self.environment.unsaved.changed() => {}
        }
    }

    fn permits_in_force(&self, job: &Job, node: &Node) -> Vec<String> {
        let claim = Claim::on(node).ok().flatten().filter(|claim| claim.job_uid == job.meta.uid);
        claim.map(|claim| claim.permits()).unwrap_or_default()
    }

    async fn prepare(&self, job: &Job, upgrade: &Upgrade) -> Result<(), Problem> {
        // Nodes are often upgraded just after their control plane.
        let version = api_server_version(&self.client).await;
        self.api_server.send_replace(version.map_err(Problem::Hold)?);
        self.refresh(job, upgrade).await
    }

    async fn refresh(&self, job: &Job, upgrade: &Upgrade) -> Result<(), Problem> {
        let payload =
            upgrade.spec.version.as_ref().map(|_| upgrade.spec.payload.repository.clone());
        self.runner_login.copy(job, payload.as_slice()).await
    }

    async fn clean_up(&self, job: &Job, _: &Upgrade) -> Result<(), ApiError> {
        self.runner_login.delete_copy(job).await
    }
}

/// A release outlasts an upgrade of the control plane, which changes what its kubelets may be.
async fn follow_api_server(
    client: &kube::Client,
    releases: Cache<DesiredObject>,
    known: &watch::Sender<Minor>,
) {
    loop {
        tokio::time::sleep(VERSION_CHECK).await;
        if !releases.read().is_empty()
            && let Ok(version) = api_server_version(client).await
        {
            known.send_replace(version);
        }
    }
}

async fn api_server_version(client: &kube::Client) -> Result<Minor, String> {
    let failed =
        |cause: &str| format!("cannot read the API server's version: {}", text::clip(cause, 300));
    let answer = tokio::time::timeout(Duration::from_secs(30), client.apiserver_version()).await;
    let info =
        answer.map_err(|_| failed("no answer"))?.map_err(|error| failed(&error.to_string()))?;
    Minor::parse(&info.git_version).ok_or_else(|| failed(&info.git_version))
}
