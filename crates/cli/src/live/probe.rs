//! Asks the API server for its version, again and again. A watch takes over half a minute to notice
//! a link that has gone silent, as that of a VPN does.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(super) struct Answer {
    /// The last `gitVersion` that it gave.
    pub(super) version: Option<String>,
    /// Whether the last request got neither an answer nor an error.
    pub(super) is_silent: bool,
}

pub(super) struct Probe {
    last: watch::Receiver<Option<Answer>>,
    _task: AbortOnDropHandle<()>,
}

impl Probe {
    pub(super) fn start(client: &kube::Client) -> Self {
        let ((sender, last), client) = (watch::channel(None), client.clone());
        let task = tokio::spawn(async move {
            let mut version = None;
            loop {
                let answer = timeout(PATIENCE, client.apiserver_version()).await;
                let is_silent = answer.is_err();
                version = answer.ok().and_then(Result::ok).map(|it| it.git_version).or(version);
                sender.send_replace(Some(Answer { version: version.clone(), is_silent }));
                sleep(INTERVAL).await;
            }
        });
        Self { last, _task: AbortOnDropHandle::new(task) }
    }

    pub(super) fn last(&self) -> Answer {
        self.last.borrow().clone().unwrap_or_default()
    }

    pub(super) async fn tried(&self) {
        self.last.clone().wait_for(Option::is_some).await.ok();
    }
}
