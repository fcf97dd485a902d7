//! The launcher's requests, as the API server has logged them.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;

pub(super) const USER: &str = "nodeward";
/// Longer than any pause between the writes that end a piece of work.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub(super) verb: String,
    user: User,
    stage: String,
    #[serde(default)]
    pub(super) object_ref: Target,
    stage_timestamp: Timestamp,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Target {
    pub(super) resource: String,
    pub(super) namespace: String,
    pub(super) subresource: String,
}

impl Request {
    /// Whether it is a write to anything but the Lease.
    pub(super) fn is_work(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
            && self.object_ref.resource != "leases"
    }
}

/// The log grows to hundreds of megabytes, so each part is read once.
pub(super) struct Audit {
    log: BufReader<File>,
    line: String,
    pub(super) requests: Vec<Request>,
}

impl Audit {
    /// Starts at the log's present end.
    pub(super) fn from_now(dir: &Path) -> Result<Self> {
        let mut log = BufReader::new(File::open(dir.join("audit.log"))?);
        log.seek(std::io::SeekFrom::End(0))?;
        Ok(Self { log, line: String::new(), requests: Vec::new() })
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            // The first line may be the end of one that was being written.
            let request = serde_json::from_str::<Request>(&self.line).ok();
            self.requests.extend(request.filter(|request| {
                let is_watch_ending = request.verb == "watch" && request.stage != "ResponseStarted";
                request.user.username == USER && !is_watch_ending
            }));
            self.line.clear();
        }
        Ok(())
    }

    /// Waits until the launcher has stopped writing.
    pub(super) async fn until_quiet(&mut self) -> Result<()> {
        loop {
            let known = self.requests.len();
            tokio::time::sleep(QUIET).await;
            self.catch_up()?;
            if !self.requests[known..].iter().any(Request::is_work) {
                return Ok(());
            }
        }
    }

    /// The seconds from `start` to the first write of a Pod, and from the last to the last request.
    pub(super) fn seconds_without_pods(&self, start: Timestamp) -> Option<[f64; 2]> {
        let of_pods =
            self.requests.iter().filter(|it| it.is_work() && it.object_ref.resource == "pods");
        let (first, last) = (of_pods.clone().next()?, of_pods.clone().next_back()?);
        let end = self.requests.last()?.stage_timestamp;
        let spans =
            [first.stage_timestamp.duration_since(start), end.duration_since(last.stage_timestamp)];
        Some(spans.map(|span| span.as_secs_f64()))
    }

    /// Forgets what came after the last write, and gives the seconds from `start` to its end.
    pub(super) fn end_at_last_write(&mut self, start: Timestamp) -> Result<f64> {
        let last = self.requests.iter().rposition(Request::is_work);
        let last = last.context("the launcher has written nothing")?;
        self.requests.truncate(last + 1);
        let end = self.requests[last].stage_timestamp;
        Ok(end.duration_since(start).as_secs_f64())
    }
}
