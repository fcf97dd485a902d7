//! One runtime in a namespace of its own, with consumers whose status the test writes as a kubelet would.

use std::ops::Deref;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeward_testkit::{Behavior, NodeSpec, Object, eventually};
use nodeward_tests::Launcher;
use serde_json::{Value, json};

use crate::fluid::{Runtime, condition, text};
use crate::world::{UNPULLED, World};

/// Nothing to merge into a consumer's manifest.
pub(crate) const PLAIN: &Value = &Value::Null;

/// The runtime `NAME/data`, to which it dereferences. Its nodes are `NAME-0`, `NAME-1` and so on.
pub(crate) struct Site<'a> {
    pub(crate) world: &'a World<'a>,
    pub(crate) name: &'static str,
    runtime: Runtime,
}

impl<'a> Site<'a> {
    /// With a ready fuse on each of so many nodes.
    pub(crate) async fn start(
        world: &'a World<'a>,
        name: &'static str,
        nodes: usize,
    ) -> Result<Self> {
        let runtime = Runtime::thin(world, &format!("{name}/data")).await?.install().await?;
        world.mount(&runtime.key, name, 0..nodes, &Behavior::Healthy).await?;
        runtime.wait_for_health("Ready", &format!("{nodes} of {nodes}")).await?;
        Ok(Self { world, name, runtime })
    }

    pub(crate) fn node(&self, number: usize) -> Object {
        self.world.object("v1", "Node", &format!("{}-{number}", self.name))
    }

    /// Adds a node that has never mounted the runtime.
    pub(crate) async fn add_node(&self, number: usize) -> Result<Object> {
        self.world.fleet.add([NodeSpec::new(self.node(number).name())]).await?;
        Ok(self.node(number))
    }

    /// Sets the runtime's label, as Fluid's CSI plugin does at a first mount, or removes it.
    pub(crate) async fn label(&self, number: usize, is_set: bool) -> Result<()> {
        let labels = json!({&self.key: is_set.then_some("true")});
        self.node(number).patch(&json!({"metadata": {"labels": labels}})).await.map(drop)
    }

    /// The fuse on a node, once it is ready.
    pub(crate) async fn fuse(&self, number: usize) -> Result<Object> {
        eventually("the node has a ready fuse", async || {
            let pods = self.world.list("v1", "Pod", "fuse").await?;
            let is_it = |pod: &&Value| {
                pod["spec"]["nodeName"] == self.node(number).name()
                    && pod["metadata"]["deletionTimestamp"].is_null()
                    && condition(pod, "Ready")["status"] == "True"
            };
            let name = text(&pods.iter().find(is_it).context("it has none")?["metadata"]["name"]);
            Ok(self.world.object("v1", "Pod", &format!("{}/{name}", self.name)))
        })
        .await
    }

    /// Has a fuse's daemon killed for want of memory, and started again at once.
    pub(crate) async fn restart_fuse(&self, number: usize) -> Result<()> {
        next_second().await?;
        let state = json!({"running": {"startedAt": now()}});
        set_container(&self.fuse(number).await?, "fuse", &state, &oom_killed()).await
    }

    /// A Pod of the Job `train` that waits for its mount. `extra` is merged into its manifest.
    pub(crate) async fn waiting(&self, name: &str, node: usize, extra: &Value) -> Result<Object> {
        // No such kind is served, so the garbage collector leaves the Pod alone.
        let owner = json!({"apiVersion": "ml.example/v1", "kind": "Job", "name": "train", "uid": "1", "controller": true});
        let mut pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"namespace": self.name, "name": name, "ownerReferences": [owner]},
            "spec": consumer_spec(self.node(node).name(), UNPULLED, "None"),
        });
        if !extra.is_null() {
            json_patch::merge(&mut pod, extra);
        }
        let pod = self.world.apply(&pod).await?;
        pod.wait_until("its kubelet has it", |pod| pod["status"]["startTime"].is_string()).await?;
        Ok(pod)
    }

    /// As [`waiting`](Self::waiting), and then it starts.
    pub(crate) async fn running(&self, name: &str, node: usize, extra: &Value) -> Result<Object> {
        let pod = self.waiting(name, node, extra).await?;
        start(&pod).await?;
        Ok(pod)
    }

    /// Waits until the condition, the last Event and the metric all tell of this fault.
    pub(crate) async fn wait_for_fault(
        &self,
        launcher: &Launcher,
        reason: &str,
        part: &str,
    ) -> Result<Value> {
        let health = eventually(&format!("{} is {reason}: {part}", self.name), async || {
            let health = condition(&self.get().await?, "FusesHealthy").clone();
            ensure!(
                health["reason"] == reason && text(&health["message"]).contains(part),
                "{health}"
            );
            ensure!(health["status"] != "True", "{health}");
            let mut events = self.events().await?;
            events.retain(|event| event["reason"] == "FuseUnhealthy");
            let last = events.last().context("there is no Event")?;
            ensure!(text(&last["message"]).contains(part), "{last}");
            Ok(health)
        })
        .await?;
        launcher.wait_for_metric(&self.series("healthy", ""), Some(0)).await?;
        Ok(health)
    }

    pub(crate) async fn wait_for_recovery(&self, launcher: &Launcher) -> Result<()> {
        self.wait_for_health("Ready", "").await?;
        self.wait_for_event("FuseRecovered").await?;
        launcher.wait_for_metric(&self.series("healthy", ""), Some(1)).await
    }

    pub(crate) async fn wait_for_consumers(
        &self,
        launcher: &Launcher,
        mount: &str,
        count: u64,
    ) -> Result<()> {
        let series = self.series("consumers", &format!(r#",mount="{mount}""#));
        launcher.wait_for_metric(&series, Some(count)).await
    }

    pub(crate) fn series(&self, metric: &str, more_labels: &str) -> String {
        format!(
            r#"nodeward_fuse_{metric}{{kind="ThinRuntime",runtime_namespace="{}",runtime="data"{more_labels}}}"#,
            self.name
        )
    }

    /// The reasons of its Events, the oldest first.
    pub(crate) async fn reasons(&self) -> Result<Vec<String>> {
        Ok(self.events().await?.iter().map(|event| text(&event["reason"]).to_owned()).collect())
    }
}

impl Deref for Site<'_> {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.runtime
    }
}

pub(crate) fn consumer_spec(node: &str, image: &str, propagation: &str) -> Value {
    let mount = json!({"name": "data", "mountPath": "/data", "mountPropagation": propagation});
    json!({
        "nodeName": node,
        "containers": [{"name": "app", "image": image, "volumeMounts": [mount]}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    })
}

pub(crate) async fn start(consumer: &Object) -> Result<()> {
    set_container(consumer, "app", &json!({"running": {"startedAt": now()}}), &json!({})).await
}

/// Reports on a Pod's one container, which is ready if it runs.
pub(crate) async fn set_container(
    pod: &Object,
    name: &str,
    state: &Value,
    last: &Value,
) -> Result<()> {
    let is_ready = state["running"].is_object();
    let container = json!({
        "name": name, "image": "any", "imageID": "", "ready": is_ready, "state": state, "lastState": last,
        "restartCount": u8::from(last["terminated"].is_object()),
    });
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let status =
        json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]});
    pod.patch_status(&json!({"status": status})).await.map(drop)
}

pub(crate) fn oom_killed() -> Value {
    json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": now()}})
}

/// A kubelet's times are whole seconds.
pub(crate) async fn next_second() -> Result<()> {
    let before = now();
    eventually("a second has passed", async || (now() != before).then_some(()).context("not yet"))
        .await
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
