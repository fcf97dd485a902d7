//! The life of one Pod on a simulated node.

use std::{future::pending, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
    stream::FuturesUnordered,
};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use oci_spec::distribution::Reference;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Behavior, Container, Exit, Pull, Shared, SimulatedNode,
    disk::{Content, room_asked_by},
    status::{State, Status, now},
};

pub(super) struct Worker {
    shared: Arc<Shared>,
    node: SimulatedNode,
    pod: Arc<Pod>,
    namespace: String,
    status: Status,
    reported: Value,
}

impl Worker {
    pub(super) fn new(shared: Arc<Shared>, node: SimulatedNode, pod: Arc<Pod>) -> Self {
        let status = Status::new(pod.spec.as_ref().unwrap_or(&PodSpec::default()));
        let namespace = pod.namespace().unwrap_or_default();
        Self { shared, node, pod, namespace, status, reported: Value::Null }
    }

    pub(super) async fn live(mut self, deleted: CancellationToken) {
        deleted.run_until_cancelled(self.run()).await;
        deleted.cancelled().await;
        self.node.reachable().await;
        self.shared.state().runs.end(&self.pod);
        if !matches!(self.reported["phase"].as_str(), Some("Succeeded" | "Failed")) {
            self.status.kill();
            self.report(self.status.to_json()).await;
        }
        let params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions { uid: self.pod.uid(), resource_version: None });
        let (pods, name) = (self.pods(), self.pod.name_any());
        self.persist(|| pods.delete(&name, &params)).await;
    }

    async fn run(&mut self) {
        self.node.reachable().await;
        self.shared.state().runs.start(self.node.name(), &self.pod);
        if let Behavior::Rejecting { reason, message } = self.node.behavior() {
            let message = format!("Pod was rejected: {message}");
            return self
                .finish(json!({"phase": "Failed", "reason": reason, "message": message}))
                .await;
        }
        self.report(self.status.to_json()).await;
        if self.node.behavior() == Behavior::NoSandbox {
            self.complain_of_sandbox().await;
            self.node.until(|behavior| *behavior != Behavior::NoSandbox).await;
        }
        let behavior = self.node.behavior();
        if let Behavior::Slow(delay) = behavior {
            tokio::time::timeout(delay, self.node.until(|now| *now != behavior)).await.ok();
        }
        let (init_count, count) = (self.status.init_count, self.status.containers.len());
        for index in 0..init_count {
            self.run_together(index..index + 1).await;
            if !self.status.containers[index].1.succeeded() {
                return self.finish(self.status.to_json()).await;
            }
        }
        self.run_together(init_count..count).await;
        // Beside this task, which ends when the Pod is deleted.
        let node = self.node.clone();
        tokio::spawn(async move { node.report_disk().await });
        self.finish(self.status.to_json()).await;
    }

    /// Starts containers in turn, and waits for those that run. As a kubelet does, it says nothing
    /// until it has been through all of them.
    async fn run_together(&mut self, indexes: std::ops::Range<usize>) {
        let mut running = FuturesUnordered::new();
        for index in indexes {
            self.status.containers[index].1 = match self.start(index).await {
                Ok(life) => {
                    running.push(life.map(move |exit| (index, exit)));
                    State::Running
                }
                Err(state) => state,
            };
        }
        while self.status.is_running() {
            let mut next = running.next().now_or_never().flatten();
            if next.is_none() {
                // Programs carry on while a report waits for the node's link.
                // The report is never dropped halfway, which would cost a connection.
                (next, ()) = tokio::join!(running.next(), self.report(self.status.to_json()));
            }
            if let Some((index, exit)) = next {
                self.status.containers[index].1 = State::Exited(exit);
            }
        }
    }

    /// The life of a container, or the state in which it is stuck.
    async fn start(&mut self, index: usize) -> Result<BoxFuture<'static, Exit>, State> {
        let spec = self.status.containers[index].0.clone();
        let container = Container { node: self.node.clone(), pod: self.pod.clone(), spec };
        let room = room_asked_by(&container.argv());
        let image = container.spec.image.as_deref().unwrap_or_default();
        let policy = container.spec.image_pull_policy.as_deref();
        if policy == Some("Never") {
            self.node.image(image).ok_or(State::NeverPulled)?;
        } else {
            self.pull(image, room.is_some()).await?;
        }
        let mut content =
            self.shared.state().contents.get(image).cloned().unwrap_or_else(|| Content::of(image));
        // So that a test's figures are those of the job's images alone.
        content.size *= u64::from(room.is_none());
        let digest = self.node.store(image, content, policy == Some("Always"));
        self.status.digests.insert(container.spec.name.clone(), digest);
        let programs = self.shared.state().programs.clone();
        if let Some(life) = programs.iter().find_map(|program| program.start(&container)) {
            return Ok(life);
        }
        if container.argv().first().is_some_and(|path| path.starts_with("/nodeward-never-runs")) {
            return Err(State::StartError);
        }
        Ok(match self.node.behavior() {
            Behavior::FailingCheck(message) if container.spec.name == "check" => {
                ready(Exit::new(1, message)).boxed()
            }
            _ if let Some(needed) = room => ready(self.node.measure(needed)).boxed(),
            _ if index >= self.status.init_count => pending().boxed(),
            _ => ready(Exit::new(0, "")).boxed(),
        })
    }

    async fn pull(&self, image: &str, is_runner: bool) -> Result<(), State> {
        image.parse::<Reference>().map_err(|_| State::InvalidName)?;
        let pull = match self.node.behavior() {
            Behavior::FailingPulls(message) if !is_runner => Pull::Fails(message),
            _ => self.shared.state().pulls.get(image).cloned().unwrap_or_default(),
        };
        let unresolved = |cause: &str| {
            format!(
                "failed to pull and unpack image {image:?}: failed to resolve reference {image:?}: {cause}"
            )
        };
        let failure = match pull {
            Pull::Succeeds => None,
            Pull::NotFound => Some(format!(
                "rpc error: code = NotFound desc = {}",
                unresolved(&format!("{image}: not found"))
            )),
            Pull::Fails(message) => Some(message),
            Pull::FailsAtFirst(times, message) => {
                let count = self.shared.state().runs.count_pull(self.node.name(), image);
                (count <= times).then_some(message)
            }
            Pull::NeedsSecret if self.has_pull_secret().await => None,
            Pull::NeedsSecret => Some(unresolved("pull access denied: no basic auth credentials")),
            Pull::Hangs => pending().await,
        };
        failure.map_or(Ok(()), |message| Err(State::NotPulled(message)))
    }

    async fn has_pull_secret(&self) -> bool {
        let spec = self.pod.spec.as_ref();
        for secret in spec.and_then(|spec| spec.image_pull_secrets.as_deref()).unwrap_or_default() {
            let name = format!("{}/{}", self.namespace, secret.name);
            let secret = self.shared.cluster.object("v1", "Secret", &name);
            // A kubelet keeps the Secret, so an API server that is away fails no pull.
            loop {
                match secret.try_get().await {
                    Ok(Some(_)) => return true,
                    Ok(None) => break,
                    Err(_) => sleep(Duration::from_millis(250)).await,
                }
            }
        }
        false
    }

    async fn complain_of_sandbox(&self) {
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": self.pod.uid(), "namespace": self.namespace},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": self.namespace,
                "name": self.pod.name_any(),
                "uid": self.pod.uid(),
            },
            "type": "Warning",
            "reason": "FailedCreatePodSandBox",
            "message": "Failed to create pod sandbox: rpc error: code = Unknown desc = \
                        failed to setup network for sandbox: cni plugin not initialized",
            "source": {"component": "kubelet", "host": self.node.name()},
            "lastTimestamp": now(),
        });
        // A kubelet, too, gives an Event up.
        let object =
            self.shared.cluster.object("v1", "Event", &format!("{}/event", self.namespace));
        object.create_or_merge(&event).await.ok();
    }

    async fn finish(&mut self, status: Value) {
        self.node.reachable().await;
        self.shared.state().runs.end(&self.pod);
        self.report(status).await;
    }

    async fn report(&mut self, status: Value) {
        if status != self.reported {
            // The UID keeps the report from a later Pod of the same name.
            let patch =
                Patch::Merge(json!({"metadata": {"uid": self.pod.uid()}, "status": status}));
            let (pods, name, params) = (self.pods(), self.pod.name_any(), PatchParams::default());
            self.persist(|| pods.patch_status(&name, &params, &patch)).await;
            self.reported = status;
        }
    }

    /// Repeats a request until the API server has given a final answer.
    async fn persist<T, F: Future<Output = kube::Result<T>>>(&self, request: impl Fn() -> F) {
        loop {
            self.node.reachable().await;
            let permit = self.shared.requests.acquire().await;
            match request().await.map(drop) {
                Ok(()) => return,
                Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {
                    return;
                }
                Err(kube::Error::Api(status)) if status.is_invalid() => {
                    return eprintln!("a simulated kubelet was refused: {}", status.message);
                }
                Err(_) => drop(permit),
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.shared.cluster.client(), &self.namespace)
    }
}
