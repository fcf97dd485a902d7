//! The page in a real browser, beside a rollout that is under way.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nodeward_testkit::{Behavior, NodeSpec, Object, eventually_within};
use nodeward_tests::{Browser, Ui};
use serde_json::{Value, json};

use super::launcher::peak_mebibytes;
use super::site::{PATIENCE, Site};
use super::table::{Table, median, percentile};
use crate::release;

const API: &str = "nodeward.dev/v1alpha1";
const NODES_PER_SITE: usize = 5;
const ROLLOUT: &str = "/rollouts/set/menu";
/// For each run.
const CHANGES: usize = 4;

pub(super) async fn measure(
    launcher: &Path,
    nodes: usize,
    runs: usize,
    table: &mut Table,
) -> Result<()> {
    let Some(browser) = Browser::start().await? else { return Ok(()) };
    let plugin = launcher.with_file_name(release::PLUGIN.name);
    let in_sites = |number: usize, node: NodeSpec| {
        let site = number / NODES_PER_SITE;
        let behavior =
            if site % 50 == 1 { Behavior::Offline } else { Behavior::Slow(Duration::from_secs(3)) };
        node.label("site", format!("shop-{site}")).behavior(behavior)
    };
    let mut site = Site::start(launcher).await?;
    site.grow_with(nodes, in_sites).await?;
    Bench { site, browser: &browser, plugin: &plugin, runs }.report([2.0, 2.0], table).await?;

    let mut site = Site::start(launcher).await?;
    site.grow_with_small_nodes(nodes * 10, in_sites).await?;
    Bench { site, browser: &browser, plugin: &plugin, runs }.report([15.0, 5.0], table).await
}

struct Bench<'a> {
    site: Site,
    browser: &'a Browser,
    plugin: &'a Path,
    runs: usize,
}

impl Bench<'_> {
    /// The targets are in seconds.
    async fn report(&self, [to_start, to_follow]: [f64; 2], table: &mut Table) -> Result<()> {
        let (_launcher, nodes) = (self.site.launch().await?, self.site.size);
        self.start_rollout().await?;
        let (mut first, mut screens, mut changes, mut peak) = (vec![], vec![], vec![], 0.0);
        for run in 0..self.runs {
            let began = Instant::now();
            let ui = Ui::start_program(self.plugin, self.site.kubeconfig(), &[]).await?;
            self.browser.open(ui.link.as_str()).await?;
            self.browser.sees("#versions", &nodes.to_string()).await?;
            self.browser.sees("#open", &format!("of {nodes} nodes current")).await?;
            self.browser.loses("#banners", "Still reading").await?;
            first.push(began.elapsed().as_secs_f64());

            for path in ["/", "/search?q=not+ready", "/nodes/edge-node-0007", ROLLOUT] {
                let began = Instant::now();
                self.browser.open(&ui.at(path)).await?;
                screens.push(began.elapsed().as_secs_f64());
            }
            for change in 0..CHANGES {
                changes.push(
                    self.time_of_a_change(&format!("{run}-{change}"), change % 2 == 0).await?,
                );
            }
            peak = peak_mebibytes(&ui.process)?.max(peak);
        }
        let mut add = |work: &str, times: Vec<f64>, limit, more: &str| {
            let detail = format!(
                "the slowest of {}, whose median is {:.2} s{more}",
                times.len(),
                median(times.clone())
            );
            table.add(
                &format!("{work}, {nodes} nodes"),
                (percentile(100, times), limit),
                " s",
                &detail,
            );
        };
        add(
            "First view of the page",
            first,
            to_start,
            &format!("; the plugin takes {peak:.0} MiB"),
        );
        add("A further screen of the page", screens, 2.0, "");
        add("A change shows on the page", changes, to_follow, "");
        Ok(())
    }

    async fn start_rollout(&self) -> Result<()> {
        let policy =
            json!({"waves": [1, "10%"], "topology": [{"label": "site", "maxUnavailable": 1}]});
        self.apply("RolloutPolicy", "shops", policy).await?;
        let concurrency = (self.site.size / 100).clamp(1, 20);
        let spec = json!({"labelSelector": {}, "images": ["example.com/menu:1"], "policy": "shops", "concurrency": concurrency});
        let set = self.apply("ImageSet", "menu", spec).await?;
        let has_begun = |set: &Value| set["status"]["counts"]["current"].as_u64() > Some(0);
        set.wait_within(PATIENCE, "a node has the image", has_begun).await.map(drop)
    }

    /// From the write of a `RolloutAction` until the rollout's screen lists it, which it does only
    /// once the controller has stored it in the record.
    async fn time_of_a_change(&self, mark: &str, pauses: bool) -> Result<f64> {
        let set = self.site.object(API, "ImageSet", "menu").get().await?;
        let target = json!({"kind": "ImageSet", "name": "menu", "uid": set["metadata"]["uid"]});
        let (action, reason) = (if pauses { "Pause" } else { "Resume" }, format!("change {mark}"));
        let began = Instant::now();
        self.apply(
            "RolloutAction",
            mark,
            json!({"action": action, "target": target, "by": "bench", "reason": reason}),
        )
        .await?;
        eventually_within(PATIENCE, "the page lists the action", async || {
            self.browser
                .text("#actions")
                .await?
                .contains(&reason)
                .then_some(())
                .context("it does not")
        })
        .await?;
        let seconds = began.elapsed().as_secs_f64();
        // A pause wins over a resume of the same second, and the rollout should mostly run.
        tokio::time::sleep(Duration::from_millis(1100)).await;
        Ok(seconds)
    }

    async fn apply(&self, kind: &str, name: &str, spec: Value) -> Result<Object> {
        self.site
            .apply(
                &json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec}),
            )
            .await
    }
}
