//! A job's progress as it happens: a bar on a terminal, plain lines anywhere else.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use jiff::{SignedDuration, Timestamp};
use nodeward_api::JOB_UID_LABEL;
use nodeward_core::task::Outcome;
use nodeward_core::{ApiError, Cache, Query, text};
use nodeward_rollout::{ROLLOUT_KIND, Record, Tolerance, parse_duration};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until};

use super::groups::{cause, group_statuses};
use super::outcome::share;
use super::{Forecaster, Found, Summary, outcome, record_error};
use crate::cluster::Cluster;
use crate::row;
use crate::show::{Page, Stream, Tone, View, ViewFlag, brief};

/// Keeps the times on display current.
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);
/// A node's bytes change only its slice, which is not watched.
const REREAD_INTERVAL: Duration = Duration::from_secs(5);
/// Reading a large record may take one part of the time in this many.
const PAUSE_PER_READ: u32 = 10;

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct WaitFlags {
    /// Give up waiting after this long; the job carries on
    #[arg(long, value_parser = wait_limit, value_name = "DURATION")]
    timeout: Option<SignedDuration>,

    /// Exit with 0 if the job completes with at least this share of its nodes done, such as 90%
    #[arg(long, value_parser = share, value_name = "SHARE")]
    min_done: Option<Tolerance>,
}

/// kubectl takes 0 without a unit.
fn wait_limit(text: &str) -> Result<SignedDuration, String> {
    match text.trim() {
        "0" => Ok(SignedDuration::ZERO),
        text => parse_duration(text),
    }
}

impl WaitFlags {
    /// Refuses these flags where nothing is waited for.
    pub(super) fn ensure_unset(self) -> Result<()> {
        ensure!(
            self.timeout.is_none(),
            "--timeout limits --wait; the time for one node is --node-timeout"
        );
        ensure!(
            self.min_done.is_none(),
            "--min-done sets the exit status of --wait; the job's own limit is --tolerate"
        );
        Ok(())
    }
}

/// Returns when the job has ended, or the release or set is Ready or Stalled. Fails unless it has
/// done its work.
pub(crate) async fn follow(
    cluster: &Cluster,
    found: &Found,
    stream: Stream,
    limit: WaitFlags,
) -> Result<()> {
    let name = &found.job.meta.name;
    ensure!(
        found.status.is_none() || limit.min_done.is_none(),
        "--min-done is for jobs: the minCurrent in the spec of {name} says how many nodes are enough"
    );
    let give_up = async {
        // As with kubectl, 0 is no limit.
        match limit.timeout.filter(SignedDuration::is_positive) {
            Some(timeout) => sleep(timeout.unsigned_abs()).await,
            None => std::future::pending().await,
        }
    };
    let (found, record, summary) = tokio::select! {
        ended = until_it_ends(cluster, found, stream) => ended?,
        () = give_up => bail!("{name} has not ended in {}, and carries on", brief(limit.timeout.unwrap_or_default())),
        _ = tokio::signal::ctrl_c() => bail!("{name} carries on; to hold it, run: kubectl nodeward pause {name}"),
    };
    let mut page = Page::on(stream);
    summary.draw(&mut page, ViewFlag::BRIEF);
    page.print()?;
    match (&found.status, found.condition("Stalled")) {
        (None, _) => outcome::judge(name, &record, limit.min_done),
        (Some(_), None) => Ok(()),
        (Some(_), Some(_)) => bail!("{name} is stalled"),
    }
}

async fn until_it_ends(
    cluster: &Cluster,
    found: &Found,
    stream: Stream,
) -> Result<(Found, Record, Summary)> {
    let meta = &found.job.meta;
    let named = |name: &str| Query::default().fields(format!("metadata.name={name}"));
    let objects = Cache::<Box<RawValue>>::start(found.endpoint.clone(), named(&meta.name)).await?;
    let its_records =
        Query::default().labels(format!("{JOB_UID_LABEL}={}", meta.uid)).metadata_only();
    let records = Cache::<IgnoredAny>::start(cluster.require(ROLLOUT_KIND).await?, its_records);
    let (mut changes, mut record_changes) =
        (objects.subscribe(), records.await.map_err(record_error)?.subscribe());
    let (forecaster, mut forecast) = (Forecaster::of(cluster, found).await, None);
    let (mut display, mut record) = (Display::on(stream), found.record(cluster).await?);
    let (mut is_stale, mut read_at) = (true, Instant::now());
    loop {
        let json = objects.read().get(&meta.name).cloned();
        let now = json.map(|json| Found::decode(found.kind, &found.endpoint, &json)).transpose()?;
        let now = now.filter(|it| it.job.meta.uid == meta.uid);
        let now = now.with_context(|| format!("{} was deleted", meta.name))?;
        is_stale |= record.status.counts.running > 0 && read_at + REREAD_INTERVAL <= Instant::now();
        let mut is_away = objects.watching_since().is_none();
        if is_stale && (read_at <= Instant::now() || now.has_ended()) {
            let began = Instant::now();
            match now.record(cluster).await {
                Ok(fresh) => (record, is_stale) = (fresh, false),
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_transient) => {
                    is_away = true;
                }
                Err(error) => return Err(error),
            }
            forecast = forecaster.as_ref().and_then(|it| it.forecast(&record));
            read_at = Instant::now() + began.elapsed() * PAUSE_PER_READ;
        }
        let mut summary = Summary::of(&now, &record, forecast.clone(), Timestamp::now());
        // The job ends after its record, and a script may read it next.
        let agrees = now.status.is_some() || now.desired.is_none() || record.state().is_finished();
        if now.has_ended() && agrees && !is_stale {
            display.close()?;
            return Ok((now, record, summary));
        }
        if is_away {
            summary.add_reason("this may be out of date: the API server does not answer");
        }
        if !record.state().is_finished() {
            display.show_failures(&record)?;
            display.show_progress(&summary)?;
        }
        tokio::select! {
            _ = changes.next() => is_stale = true,
            _ = record_changes.next() => is_stale = true,
            () = sleep_until(read_at), if is_stale && !is_away => {}
            () = sleep(REDRAW_INTERVAL) => {}
        }
    }
}

