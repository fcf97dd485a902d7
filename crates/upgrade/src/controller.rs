//! The controller: the rollout engine for releases and jobs, and beside it the reconciler of claims.

use std::time::Duration;

use nodeward_api::TASK_LABEL;
use nodeward_core::{
    ApiError, Apis, BoxError, Cache, Changes, Context, Controller, Kind, Node, Query, Rule,
    async_trait, text,
};
use nodeward_rollout::{
    Backings, Copies, DesiredObject, DesiredShape, Engine, Fields, Job, JobKind, Options, Problem,
    RunnerLogin, Shape, TaskPod, uninstall,
};
use tokio::sync::{Mutex, watch};

use crate::claim::{self, Claim, ClaimEvents, Deletions, Reconciler, Store, Unsaved};
use crate::profile::{self, Custom, Profiles};
use crate::task::Environment;
use crate::version::Minor;
use crate::{ANNOTATIONS, HOST_RELEASE, PROFILE_ANNOTATION, PayloadRules, SHAPE, Upgrade};

/// How often the API server is asked for its version, while there is a release.
const VERSION_CHECK: Duration = Duration::from_secs(30);

/// Keeps `HostRelease`s and runs `NodeUpgradeJob`s.
#[derive(Clone)]
pub struct UpgradeController {
    options: Options,
    runner_image: String,
    rules: PayloadRules,
}

impl UpgradeController {
    /// A controller whose Pods take `/nodeward-runner` from `runner_image`.
    pub fn new(options: Options, runner_image: impl Into<String>) -> Self {
        Self { options, runner_image: runner_image.into(), rules: PayloadRules::default() }
    }

    /// Fails any job whose payload these rules do not admit.
    #[must_use]
    pub fn payloads(self, rules: PayloadRules) -> Self {
        Self { rules, ..self }
    }

    fn runner_login(&self, context: &Context) -> RunnerLogin {
        RunnerLogin::new(context, SHAPE, &self.options, &self.runner_image)
    }

    async fn claims(
        &self,
        context: &Context,
        pods: Cache<TaskPod>,
        backings: Backings,
        unsaved: Unsaved,
    ) -> Result<Reconciler, ApiError> {
        Ok(Reconciler {
            store: Store {
                nodes: context.nodes().await?,
                events: ClaimEvents::new(context),
                unsaved,
            },
            backings,
            pods,
            deletions: Deletions::default(),
            rules: self.rules.clone(),
            pod_settings: self.options.pods.clone(),
            runner_image: self.runner_image.clone(),
            runner_login: self.runner_login(context),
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
        HOST_RELEASE.apis(&SHAPE).and_optionally([profile::KIND])
    }

    fn rules(&self) -> Vec<Rule> {
        let mut rules = [SHAPE.rules(), HOST_RELEASE.rules()].concat();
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
        let unsaved = Unsaved::default();
        let jobs = Jobs {
            environment: Environment {
                runner_image: self.runner_image.clone(),
                rules: self.rules.clone(),
                api_server: api_server.subscribe(),
                unsaved: unsaved.clone(),
            },
            runner_login: self.runner_login(&context),
            client: context.client().clone(),
            api_server: api_server.clone(),
            profile_changes: profiles.as_ref().map(|cache| Mutex::new(cache.subscribe())),
            profiles,
        };
        let engine = Engine::start(&context, jobs, self.options.clone()).await?;
        let claims = self.claims(&context, engine.pods(), engine.backings(), unsaved).await?;
        let versions = follow_api_server(context.client(), engine.desired(), api_server);
        tokio::join!(engine.run(), claim::schedule::run(claims), versions);
        Ok(())
    }

    /// No record backs a claim then, so each is only settled.
    async fn run_without_apis(&self, context: Context) -> Result<(), BoxError> {
        let nodes = context.nodes().await?;
        let mut changes = nodes.subscribe();
        while !nodes.read().values().any(|node| claim::is_claimed(node)) {
            changes.next().await;
        }
        drop(changes);
        let own_pods = context.endpoint(Kind::POD).within(&context.settings().namespace);
        let ours = Query::default().labels(format!("{TASK_LABEL}={}", SHAPE.name));
        let (pods, backings) = (Cache::start(own_pods, ours).await?, Backings::default());
        claim::schedule::run(self.claims(&context, pods, backings, Unsaved::default()).await?)
            .await;
        Ok(())
    }

    async fn wind_down(&self, context: &Context) -> Result<(), BoxError> {
        uninstall::pause_desired(context, &HOST_RELEASE, &SHAPE).await?;
        uninstall::pause_jobs(context, &SHAPE).await?;
        Ok(claim::uninstall::await_swaps(context).await?)
    }

    async fn uninstall(&self, context: &Context) -> Result<(), BoxError> {
        let mut jobs = uninstall::pause_desired(context, &HOST_RELEASE, &SHAPE).await?;
        jobs.extend(uninstall::pause_jobs(context, &SHAPE).await?);
        uninstall::delete_pods(context, &SHAPE).await?;
        for job in jobs {
            self.runner_login(context).delete_copy(&job).await?;
        }
        Ok(claim::uninstall::release_all(context).await?)
    }
}

struct Jobs {
    environment: Environment,
    runner_login: RunnerLogin,
    client: kube::Client,
    api_server: watch::Sender<Minor>,
    profiles: Option<Cache<Custom>>,
    profile_changes: Option<Mutex<Changes<Custom>>>,
}

#[async_trait]
impl JobKind for Jobs {
    type Task = Upgrade;

    const SHAPE: Shape = SHAPE;
    const ANNOTATIONS: Option<&'static [&'static str]> = Some(&ANNOTATIONS);
    const NEWEST_WINS: bool = true;
    const DESIRED: Option<&'static DesiredShape> = Some(&HOST_RELEASE);

    fn parse(&self, job: &Job, fields: &Fields) -> Result<Upgrade, Problem> {
        let profiles = self.profiles.as_ref().map(Cache::read).unwrap_or_default();
        let profiles = Profiles::choose(job.annotation(PROFILE_ANNOTATION), &profiles);
        let mut upgrade = Upgrade::parse(job, fields, profiles, &self.environment)?;
        upgrade.runner_login = self.runner_login.copy_name(&job.meta.uid);
        Ok(upgrade)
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
        self.runner_login.copy(job, std::slice::from_ref(&upgrade.spec.payload.repository)).await
    }

    async fn clean_up(&self, job: &Job, _: &Upgrade) -> Result<(), ApiError> {
        self.runner_login.delete_copy(job).await
    }
}

/// A release outlasts an upgrade of the control plane, which changes what its kubelets may be.
async fn follow_api_server(
    client: &kube::Client,
    releases: Cache<DesiredObject>,
    known: watch::Sender<Minor>,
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
