//! A job over the whole fleet, each time right after its floor.

use std::{collections::BTreeMap, process};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use nodeward_testkit::{
    Behavior, Cluster, Fleet, NodeSpec, Object, eventually, eventually_within,
    fleet::Runner,
    proxy::{Exchange, Proxy},
};
use serde_json::{Value, json};

use super::floor::{self, Script};
use super::launcher::{cpu_seconds, peak_mebibytes};
use super::site::{AT_ONCE, PATIENCE, Site};
use super::table::{Table, median, real};

const OURS: &str = "nodeward.dev/v1alpha1";
const FAILURE: &str = "the registry is away";
const FAILING_IMAGES: usize = 20;
/// An upgrade with no policy waits this long after its first node, however large the fleet.
const CANARY_SECONDS: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Prepull,
    /// A pre-pull on nodes from [`Kind::node`].
    Failing,
    Upgrade,
}

pub(super) struct Samples {
    kind: Kind,
    nodes: usize,
    runs: Vec<Sample>,
}

struct Sample {
    floor: f64,
    seconds: f64,
    cpu: f64,
    peak_memory: f64,
    status_writes: f64,
    other_requests: f64,
}

impl Kind {
    /// A node for this work. A failure's message has 700 bytes.
    pub(super) fn node(self, node: NodeSpec) -> NodeSpec {
        let message = format!("{FAILURE}{}", ", and this goes on".repeat(38));
        if self == Self::Failing { node.behavior(Behavior::FailingPulls(message)) } else { node }
    }

    /// Runs a job on all nodes, with a launcher that the caller has started.
    pub(super) async fn complete(self, site: &Site, images: usize) -> Result<Object> {
        let job = self.create(site, everyone(), images, floor::VERSION).await?;
        job.wait_within(PATIENCE, "it has completed", |job| job["status"]["phase"] == "Completed")
            .await?;
        Ok(job)
    }

    fn images(self) -> usize {
        if self == Self::Failing { FAILING_IMAGES } else { 3 }
    }

    /// Records what a job on one node sends.
    pub(super) async fn rehearse(self, site: &Site) -> Result<Script> {
        let proxy = Proxy::start(site).await?;
        let fleet = Fleet::start(&Cluster::connect(proxy.kubeconfig()).await?);
        Runner::install(&fleet);
        fleet.add([self.node(NodeSpec::new(floor::NODE).edge())]).await?;
        let mut launcher = site.spawn_with(proxy.kubeconfig())?;
        // With this tolerance there is no canary to wait for.
        let targets = json!({"nodeNames": [floor::NODE], "failureTolerate": "1"});
        let job = self.create(site, targets, self.images(), floor::VERSION).await?;
        job.wait_until("it has completed", |job| job["status"]["phase"] == "Completed").await?;
        let recorded = async || {
            ensure!(site.list("v1", "Pod", "").await?.is_empty(), "a Pod is left");
            let exchanges = proxy.exchanges();
            let is_open = |it: &Exchange| it.path.contains("/pods/") && it.answer.is_none();
            ensure!(!exchanges.iter().any(is_open), "a request has no answer yet");
            Script::of(&exchanges)
        };
        let script = eventually("its Pods are gone", recorded).await?;
        launcher.terminate().await?;
        job.delete().await?;
        site.object("v1", "Node", floor::NODE).delete().await?;
        eprintln!("{self:?}: the floor has {} requests a node", script.requests());
        Ok(script)
    }

    pub(super) async fn measure(
        self,
        site: &Site,
        script: &Script,
        runs: usize,
    ) -> Result<Samples> {
        let mut samples = Vec::new();
        for run in 0..runs {
            // Each pass takes the nodes to a later version, so that none of its writes is idle.
            let [first, second] = [10, 11].map(|patch| format!("v1.33.{}", patch + 2 * run));
            let [server_cpu, own_cpu] = [site.api_server_id(), process::id()].map(cpu_seconds);
            let floor = script.play(site, &first).await?;
            let server_cpu = cpu_seconds(site.api_server_id())? - server_cpu?;
            let own_cpu = cpu_seconds(process::id())? - own_cpu?;
            eprintln!(
                "{self:?}, {} nodes: floor {floor:.1} s, API server CPU {server_cpu:.1} s, \
                 client CPU {own_cpu:.1} s",
                site.size
            );
            samples.push(self.run(site, script.pods(), &second, floor).await?);
        }
        Ok(Samples { kind: self, nodes: site.size, runs: samples })
    }

