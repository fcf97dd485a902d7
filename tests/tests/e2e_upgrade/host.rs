//! What is on a node's disk and in its runtime, seen from the node itself.

use std::fs;

use anyhow::{Result, ensure};
use nodeward_testkit::real::{RealCluster, RealNode, busybox};
use nodeward_testkit::{Object, eventually};
use nodeward_tests::UpgradeJob;
use serde_json::{Value, json};

/// The runner's log.
pub(crate) fn log(node: &RealNode) -> Result<String> {
    Ok(fs::read_to_string(node.path("/var/lib/nodeward/upgrade.log")?)?)
}

/// How often the runner has swapped a new agent in.
pub(crate) fn installs(node: &RealNode) -> Result<usize> {
    Ok(log(node)?.matches(" installing /usr/bin/").count())
}

/// Waits until the node is Ready at `version`, and nothing of the upgrade is left in the cluster
/// or on the host. Returns the Node.
pub(crate) async fn is_left_at(job: &UpgradeJob, node: &RealNode, version: &str) -> Result<Value> {
    let left = job.leaves(node.name(), version).await?;
    let is_ready = |node: &Value| {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    };
    node.object().wait_until("it is Ready", is_ready).await?;
    has_no_trace(node).await?;
    Ok(left)
}

/// Waits until the guard and all of our files outside the state folder are gone.
pub(crate) async fn has_no_trace(node: &RealNode) -> Result<()> {
    let folders = ["/usr/bin", "/usr/local/bin", "/etc/systemd/system", "/etc/kubernetes"];
    let find =
        [&["find"], &folders[..], &["/var/lib/kubelet", "-maxdepth", "2", "-name", "*nodeward*"]]
            .concat();
    eventually(&format!("{} has no trace of the upgrade", node.name()), async || {
        let units = node.run(&["systemctl", "list-units", "--no-legend", "nodeward*"]).await?;
        let traces = node.run(&find).await? + &units;
        ensure!(traces.is_empty(), "{traces}");
        Ok(())
    })
    .await
}

/// The main process of a unit, or `0`.
pub(crate) async fn main_pid(node: &RealNode, unit: &str) -> Result<String> {
    Ok(node.run(&["systemctl", "show", "--value", "--property=MainPID", unit]).await?.trim().into())
}

/// Waits until one kubelet has run for five seconds and is healthy, and gives its version. It must
/// be the very file that a boot would start.
pub(crate) async fn steady_kubelet(node: &RealNode) -> Result<String> {
    const PROBE: &str = r"exec 3<>/dev/tcp/127.0.0.1/10248 && printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3 && cat <&3";
    eventually(&format!("{} has a steady kubelet", node.name()), async || {
        let pid = main_pid(node, "kubelet").await?;
        let age: u64 =
            node.run(&["ps", "--format=etimes=", "--pid", &pid]).await?.trim().parse()?;
        ensure!(age >= 5, "it is {age} s old");
        let health = node.run(&["bash", "-c", PROBE]).await?;
        ensure!(health.starts_with("HTTP/1.0 200"), "{health}");
        node.run(&["cmp", &format!("/proc/{pid}/exe"), "/usr/bin/kubelet"]).await?;
        let version = node.run(&["/usr/bin/kubelet", "--version"]).await?;
        Ok(version.trim().trim_start_matches("Kubernetes ").to_owned())
    })
    .await
}

/// A Pod whose container must outlive every upgrade.
pub(crate) struct Workload<'a> {
    node: &'a RealNode,
    pub pod: Object,
    process: String,
}

