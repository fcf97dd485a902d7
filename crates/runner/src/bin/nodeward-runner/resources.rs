//! The `checkItems` of a job, and the room for its images. `/proc` shows the whole node even inside a container.

use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use nodeward_runner::{Resource, Space};
use rustix::fs::StatVfs;

const LIMIT_PERCENT: u64 = 80;
/// Long enough that the start of our own container does not decide the result.
const CPU_SAMPLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Usage {
    used: u64,
    total: u64,
}

/// Fails, naming each resource of which more than the limit is in use.
pub(crate) fn check(resources: &[Resource], disk_path: &Path) -> Result<()> {
    let mut excesses = Vec::new();
    for resource in resources {
        excesses.extend(match resource {
            Resource::Cpu => cpu()?.excess("cpu"),
            Resource::Mem => memory(&read("/proc/meminfo")?)?.excess("mem"),
            Resource::Disk => disk(disk_path)?.excess("disk"),
            unknown => bail!("cannot measure {unknown:?}"),
        });
    }
    ensure!(excesses.is_empty(), excesses.join("; "));
    Ok(())
}

impl Usage {
    fn excess(self, name: &str) -> Option<String> {
        let percent = (self.used * 100).div_ceil(self.total.max(1));
        (percent > LIMIT_PERCENT)
            .then(|| format!("{name} usage is {percent}%, above the limit of {LIMIT_PERCENT}%"))
    }
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("reading {path}"))
}

fn cpu() -> Result<Usage> {
    let before = cpu_ticks(&read("/proc/stat")?)?;
    thread::sleep(CPU_SAMPLE);
    let after = cpu_ticks(&read("/proc/stat")?)?;
    Ok(Usage {
        used: after.used.saturating_sub(before.used),
        total: after.total.saturating_sub(before.total),
    })
}

fn cpu_ticks(stat: &str) -> Result<Usage> {
    // The guest columns that follow the eighth are counted in the first two already.
    let ticks: Vec<u64> =
        stat.split_whitespace().skip(1).take(8).map_while(|n| n.parse().ok()).collect();
    let [_, _, _, idle, waiting, ..] = ticks[..] else { bail!("/proc/stat has no CPU times") };
    let total = ticks.iter().sum();
    Ok(Usage { used: total - idle - waiting, total })
}

fn memory(meminfo: &str) -> Result<Usage> {
    let field = |name: &str| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(name));
        line.and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok())
            .with_context(|| format!("/proc/meminfo lacks {name}"))
    };
    let total = field("MemTotal:")?;
    Ok(Usage { used: total.saturating_sub(field("MemAvailable:")?), total })
}

/// As `df` counts: blocks reserved for root are neither used nor available.
fn disk(path: &Path) -> Result<Usage> {
    let stat = rustix::fs::statvfs(path)
        .with_context(|| format!("measuring the disk at {}", path.display()))?;
    let used = stat.f_blocks.saturating_sub(stat.f_bfree);
    Ok(Usage { used, total: used + stat.f_bavail })
}

/// A container's root is an overlay on the file system that holds the images, and has its figures.
pub(crate) fn space_for_images() -> Result<Space> {
    space(Path::new("/")).context("measuring the disk that holds the images")
}

pub(crate) fn space(path: &Path) -> io::Result<Space> {
    Ok(space_of(&rustix::fs::statvfs(path)?))
}

pub(crate) fn space_of(stat: &StatVfs) -> Space {
    Space { capacity: stat.f_blocks * stat.f_frsize, available: stat.f_bavail * stat.f_frsize }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_itself_passes() {
        assert_eq!(Usage { used: 800, total: 1000 }.excess("mem"), None);
        let excess = Usage { used: 801, total: 1000 }.excess("mem");
        assert_eq!(excess.unwrap(), "mem usage is 81%, above the limit of 80%");
    }

    #[test]
    fn waiting_and_cache_are_not_use() {
        let stat = "cpu  10 1 4 70 10 2 2 1 5 0\ncpu0 1 2 3";
        assert_eq!(cpu_ticks(stat).unwrap(), Usage { used: 20, total: 100 });
        let meminfo = "MemTotal:  1000 kB\nMemFree:  10 kB\nMemAvailable:  600 kB\n";
        assert_eq!(memory(meminfo).unwrap(), Usage { used: 400, total: 1000 });
    }

    #[test]
    fn a_disk_that_cannot_be_measured_fails() {
        let error = check(&[Resource::Disk], Path::new("/no/such/disk")).unwrap_err();
        assert!(error.to_string().contains("/no/such/disk"));
    }
}
