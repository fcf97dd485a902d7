//! A whole controller for a new kind of job: a `NodeProbeJob` runs one command on each node.
//!
//! It has concurrency, timeouts, failure tolerance, `RolloutPolicy`, pausing and restart safety,
//! with no code of its own for them. `--crds` prints the CRDs that it needs.

use k8s_openapi::api::core::v1::{Container, PodSpec};
use nodeward_core::task::{NodeTask, Outcome, Stage};
use nodeward_core::{
    Apis, BoxError, Context, Controller, Kind, Metrics, Registry, Rule, Settings, async_trait,
};
use nodeward_rollout::{
    AtNode, ContainerState, Engine, Fields, Job, JobKind, Layout, NewPod, Observation, Options,
    Problem, Progress, Shape, Step, Task, TaskPod, crd, parse_fields,
};
use schemars::JsonSchema;
use serde::Deserialize;

const PROBE: Stage = Stage { action: "Probe", event: "Probe", state: "Probing" };
const SHAPE: Shape = Shape {
    name: "probe",
    kind: Kind {
        group: "example.org",
        versions: &["v1"],
        name: "NodeProbeJob",
        plural: "nodeprobejobs",
    },
    template: None,
    layout: Layout::Versions,
    stages: &[PROBE],
};

/// The fields beside those that every job has.
#[derive(Deserialize, JsonSchema)]
struct Probe {
    /// The image to run.
    image: String,
    /// The command. A node has passed if it exits with 0.
    command: Vec<String>,
}

impl NodeTask for Probe {
    fn stages(&self) -> &'static [Stage] {
        SHAPE.stages
    }
}

impl Task for Probe {
    fn observe(&self, at: &AtNode) -> Observation {
        let Some(pod) = at.latest("probe") else {
            return Progress::Ready.into();
        };
        match verdict(pod) {
            None => Progress::Working(pod.why_not_started().unwrap_or_default().into()).into(),
            Some(Ok(())) => {
                Observation::from(Progress::Ended(Outcome::Succeeded, String::new())).passed(PROBE)
            }
            Some(Err(why)) => {
                Observation::from(Progress::Ended(Outcome::Failed, why.clone())).failed(PROBE, why)
            }
        }
    }

    fn start(&self, _: &AtNode) -> Vec<Step> {
        let container = Container {
            name: "probe".into(),
            image: Some(self.image.clone()),
            command: Some(self.command.clone()),
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            ..Container::default()
        };
        vec![
            NewPod::new("probe", 0, PodSpec { containers: vec![container], ..PodSpec::default() })
                .into(),
        ]
    }
}

fn verdict(pod: &TaskPod) -> Option<Result<(), String>> {
    if let Some(rejection) = pod.rejection() {
        return Some(Err(rejection));
    }
    match &pod.container("probe")?.state {
        ContainerState::Terminated { exit_code: 0, .. } => Some(Ok(())),
        ContainerState::Terminated { exit_code, message, .. } if !pod.is_deleting => {
            Some(Err(format!("exit code {exit_code}: {message}")))
        }
        _ => None,
    }
}

struct Probes;

impl JobKind for Probes {
    type Task = Probe;

    const SHAPE: Shape = SHAPE;

    fn parse(&self, _: &Job, fields: &Fields) -> Result<Probe, Problem> {
        parse_fields(fields).map_err(Problem::Invalid)
    }
}

#[async_trait]
impl Controller for Probes {
    fn name(&self) -> &'static str {
        SHAPE.name
    }

    fn apis(&self) -> Apis {
        SHAPE.apis()
    }

    fn rules(&self) -> Vec<Rule> {
        SHAPE.rules()
    }

    async fn run(&self, context: Context) -> Result<(), BoxError> {
        Engine::start(&context, Probes, Options::default()).await?.run().await;
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    if std::env::args().any(|argument| argument == "--crds") {
        let crds =
            [crd::job::<Probe>(&SHAPE, "Runs a command on a set of nodes."), crd::rollout_policy()];
        println!("{}", crds.map(|crd| serde_json::json!(crd).to_string()).join("\n---\n"));
        return Ok(());
    }
    let metrics = Metrics::default();
    let client = nodeward_core::connect(kube::Config::infer().await?, &metrics)?;
    let mut registry = Registry::default();
    registry.register(Probes)?;
    registry.run(Context::new(client, Settings::default(), metrics)).await;
    Ok(())
}