struct Display {
    stream: Stream,
    bar: Option<ProgressBar>,
    began: Instant,
    failed_nodes: HashSet<String>,
    last_cause: Option<String>,
    last_line: String,
}

impl Display {
    fn on(stream: Stream) -> Self {
        let style = ProgressStyle::with_template("[{bar:30}] {prefix}\n{msg}")
            .expect("the template is valid");
        let bar = stream.terminal().map(|terminal| {
            ProgressBar::with_draw_target(None, ProgressDrawTarget::term_like(Box::new(terminal)))
                .with_style(style.progress_chars("=> "))
                .with_finish(ProgressFinish::AndClear)
        });
        Self {
            stream,
            bar,
            began: Instant::now(),
            failed_nodes: HashSet::new(),
            last_cause: None,
            last_line: String::new(),
        }
    }

    /// Tells of each failed node once, and does not repeat the cause just given.
    fn show_failures(&mut self, record: &Record) -> io::Result<()> {
        let failed = record
            .nodes
            .nodes()
            .iter()
            .filter(|node| node.outcome().is_some_and(Outcome::is_failure));
        let mut page = Page::on(self.stream);
        for group in
            group_statuses(failed.filter(|node| self.failed_nodes.insert(node.name.clone())))
        {
            let this_cause = Some(cause(&group.nodes[0], &group.reason));
            let is_repeat = std::mem::replace(&mut self.last_cause, this_cause) == self.last_cause;
            let reason = if is_repeat { "the same" } else { &group.reason };
            let names = text::some_of(&group.nodes, ViewFlag::BRIEF);
            page.table([row![Tone::Bad.on(group.state), format!("{names}: {reason}")]]);
        }
        match &self.bar {
            _ if page.text().is_empty() => Ok(()),
            Some(bar) => bar.suspend(|| page.print()),
            None => page.print(),
        }
    }

    fn show_progress(&mut self, summary: &Summary) -> io::Result<()> {
        let (ended, total) = (summary.counts.ended(), summary.counts.total);
        let position = std::iter::once(format!("{ended}/{total}")).chain(summary.wave());
        let mut page = Page::on(self.stream);
        if let Some(bar) = &self.bar {
            page.line(summary.tally());
            for line in summary.downloads.lines(ViewFlag::BRIEF) {
                page.line(line);
            }
            for reason in summary.reasons_from_now() {
                page.line(Tone::Doubtful.on(reason));
            }
            let mut heading = Page::on(self.stream);
            heading.line(position.chain(summary.time_left()).collect::<Vec<_>>().join("  "));
            bar.update(|state| {
                // A bar of no length would be drawn full.
                state.set_len(total.max(1) as u64);
                state.set_pos(ended as u64);
            });
            bar.set_prefix(heading.text().trim_end().to_owned());
            bar.set_message(page.text().trim_end().to_owned());
            return Ok(());
        }
        let parts = position.chain([summary.tally()]).chain(summary.reasons.iter().cloned());
        let parts = parts.chain(summary.downloads.lines(ViewFlag::BRIEF));
        let line = parts.collect::<Vec<_>>().join("; ");
        if line != self.last_line {
            let elapsed = brief(self.began.elapsed().try_into().unwrap_or_default());
            let left = summary.time_left().map(|left| format!("; {left}")).unwrap_or_default();
            page.table([row![format!("{elapsed:>6}"), format!("{line}{left}")]]);
            self.last_line = line;
        }
        page.print()
    }

    /// Leaves a line between what was said and what follows.
    fn close(mut self) -> io::Result<()> {
        self.bar = None;
        let has_spoken = !self.last_line.is_empty() || !self.failed_nodes.is_empty();
        self.stream.write(if has_spoken { "\n" } else { "" })
    }
}
