//! What releases and sets cost once their nodes have settled, and what one more node costs.

use std::time::Duration;

use anyhow::Result;
use nodeward_testkit::{NodeSpec, Object};
use serde_json::{Value, json};

use super::launcher::{cpu_seconds, peak_mebibytes};
use super::site::{AT_ONCE, PATIENCE, Site};
use super::table::{Table, median, real};

/// So many releases share the fleet, and so many sets each have all of it.
const EACH: usize = 10;
const VERSION: &str = "v1.33.5";
const NEWCOMERS: usize = 5;

pub(super) struct Settled {
    site: Site,
    /// The releases, and then the sets.
    objects: Vec<Object>,
    /// Of the launcher that did the work.
    peak_at_work: f64,
}

impl Settled {
    /// The nodes have the version already, and pull all images.
    pub(super) async fn start(mut site: Site, nodes: usize) -> Result<Self> {
        let amend = |number: usize, node: NodeSpec| {
            node.version(VERSION).label("pool", (number % EACH).to_string()).label("role", "till")
        };
        site.grow_with(nodes, amend).await?;
        let policy = json!({"soak": "0s"});
        site.apply(&manifest("RolloutPolicy", 0, &policy)).await?;
        let releases = (0..EACH).map(|number| {
            let selector = json!({"matchLabels": {"pool": number.to_string()}});
            let spec = json!({"labelSelector": selector, "version": VERSION, "image": "example.com/kubelet", "policy": "bench-0"});
            manifest("HostRelease", number, &spec)
        });
        let sets = (0..EACH).map(|number| {
            let selector =
                if number == 0 { json!({}) } else { json!({"matchLabels": {"role": "till"}}) };
            let images = [0, 1, 2].map(|image| format!("example.com/app-{number}:{image}"));
            manifest(
                "ImageSet",
                number,
                &json!({"labelSelector": selector, "images": images, "concurrency": AT_ONCE}),
            )
        });
        let (mut launcher, mut objects) = (site.launch().await?, Vec::new());
        for manifest in releases.chain(sets) {
            let object = site.apply(&manifest).await?;
            until_current(&object, 1).await?;
            objects.push(object);
        }
        site.audit()?.until_quiet().await?;
        let peak_at_work = peak_mebibytes(&launcher)?;
        launcher.terminate().await?;
        Ok(Self { site, objects, peak_at_work })
    }

    pub(super) async fn report_rest(&self, time: Duration, table: &mut Table) -> Result<()> {
        let mut audit = self.site.audit()?;
        let mut launcher = self.site.launch().await?;
        let cpu = cpu_seconds(launcher.id())?;
        tokio::time::sleep(time).await;
        let share = 100.0 * (cpu_seconds(launcher.id())? - cpu) / time.as_secs_f64();
        audit.catch_up()?;
        // A start asks for its permissions, and tells of its Lease.
        let is_of_start =
            |resource: &str| matches!(resource, "selfsubjectaccessreviews" | "events");
        let writes = audit
            .requests
            .iter()
            .filter(|it| it.is_work() && !is_of_start(&it.object_ref.resource));
        let (nodes, seconds) = (self.site.size, time.as_secs());
        let work = format!(
            "Writes in a start and {seconds} s, {nodes} settled nodes under {} releases and sets",
            2 * EACH
        );
        table.add(&work, (real(writes.count()), 0.0), "", &format!("{share:.2}% of a core"));
        let detail = format!("{:.0} MiB while all the sets were rolled out", self.peak_at_work);
        table.add("Peak memory in that time", (peak_mebibytes(&launcher)?, 80.0), " MiB", &detail);
        launcher.terminate().await.map(drop)
    }

    /// The median for a node that one release upgrades and one set fills.
    pub(super) async fn writes_for_a_newcomer(&self) -> Result<f64> {
        let (mut launcher, mut counts) = (self.site.launch().await?, Vec::new());
        for number in 0..NEWCOMERS {
            let mut audit = self.site.audit()?;
            let (release, set) = (&self.objects[0], &self.objects[EACH]);
            let before = [current(&release.get().await?), current(&set.get().await?)];
            self.site
                .fleet
                .add([NodeSpec::new(format!("new-{number}")).edge().label("pool", "0")])
                .await?;
            until_current(release, before[0] + 1).await?;
            until_current(set, before[1] + 1).await?;
            audit.until_quiet().await?;
            counts.push(real(audit.requests.iter().filter(|it| it.is_work()).count()));
        }
        launcher.terminate().await?;
        Ok(median(counts))
    }
}

fn manifest(kind: &str, number: usize, spec: &Value) -> Value {
    json!({"apiVersion": "nodeward.dev/v1alpha1", "kind": kind, "metadata": {"name": format!("bench-{number}")}, "spec": spec})
}

fn current(object: &Value) -> u64 {
    object["status"]["counts"]["current"].as_u64().unwrap_or(0)
}

/// Waits until all its nodes are current, and are at least so many.
async fn until_current(object: &Object, least: u64) -> Result<()> {
    let is_done =
        |it: &Value| current(it) >= least && it["status"]["counts"]["total"] == current(it);
    object.wait_within(PATIENCE, "all its nodes are current", is_done).await.map(drop)
}