    async fn run(self, site: &Site, pods_each: usize, version: &str, floor: f64) -> Result<Sample> {
        let mut launcher = site.launch().await?;
        let processes = [launcher.id(), site.api_server_id(), process::id()];
        let [cpu, server_cpu, own_cpu] = processes.map(cpu_seconds);
        let all_pods = site.fleet.run_count() + pods_each * site.size;
        let (mut audit, start) = (site.audit()?, Timestamp::now());
        let job = self.create(site, everyone(), self.images(), version).await?;
        let of_job = format!(
            "nodeward.dev/job-uid={}",
            job.get().await?["metadata"]["uid"].as_str().unwrap_or_default()
        );
        eventually_within(PATIENCE, "its record is complete", async || {
            let missing = all_pods.saturating_sub(site.fleet.run_count());
            ensure!(missing == 0, "{missing} Pods have yet to run");
            let status = site.list(OURS, "NodeRollout", &of_job).await?[0]["status"].take();
            ensure!(status["phase"] == "Completed", "{}", status["message"]);
            Ok(())
        })
        .await?;
        // Reading the job is costly, so that waits until the launcher has stopped writing.
        eventually_within(PATIENCE, "the job has completed", async || {
            audit.until_quiet().await?;
            ensure!(job.get().await?["status"]["phase"] == "Completed");
            Ok(())
        })
        .await?;
        audit.until_quiet().await?;
        let waited = if self == Self::Upgrade { CANARY_SECONDS } else { 0.0 };
        let seconds = audit.end_at_last_write(start)? - waited;
        let (cpu, peak_memory) = (cpu_seconds(launcher.id())? - cpu?, peak_mebibytes(&launcher)?);
        let server_cpu = cpu_seconds(site.api_server_id())? - server_cpu?;
        let own_cpu = cpu_seconds(process::id())? - own_cpu?;
        let [lead, tail] = audit.seconds_without_pods(start).unwrap_or_default();
        launcher.terminate().await?;
        self.ensure_results(&site.list(OURS, "NodeRolloutSlice", &of_job).await?, site.size)?;
        job.delete().await?;
        let left = site.list("v1", "Pod", "").await?.len();
        ensure!(left == 0, "the job has left {left} Pods");
        let extra = site.fleet.run_count() - all_pods;
        ensure!(
            self == Self::Upgrade || extra == 0,
            "the job took {extra} Pods more than one a node"
        );

        let mut counts = BTreeMap::<_, usize>::new();
        let mut status_writes = 0;
        for request in &audit.requests {
            let target = &request.object_ref;
            let count = counts.entry(format!("{} {}", request.verb, target.resource)).or_default();
            *count += 1;
            status_writes +=
                usize::from(target.resource.ends_with("jobs") && target.subresource == "status");
        }
        eprintln!(
            "  job {seconds:.1} s ({lead:.1} s before the first Pod, {tail:.1} s after the last), API server \
             CPU {server_cpu:.1} s, launcher CPU {cpu:.2} s, simulated nodes' CPU {own_cpu:.1} s, \
             {peak_memory:.1} MiB, {counts:?}"
        );
        Ok(Sample {
            floor,
            seconds,
            cpu,
            peak_memory,
            status_writes: real(status_writes),
            other_requests: real(audit.requests.len() - status_writes),
        })
    }

