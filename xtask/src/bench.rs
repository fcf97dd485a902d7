//! `cargo xtask bench`. `docs/performance.md` has the method.

mod audit;
mod consumers;
mod desired;
mod domains;
mod floor;
mod fuse;
mod history;
mod jobs;
mod launcher;
mod page;
mod rest;
mod site;
mod table;

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::Result;
use clap::{ValueEnum, builder::RangedU64ValueParser as Range};

use self::{desired::Settled, site::Site, table::Table};
use crate::{release, workspace};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The usual fleet. The others have a tenth, a fifth and ten times as many
    #[arg(long, default_value_t = 5000, value_parser = Range::<usize>::new().range(10..=5000))]
    nodes: usize,

    /// How often to repeat each job and its floor
    #[arg(long, default_value_t = 3, value_parser = Range::<usize>::new().range(1..=20))]
    runs: usize,

    /// How long to watch the settled cluster
    #[arg(long, default_value_t = 60, value_name = "SECONDS", value_parser = Range::<u64>::new().range(1..))]
    settled: u64,

    /// Measure only these
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    only: Vec<Work>,

    /// Measure this binary and the plugin beside it, and build nothing
    #[arg(long, value_name = "FILE")]
    launcher: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Work {
    Prepull,
    /// A pre-pull on ten times the nodes, whose objects are small
    Large,
    /// A pre-pull whose 20 images all fail
    Failing,
    Upgrade,
    /// Settled nodes under many releases and sets, and one more node
    Desired,
    /// Memory with many finished jobs
    History,
    /// The page in a browser, under a rollout, with the usual fleet and with ten times as many
    Page,
    FuseLabel,
    /// Many runtimes, with their fuses and consumers
    FuseHealth,
    DomainStatus,
    /// Memory and CPU with nothing to do
    Rest,
    Takeover,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let Some(launcher) = &options.launcher else {
        return build_and_run_again().await;
    };
    let mut table = Table::default();
    let measured = async {
        Box::pin(measure(options, &mut Site::start(launcher).await?, &mut table)).await?;
        Box::pin(measure_apart(options, launcher, &mut table)).await
    };
    let measured = measured.await;
    // Also after a failure: what was measured took minutes.
    println!("{table}");
    measured
}

/// Slow simulated nodes would add the same time to a job and to its floor, and flatter the ratio.
async fn build_and_run_again() -> Result<()> {
    let launcher = release::LAUNCHER.compile(&release::host()?).await?;
    release::PLUGIN.compile(&release::host()?).await?;
    let mut build = workspace::cargo("build --locked --release --package xtask");
    let mut again = Command::new(workspace::executable(&mut build, &[])?);
    again.args(env::args_os().skip(1)).arg("--launcher");
    workspace::run(again.arg(launcher))
}

impl Options {
    fn wants(&self, work: Work) -> bool {
        self.only.is_empty() || self.only.contains(&work)
    }
}

/// Each of these needs a cluster of its own.
async fn measure_apart(options: &Options, launcher: &Path, table: &mut Table) -> Result<()> {
    if options.wants(Work::History) {
        let mut site = Site::start_without_watch_cache(launcher).await?;
        site.grow_to(options.nodes * 3 / 50).await?;
        let plugin = launcher.with_file_name(release::PLUGIN.name);
        history::measure(&site, options.nodes * 2 / 5, &plugin, table).await?;
    }
    if options.wants(Work::Desired) {
        let few = options.nodes.min(50);
        let small = Settled::start(Site::start(launcher).await?, few)
            .await?
            .writes_for_a_newcomer()
            .await?;
        let large = Settled::start(Site::start(launcher).await?, options.nodes).await?;
        large.report_rest(Duration::from_secs(options.settled), table).await?;
        let work = format!("Writes for one new node among {}", options.nodes);
        let detail = format!("an upgrade and a pull; the target is the figure among {few}");
        table.add(&work, (large.writes_for_a_newcomer().await?, small), "", &detail);
    }
    if options.wants(Work::Page) {
        page::measure(launcher, options.nodes, options.runs, table).await?;
    }
    if options.wants(Work::Failing) {
        let mut site = Site::start(launcher).await?;
        let script = jobs::Kind::Failing.rehearse(&site).await?;
        site.grow_with(options.nodes, |_, node| jobs::Kind::Failing.node(node)).await?;
        jobs::Kind::Failing.measure(&site, &script, 1).await?.report_time(table, 1.5);
    }
    if options.wants(Work::Large) {
        let mut site = Site::start(launcher).await?;
        let script = jobs::Kind::Prepull.rehearse(&site).await?;
        site.grow_with_small_nodes(options.nodes * 10, |_, node| node).await?;
        let samples = jobs::Kind::Prepull.measure(&site, &script, 1).await?;
        samples.report_time(table, 1.15);
        samples.report_memory(table, 200.0);
    }
    Ok(())
}

async fn measure(options: &Options, site: &mut Site, table: &mut Table) -> Result<()> {
    let wants = |work| options.wants(work);
    let Options { nodes, runs, .. } = *options;
    if wants(Work::Rest) {
        rest::idle(site, table).await?;
    }
    if wants(Work::Takeover) {
        rest::takeover(site, table).await?;
    }
    let mut pulls = None;
    if wants(Work::Prepull) {
        let script = jobs::Kind::Prepull.rehearse(site).await?;
        site.grow_to(nodes / 10).await?;
        let small = jobs::Kind::Prepull.measure(site, &script, runs).await?;
        site.grow_to(nodes / 5).await?;
        let middle = jobs::Kind::Prepull.measure(site, &script, runs).await?;
        middle.report_time(table, 1.5);
        middle.report_requests(table);
        pulls = Some((script, small));
    }
    if wants(Work::Upgrade) || wants(Work::FuseLabel) {
        site.grow_to(nodes / 5).await?;
    }
    if wants(Work::Upgrade) {
        let script = jobs::Kind::Upgrade.rehearse(site).await?;
        let upgrades = jobs::Kind::Upgrade.measure(site, &script, runs).await?;
        upgrades.report_time(table, 1.25);
    }
    if wants(Work::FuseLabel) {
        fuse::measure(site, runs, table).await?;
    }
    if [Work::Prepull, Work::DomainStatus, Work::Rest, Work::FuseHealth].map(wants) == [false; 4] {
        return Ok(());
    }
    domains::populate(site, nodes).await?;
    if wants(Work::DomainStatus) {
        domains::measure(site, table).await?;
    }
    if wants(Work::Rest) {
        rest::settled(site, Duration::from_secs(options.settled), table).await?;
    }
    if let Some((script, small)) = pulls {
        let large = jobs::Kind::Prepull.measure(site, &script, runs).await?;
        large.report_time(table, 1.05);
        large.report_memory(table, 100.0);
        large.report_growth(&small, table);
    }
    // Last, since its Pods stay.
    if wants(Work::FuseHealth) {
        site.stop_kubelets();
        consumers::measure(site, Duration::from_secs(options.settled), table).await?;
    }
    Ok(())
}