impl<'a> Workload<'a> {
    const SLEEP: [&'static str; 3] = ["/bin/busybox", "sleep", "86400"];

    pub(crate) async fn start(cluster: &RealCluster, node: &'a RealNode) -> Result<Self> {
        let name = format!("work-{}", node.name());
        cluster.registry().push(&format!("{name}:1"), &busybox()?).await?;
        let image = cluster.registry().reference(&format!("{name}:1"));
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {
                "nodeName": node.name(),
                "terminationGracePeriodSeconds": 1,
                "containers": [{"name": "work", "image": image, "command": Self::SLEEP}],
            },
        });
        let pod = cluster.apply(&pod).await?;
        pod.wait_until("it runs", |pod| pod["status"]["phase"] == "Running").await?;
        Ok(Self { node, pod, process: Self::process(node).await? })
    }

    pub(crate) async fn assert_undisturbed(&self) -> Result<()> {
        assert_eq!(Self::process(self.node).await?, self.process);
        assert_eq!(self.pod.get().await?["status"]["containerStatuses"][0]["restartCount"], 0);
        Ok(())
    }

    async fn process(node: &RealNode) -> Result<String> {
        node.run(&["pgrep", "--full", "--exact", &Self::SLEEP.join(" ")]).await
    }
}

/// A place in an upgrade at which the test can hold it, through the commands of [`profile`].
#[derive(Clone, Copy)]
pub(crate) struct Gate(&'static str);

impl Gate {
    /// In the check's probe of the old agent, which gives up after 10 s.
    pub(crate) const CHECK: Self = Self("check");
    /// Apply runs, and the old agent still does.
    pub(crate) const APPLY: Self = Self("apply");
    /// The files are swapped, and no agent runs.
    pub(crate) const SWAPPED: Self = Self("swapped");
    /// The new agent is provisional, and a Settle waits to commit it.
    pub(crate) const SETTLE: Self = Self("settle");

    pub(crate) fn close(self, node: &RealNode) -> Result<()> {
        fs::remove_file(node.path(&format!("/run/at-{}", self.0))?).ok();
        Ok(fs::write(node.path(&format!("/run/hold-{}", self.0))?, "")?)
    }

    pub(crate) fn open(self, node: &RealNode) -> Result<()> {
        Ok(fs::remove_file(node.path(&format!("/run/hold-{}", self.0))?)?)
    }

    pub(crate) async fn reached(self, node: &RealNode) -> Result<()> {
        let mark = node.path(&format!("/run/at-{}", self.0))?;
        eventually(&format!("the upgrade is at the gate {}", self.0), async || {
            Ok(fs::read(&mark).map(drop)?)
        })
        .await
    }

    fn script(self) -> String {
        format!("touch /run/at-{0}; while [ -e /run/hold-{0} ]; do sleep 0.1; done", self.0)
    }
}

/// The built-in `kubelet` profile with other times, and with the gates.
pub(crate) fn profile(name: &str, hold: &str, commit_within: &str) -> Value {
    let shell = |script: String| json!(["sh", "-c", script]);
    // The brackets keep the pattern from finding itself in the request of a Check.
    let probe =
        "; ! { [ -e /run/hold-settle ] && grep -q 's[e]ttle.:.commit' /proc/$PPID/cmdline; }";
    let mut profile = plain_profile(name, commit_within);
    let spec = &mut profile["spec"];
    spec["hooks"] = json!({
        "beforeStop": [shell(Gate::APPLY.script())],
        "beforeStart": [shell(Gate::SWAPPED.script())],
    });
    spec["health"]["command"] = shell(Gate::CHECK.script() + probe);
    spec["health"]["hold"] = json!(hold);
    profile
}

/// The built-in `kubelet` profile with other times.
pub(crate) fn plain_profile(name: &str, commit_within: &str) -> Value {
    json!({
        "apiVersion": "nodeward.dev/v1alpha1",
        "kind": "UpgradeProfile",
        "metadata": {"name": name},
        "spec": {
            "unit": "kubelet.service",
            "agent": "/usr/local/bin/kubelet",
            "backup": [{"path": "/var/lib/kubelet/config.yaml"}, {"path": "/var/lib/kubelet/*_state", "optional": true}],
            "trial": {"args": ["--version"], "printsVersion": true},
            "health": {"httpGet": {"port": 10248, "path": "/healthz"}, "startWithin": "5m", "hold": "2s"},
            "commitWithin": commit_within,
        },
    })
}