    async fn create(
        self,
        site: &Site,
        mut spec: Value,
        images: usize,
        version: &str,
    ) -> Result<Object> {
        spec["concurrency"] = json!(AT_ONCE);
        let kind = match self {
            Self::Prepull | Self::Failing => {
                let image =
                    |n| format!("registry.example.com/platform/services/workload-{n}:v1.20.300");
                spec["images"] = (1..=images).map(image).collect();
                if self == Self::Failing {
                    spec["failureTolerate"] = json!("1");
                }
                spec = json!({"imagePrePullTemplate": spec});
                "ImagePrePullJob"
            }
            Self::Upgrade => {
                spec["version"] = json!(version);
                spec["image"] = json!("registry.example.com/agents/kubelet");
                "NodeUpgradeJob"
            }
        };
        let api = "operations.kubeedge.io/v1alpha2";
        site.apply(
            &json!({"apiVersion": api, "kind": kind, "metadata": {"name": "bench"}, "spec": spec}),
        )
        .await
    }

    /// Every node has succeeded, or has kept the cause of each failed image.
    fn ensure_results(self, slices: &[Value], nodes: usize) -> Result<()> {
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let has_cause =
            |item: &&Value| item["failure"].as_str().is_some_and(|it| it.contains(FAILURE));
        let is_right = |spec: &Value, node: &Value| match (self, node["results"].as_u64()) {
            (Self::Failing, index) => {
                let items =
                    index.and_then(|index| spec["results"].get(usize::try_from(index).ok()?));
                items.is_some_and(|it| {
                    list(&it["items"]).iter().filter(has_cause).count() == FAILING_IMAGES
                })
            }
            _ => node["phase"] == "Succeeded",
        };
        let count =
            |spec: &Value| list(&spec["nodes"]).iter().filter(|node| is_right(spec, node)).count();
        let right: usize = slices.iter().map(|slice| count(&slice["spec"])).sum();
        ensure!(right == nodes, "{right} of {nodes} nodes have the right result");
        Ok(())
    }
}

fn everyone() -> Value {
    json!({"labelSelector": {"matchLabels": {"kubernetes.io/os": "linux"}}})
}

impl Samples {
    pub(super) fn report_time(&self, table: &mut Table, limit: f64) {
        let name = match self.kind {
            Kind::Prepull => format!("Pre-pull of 3 images on {} nodes", self.nodes),
            Kind::Failing => format!("Pre-pull of 20 images on {} nodes, all failing", self.nodes),
            Kind::Upgrade => format!("Upgrade of {} nodes, less the canary's minute", self.nodes),
        };
        let detail = format!(
            "{:.1} s, floor {:.1} s; launcher CPU {:.1} s; {:.2} requests a node",
            self.median(|run| run.seconds),
            self.median(|run| run.floor),
            self.median(|run| run.cpu),
            self.median(|run| run.other_requests + run.status_writes) / real(self.nodes),
        );
        let ratio = self.median(|run| run.seconds / run.floor);
        table.add(&name, (ratio, limit), " x floor", &detail);
    }

    pub(super) fn report_requests(&self, table: &mut Table) {
        let writes = self.median(|run| run.status_writes);
        table.add("Job status writes in it", (writes, 20.0), "", "");
        let others = self.median(|run| run.other_requests);
        let detail = format!("{others} in all, with the Lease, watches and discovery");
        table.add("Other requests in it", (others / real(self.nodes), 2.1), " a node", &detail);
    }

    pub(super) fn report_growth(&self, small: &Self, table: &mut Table) {
        let mut add = |what: &str, figure: fn(&Sample) -> f64| {
            let (before, after) = (small.median(figure), self.median(figure));
            let work =
                format!("{what} of a pre-pull, from {} to {} nodes", small.nodes, self.nodes);
            table.add(
                &work,
                (after / before, 12.0),
                " x",
                &format!("{before:.2} s to {after:.2} s"),
            );
        };
        add("Time", |run| run.seconds);
        add("Launcher CPU", |run| run.cpu);
    }

    pub(super) fn report_memory(&self, table: &mut Table, limit: f64) {
        let peak = self.runs.iter().map(|run| run.peak_memory).fold(0.0, f64::max);
        let work = format!("Peak memory in the pre-pull on {} nodes", self.nodes);
        table.add(&work, (peak, limit), " MiB", "the highest of the runs");
    }

    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        median(self.runs.iter().map(figure))
    }
}
