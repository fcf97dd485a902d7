//! Runs beside a job's pulls: keeps what they have fetched, counts it, and stops one that cannot fit.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use nodeward_runner::{Shortage, Transfer};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::containerd::Containerd;
use super::downloads::Downloads;
use super::lease::{Lease, ingest_name};
use super::manifest::Manifest;
use super::meter::Meter;
use super::pulls::{Pulls, empty_stopped_downloads};
use super::wire::Image;
use super::{Disk, transfer_file};

/// A pull that fails before we have seen it loses its bytes.
const LOOK_EVERY: Duration = Duration::from_millis(50);
pub(super) const COUNT_EVERY: Duration = Duration::from_millis(250);
/// An image is recorded, or a kubelet begins its next pull, within this time of the last one's end.
const QUIET_AFTER: Duration = Duration::from_secs(3);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub(super) struct Keeper<'a> {
    containerd: &'a Containerd,
    job: String,
    /// `None` once we were told to stop.
    lease: Option<Lease>,
    /// `None` if the job may fill it.
    disk: Option<Disk>,
    pulls: Pulls,
    downloads: Downloads,
    /// The node's images from before the job, until their layers are first needed.
    earlier: Vec<Image>,
    meter: Meter,
    shortage: Option<Shortage>,
    file: PathBuf,
    started: Instant,
    last_active: Option<Instant>,
    last_counted: Instant,
}

impl<'a> Keeper<'a> {
    /// Works until SIGTERM. A kubelet carries on with the pulls of a deleted Pod, so the disk is
    /// guarded until they have ended.
    pub(super) async fn run(
        containerd: &'a Containerd,
        job: String,
        repositories: Vec<String>,
        disk: Option<Disk>,
    ) -> Result<()> {
        let mut termination = signal(SignalKind::terminate())?;
        let mut keeper = Self {
            containerd,
            earlier: containerd.images().await?,
            lease: Some(Lease::take(containerd, &job).await?),
            file: transfer_file(&job),
            job,
            disk,
            pulls: Pulls::of(repositories),
            downloads: Downloads::default(),
            meter: Meter::default(),
            shortage: None,
            started: Instant::now(),
            last_active: None,
            last_counted: Instant::now(),
        };
        while keeper.lease.is_some() || keeper.shortage.is_some() && keeper.is_active() {
            if let Err(error) = keeper.look().await {
                // containerd may be restarting, or our lease may have expired.
                eprintln!("{error:#}");
                sleep(PAUSE_AFTER_ERROR).await;
                keeper.pulls.forget();
                keeper.renew().await.ok();
            }
            tokio::select! {
                _ = termination.recv() => keeper.let_go().await?,
                () = sleep(LOOK_EVERY) => {}
            }
        }
        Ok(())
    }

    fn is_active(&self) -> bool {
        self.last_active.is_some_and(|time| time.elapsed() < QUIET_AFTER)
    }

    async fn look(&mut self) -> Result<()> {
        for (lease, image) in self.pulls.look(self.containerd).await? {
            self.begin(&lease, &image).await?;
        }
        let is_draining =
            self.shortage.is_some() && empty_stopped_downloads(self.containerd).await?;
        if self.pulls.is_any_active() || is_draining {
            self.last_active = Some(Instant::now());
        }
        if self.lease.is_some() && self.last_counted.elapsed() >= COUNT_EVERY {
            self.last_counted = Instant::now();
            if self.is_active() {
                self.count().await?;
            }
            self.publish()?;
        }
        Ok(())
    }

    async fn begin(&mut self, lease_of_pull: &str, image: &Manifest) -> Result<()> {
        // The registry was only asked whether the tag has moved.
        if self.earlier.iter().any(|earlier| earlier.name == image.id()) {
            return Ok(());
        }
        let mut leased = HashSet::new();
        if let Some(lease) = &self.lease {
            leased = lease.contents(self.containerd).await?;
            for layer in &image.layers {
                lease.add(self.containerd, layer).await?;
            }
        }
        self.read_earlier_images().await?;
        self.downloads.begin(image);
        self.count().await?;
        let Some(space) = self.disk.as_ref().map(Disk::space).transpose()? else { return Ok(()) };
        let needed = self.downloads.room_needed(image, &leased);
        if needed > space.room() {
            self.shortage.get_or_insert(Shortage { needed, space });
            for layer in self.downloads.give_up(image.id()) {
                if let Some(lease) = &self.lease {
                    lease.remove(self.containerd, &layer).await?;
                }
            }
            self.containerd.delete_lease(lease_of_pull).await?;
        }
        Ok(())
    }

    async fn read_earlier_images(&mut self) -> Result<()> {
        let mut targets = HashSet::new();
        for image in &self.earlier {
            if targets.insert(&image.target.digest) {
                for manifest in Manifest::all_of(self.containerd, image).await? {
                    self.downloads.note_present(manifest);
                }
            }
        }
        self.earlier.clear();
        Ok(())
    }

    async fn count(&mut self) -> Result<()> {
        let (containerd, before) = (self.containerd, self.downloads.totals());
        let ids: Vec<_> = self.downloads.unfinished().map(|it| it.id().to_owned()).collect();
        for id in ids {
            if containerd.has_image(&id).await? {
                // Our lease must not keep the kubelet from freeing the disk.
                for layer in self.downloads.finish(&id) {
                    if let Some(lease) = &self.lease {
                        lease.remove(containerd, &layer).await?;
                    }
                }
            }
        }
        let ingests = containerd.ingests().await?.into_iter();
        let offsets: HashMap<_, _> = ingests.map(|it| (it.name, it.offset)).collect();
        for layer in self.downloads.awaited() {
            let ingest = ingest_name(&layer.digest);
            let received = match offsets.get(&ingest) {
                // It is whole and was refused, so its bytes are wrong. Each pull would resume at its end.
                Some(offset) if *offset >= layer.size && !self.pulls.is_any_active() => {
                    containerd.abort(&ingest).await.map(|()| 0)?
                }
                Some(offset) => *offset,
                None => containerd.blob(&layer.digest).await?.map_or(0, |blob| blob.size),
            };
            self.downloads.note(&layer.digest, received);
        }
        let has_moved = self.downloads.totals() != before;
        if has_moved && self.lease.as_ref().is_some_and(Lease::is_due_for_renewal) {
            self.renew().await?;
        }
        Ok(())
    }

    /// Leaves the figures where a Pod that samples them finds them.
    fn publish(&mut self) -> Result<()> {
        let (now, (received, total)) = (self.started.elapsed(), self.downloads.totals());
        if total > 0 {
            self.meter.note(now, received);
        }
        let stalled_for = self.meter.stalled_for(now).filter(|_| received < total);
        let transfer = Transfer {
            received,
            total,
            rate: self.meter.rate(now),
            stalled_for: stalled_for.and_then(|time| time.as_secs().try_into().ok()),
            shortage: self.shortage,
        };
        let draft = self.file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&transfer)?)?;
        Ok(fs::rename(draft, &self.file)?)
    }

    async fn renew(&mut self) -> Result<()> {
        if self.lease.is_some() {
            self.lease = Some(Lease::take(self.containerd, &self.job).await?);
        }
        Ok(())
    }

    async fn let_go(&mut self) -> Result<()> {
        fs::remove_file(&self.file).ok();
        match self.lease.take() {
            Some(lease) => lease.end(self.containerd).await,
            None => Ok(()),
        }
    }
}
