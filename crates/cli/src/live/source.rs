//! One watched collection, and what keeps it from being read.

use std::sync::Arc;
use std::time::Duration;

use nodeward_core::{ApiError, Cache, Endpoint, Kind, Objects, Query, redact};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// A CRD may be installed, or a right granted, while the page is open.
const RETRY_DELAY: Duration = Duration::from_secs(3);

/// Why a collection is missing or out of date.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Gap {
    Loading,
    NoCrd,
    Forbidden,
    /// It has never been read, for this reason.
    Failing(String),
    /// It was read, and its watch has broken since.
    Stale,
}

impl From<ApiError> for Gap {
    fn from(error: ApiError) -> Self {
        match error {
            _ if error.is_forbidden() => Self::Forbidden,
            _ if error.is_not_found() => Self::NoCrd,
            _ => Self::Failing(redact(&error.message)),
        }
    }
}

pub(super) struct Source<T> {
    kind: Kind,
    state: watch::Receiver<Result<Cache<T>, Gap>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Source<T> {
    pub(super) fn start(client: &kube::Client, kind: Kind, query: Query) -> Self {
        let (sender, state) = watch::channel(Err(Gap::Loading));
        let client = client.clone();
        let task = tokio::spawn(async move {
            while sender.borrow().is_err() {
                let started = async {
                    let endpoint = kind.discover(&client).await?.ok_or(Gap::NoCrd)?;
                    Ok(Cache::start(endpoint, query.clone()).await?)
                };
                sender.send(started.await).ok();
                tokio::time::sleep(RETRY_DELAY).await;
            }
        });
        Self { kind, state, _task: AbortOnDropHandle::new(task) }
    }

    /// Empty until it has been listed.
    pub(super) fn read(&self) -> Arc<Objects<T>> {
        self.state.borrow().as_ref().map(Cache::read).unwrap_or_default()
    }

    /// `None` unless it is up to date.
    pub(super) fn current(&self) -> Option<Arc<Objects<T>>> {
        self.gap().is_none().then(|| self.read())
    }

    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        self.state.borrow().as_ref().ok().map(|cache| cache.endpoint().clone())
    }

    pub(super) fn gap(&self) -> Option<(Kind, Gap)> {
        let gap = match &*self.state.borrow() {
            Ok(cache) => cache.watching_since().is_none().then_some(Gap::Stale),
            Err(gap) => Some(gap.clone()),
        };
        Some((self.kind, gap?))
    }

    /// Waits until its first list has succeeded or failed.
    pub(super) async fn tried(&self) {
        self.state.clone().wait_for(|state| !matches!(state, Err(Gap::Loading))).await.ok();
    }
}
