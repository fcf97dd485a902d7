//! A value that is too costly to work out for each request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use nodeward_core::lock;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// Working it out may take one part of the time in this many.
const PAUSE_PER_RUN: u32 = 10;
/// A value that has been due for longer is from before the last tab was closed.
const LONGEST_OVERDUE: Duration = Duration::from_secs(60);

/// It is refreshed in the background, and only while someone asks for it.
pub(super) struct Refreshed<T> {
    interval: Duration,
    value: watch::Sender<Option<Arc<T>>>,
    /// `None` while it is being worked out.
    due: Arc<Mutex<Option<Instant>>>,
}

impl<T: Send + Sync + 'static> Refreshed<T> {
    pub(super) fn every(interval: Duration) -> Self {
        let due = Arc::new(Mutex::new(Some(Instant::now())));
        Self { interval, value: watch::Sender::new(None), due }
    }

    /// The last value. With none, it waits for so long.
    pub(super) async fn get<F>(
        &self,
        patience: Duration,
        make: impl FnOnce() -> F,
    ) -> Option<Arc<T>>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let was_due = lock(&self.due).take_if(|due| *due <= Instant::now());
        if let Some(was_due) = was_due {
            if was_due.elapsed() > LONGEST_OVERDUE {
                self.value.send_replace(None);
            }
            let (work, value, due, interval) =
                (make(), self.value.clone(), self.due.clone(), self.interval);
            tokio::spawn(async move {
                let began = Instant::now();
                value.send_replace(Some(Arc::new(work.await)));
                *lock(&due) = Some(Instant::now() + interval.max(began.elapsed() * PAUSE_PER_RUN));
            });
        }
        let mut value = self.value.subscribe();
        timeout(patience, value.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}
