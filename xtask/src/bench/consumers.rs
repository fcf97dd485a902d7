//! What it costs to watch many runtimes with their fuses and consumers, and Pods that are neither.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use nodeward_testkit::{Process, eventually};
use serde_json::{Value, json};

use super::audit::Audit;
use super::launcher::{cpu_seconds, peak_mebibytes};
use super::site::{AT_ONCE, Site, node_name};
use super::table::{Table, real};

const FUSES_OF_A_RUNTIME: usize = 25;
const CONSUMERS_OF_A_FUSE: usize = 4;
const OTHER_PODS_FOR_A_NODE: usize = 10;
const OTHER_NAMESPACES: usize = 10;
const FLUID: &str = "data.fluid.io/v1alpha1";

/// Each node gets one fuse. Each runtime has its own namespace, and so its own watch.
pub(super) async fn measure(site: &Site, time: Duration, table: &mut Table) -> Result<()> {
    let (fuses, runtimes) = (site.size, site.size.div_ceil(FUSES_OF_A_RUNTIME));
    each(runtimes, async |number| install(site, number).await).await?;
    each(fuses, async |node| mount(site, node).await).await?;

    let mut launcher = site.launch().await?;
    eventually("every runtime is healthy", async || {
        let stored = site.list(FLUID, "CacheRuntime", "").await?;
        let healthy = stored.iter().filter(|it| it["status"]["conditions"][0]["status"] == "True");
        ensure!(healthy.count() == runtimes, "{}", launcher.log_tail());
        Ok(())
    })
    .await?;
    site.audit()?.until_quiet().await?;
    let (audit, cpu) = observe(site, &launcher, async {
        tokio::time::sleep(time).await;
        Ok(())
    })
    .await?;
    let (memory, consumers) = (peak_mebibytes(&launcher)?, fuses * CONSUMERS_OF_A_FUSE);
    let work =
        format!("Peak memory with {runtimes} runtimes, {fuses} fuses and {consumers} consumers");
    table.add(&work, (memory, 80.0), " MiB", "from the start, with its lists");
    let writes = audit.requests.iter().filter(|request| request.is_work()).count();
    let work = format!("Writes besides the Lease in {} s after that", time.as_secs());
    table.add(&work, (real(writes), 0.0), "", &format!("launcher CPU {cpu:.2}% of a core"));

    let others = fuses * OTHER_PODS_FOR_A_NODE;
    let (_, cpu) = observe(site, &launcher, crowd(site, others)).await?;
    launcher.terminate().await?;
    // A new process, in case it is the lists that grow.
    let (mut audit, mut launcher) = (site.audit()?, site.launch().await?);
    eventually("it watches each runtime's Pods", async || {
        audit.catch_up()?;
        let watches = audit
            .requests
            .iter()
            .filter(|it| it.verb == "watch" && it.object_ref.namespace.starts_with("team-"));
        ensure!(watches.count() >= runtimes);
        Ok(())
    })
    .await?;
    let of_pods = audit.requests.iter().filter(|it| it.object_ref.resource == "pods");
    let sees_them = of_pods.filter(|it| {
        it.object_ref.namespace.is_empty() || it.object_ref.namespace.starts_with("other-")
    });
    let detail = format!(
        "launcher CPU {cpu:.2}% of a core while they were created; peak memory of a new launcher {:.1} MiB",
        peak_mebibytes(&launcher)?
    );
    table.add(
        &format!("Requests that cover {others} Pods in other namespaces"),
        (real(sees_them.count()), 0.0),
        "",
        &detail,
    );
    launcher.terminate().await.map(drop)
}

/// The launcher's requests during `work`, and its percentage of a core.
async fn observe(
    site: &Site,
    launcher: &Process,
    work: impl Future<Output = Result<()>>,
) -> Result<(Audit, f64)> {
    let (mut audit, cpu, start) =
        (site.audit()?, cpu_seconds(launcher.id())?, std::time::Instant::now());
    work.await?;
    let share = 100.0 * (cpu_seconds(launcher.id())? - cpu) / start.elapsed().as_secs_f64();
    audit.catch_up()?;
    Ok((audit, share))
}

async fn each(count: usize, act: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..count).map(|number| act(number)).buffer_unordered(AT_ONCE).try_collect().await
}

fn label(runtime: usize) -> String {
    format!("fluid.io/f-team-{runtime}-data")
}

async fn install(site: &Site, number: usize) -> Result<()> {
    let namespace = format!("team-{number}");
    site.create_namespace(&namespace).await?;
    let metadata = |name| json!({"namespace": namespace, "name": name});
    let spec = json!({"runtimeClassName": "curvine"});
    let runtime = json!({"apiVersion": FLUID, "kind": "CacheRuntime", "metadata": metadata("data"), "spec": spec});
    site.apply(&runtime)
        .await?
        .patch_status(&json!({"status": {"client": {"phase": "Ready"}}}))
        .await?;
    let labels = json!({"role": "fuse"});
    let pod = json!({"nodeSelector": {label(number): "true"}, "containers": [{"name": "fuse", "image": "fuse:1"}]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata("data-client"), "spec": spec});
    let fuses = FUSES_OF_A_RUNTIME.min(site.size - number * FUSES_OF_A_RUNTIME);
    let counts = json!({"status": {"desiredNumberScheduled": fuses, "numberReady": fuses}});
    site.apply(&set).await?.patch_status(&counts).await.map(drop)
}

/// Gives a node its label, its fuse and that one's consumers.
async fn mount(site: &Site, node: usize) -> Result<()> {
    let runtime = node / FUSES_OF_A_RUNTIME;
    site.label(node, &label(runtime), json!("true")).await?;
    let namespace = format!("team-{runtime}");
    let owned = |name: String, kind, owner| {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1", "controller": true});
        let mut pod = pod(&namespace, &name);
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["spec"]["nodeName"] = json!(node_name(node));
        pod
    };
    let mut pods = vec![owned(format!("data-client-{node}"), "DaemonSet", "data-client")];
    for index in 0..CONSUMERS_OF_A_FUSE {
        let mut pod = owned(format!("train-resnet-{node}-{index}"), "StatefulSet", "train-resnet");
        pod["spec"]["volumes"] =
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "data", "mountPath": "/data"}]);
        pods.push(pod);
    }
    for pod in pods {
        let state = json!({"running": {"startedAt": format!("{:.0}", Timestamp::now())}});
        let container = json!({"name": "main", "image": "app:1", "imageID": "", "ready": true, "restartCount": 0, "state": state});
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [container]});
        site.apply(&pod).await?.patch_status(&json!({"status": status})).await?;
    }
    Ok(())
}

async fn crowd(site: &Site, pods: usize) -> Result<()> {
    let namespace = |number| format!("other-{}", number % OTHER_NAMESPACES);
    each(OTHER_NAMESPACES, async |number| {
        site.create_namespace(&namespace(number)).await.map(drop)
    })
    .await?;
    each(pods, async |number| {
        site.apply(&pod(&namespace(number), &format!("app-{number}"))).await.map(drop)
    })
    .await
}

/// The variables give it some of the bulk of a Pod in use.
fn pod(namespace: &str, name: &str) -> Value {
    let variables: Value = (0..10)
        .map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(100)}))
        .collect();
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name},
        "spec": {"containers": [{"name": "main", "image": "app:1", "env": variables}]},
    })
}
