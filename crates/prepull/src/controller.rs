//! The controller: the rollout engine, for sets and jobs.

use nodeward_core::{ApiError, Apis, BoxError, Context, Controller, Kind, Rule, async_trait};
use nodeward_rollout::{
    DesiredShape, Engine, Fields, Job, JobKind, Options, Problem, RunnerLogin, Shape, SocketPods,
    node_metrics, uninstall,
};

use crate::hold::Releaser;
use crate::secret::{self, Secrets};
use crate::{ANNOTATIONS, IMAGE_SET, Prepull, SHAPE};

/// Keeps `ImageSet`s and runs `ImagePrePullJob`s.
#[derive(Clone, Debug)]
pub struct PrepullController {
    options: Options,
    runner_image: String,
    secret_namespaces: Vec<String>,
    held_percent: u8,
}

impl PrepullController {
    /// The default of [`max_held_percent`](Self::max_held_percent).
    pub const DEFAULT_HELD_PERCENT: u8 = 25;

    /// A controller that measures disks and runs `checkItems` with `/nodeward-runner` of `runner_image`.
    pub fn new(options: Options, runner_image: impl Into<String>) -> Self {
        Self {
            options,
            runner_image: runner_image.into(),
            secret_namespaces: Vec::new(),
            held_percent: Self::DEFAULT_HELD_PERCENT,
        }
    }

    /// The namespaces that `imageSecrets` may name. There are none by default.
    #[must_use]
    pub fn secret_namespaces(
        self,
        namespaces: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { secret_namespaces: namespaces.into_iter().map(Into::into).collect(), ..self }
    }

    /// How much of a node's disk the held images of all owners may take together.
    #[must_use]
    pub fn max_held_percent(self, percent: u8) -> Self {
        Self { held_percent: percent, ..self }
    }

    fn jobs(&self, context: &Context) -> Jobs {
        Jobs {
            runner_image: self.runner_image.clone(),
            socket_pods: SocketPods::new(&self.options, &self.runner_image),
            held_percent: self.held_percent,
            runner_login: RunnerLogin::new(context, SHAPE, &self.options, &self.runner_image),
            secrets: Secrets::new(context, self.secret_namespaces.clone()),
        }
    }
}

#[async_trait]
impl Controller for PrepullController {
    fn name(&self) -> &'static str {
        SHAPE.name
    }

    fn apis(&self) -> Apis {
        IMAGE_SET.apis(&SHAPE)
    }

    fn rules(&self) -> Vec<Rule> {
        let holds = Rule::new(Kind::NODE, &["patch"]).subresource("status").optional();
        let own = secret::rules().into_iter().chain(IMAGE_SET.rules()).chain([holds]);
        SHAPE.rules().into_iter().chain(own).collect()
    }

    async fn run(&self, context: Context) -> Result<(), BoxError> {
        let engine = Engine::start(&context, self.jobs(&context), self.options.clone()).await?;
        let releaser = Releaser {
            jobs: engine.jobs(),
            sets: engine.desired(),
            pods: engine.pods(),
            nodes: context.nodes().await?,
            socket_pods: SocketPods::new(&self.options, &self.runner_image),
            pod_settings: self.options.pods.clone(),
            context: context.clone(),
        };
        let work = async { Ok(tokio::join!(engine.run(), releaser.run())) };
        tokio::try_join!(work, node_metrics::report_vetoes(&context, SHAPE.name))?;
        Ok(())
    }

    async fn wind_down(&self, context: &Context) -> Result<(), BoxError> {
        uninstall::pause_desired(context, &IMAGE_SET, &SHAPE).await?;
        Ok(uninstall::pause_jobs(context, &SHAPE).await.map(drop)?)
    }

    async fn uninstall(&self, context: &Context) -> Result<(), BoxError> {
        let jobs = self.jobs(context);
        let revisions = uninstall::pause_desired(context, &IMAGE_SET, &SHAPE).await?;
        for job in uninstall::pause_jobs(context, &SHAPE).await?.into_iter().chain(revisions) {
            jobs.secrets.delete_copy(&job).await?;
            jobs.runner_login.delete_copy(&job).await?;
        }
        Ok(uninstall::delete_pods(context, &SHAPE).await?)
    }
}

struct Jobs {
    runner_image: String,
    socket_pods: SocketPods,
    held_percent: u8,
    runner_login: RunnerLogin,
    secrets: Secrets,
}

#[async_trait]
impl JobKind for Jobs {
    type Task = Prepull;

    const SHAPE: Shape = SHAPE;
    const ANNOTATIONS: Option<&'static [&'static str]> = Some(&ANNOTATIONS);
    const DESIRED: Option<&'static DesiredShape> = Some(&IMAGE_SET);

    fn parse(&self, job: &Job, fields: &Fields) -> Result<Prepull, Problem> {
        let mut task = Prepull::parse(job, fields)?;
        task.runner_image.clone_from(&self.runner_image);
        (task.socket_pods, task.held_percent) = (self.socket_pods.clone(), self.held_percent);
        task.runner_login = self.runner_login.copy_name(&job.meta.uid);
        task.passwords = task.spec.secret.as_ref().map(|_| self.secrets.passwords_of(job));
        Ok(task)
    }

    async fn prepare(&self, job: &Job, task: &Prepull) -> Result<(), Problem> {
        self.refresh(job, task).await
    }

    async fn refresh(&self, job: &Job, task: &Prepull) -> Result<(), Problem> {
        if let Some(source) = &task.spec.secret {
            self.secrets.copy(job, source, &task.spec.images).await?;
        }
        self.runner_login.copy(job, &task.spec.images).await
    }

    async fn clean_up(&self, job: &Job, task: &Prepull) -> Result<(), ApiError> {
        if task.spec.secret.is_some() {
            self.secrets.delete_copy(job).await?;
        }
        self.runner_login.delete_copy(job).await
    }
}
