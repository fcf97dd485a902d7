//! The rate of a download, and whether it has stalled.

use std::collections::VecDeque;
use std::time::Duration;

/// The rate is that of about so long.
const WINDOW: Duration = Duration::from_secs(30);
/// containerd counts in steps of 1 MiB, which come seldom on a slow link. So a download has stalled
/// only once it has been quiet for this many times as long as its last step took.
const STEPS_OF_PATIENCE: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
const MOST_PATIENCE: Duration = Duration::from_secs(300);

/// Times count from any fixed moment.
#[derive(Debug, Default)]
pub(super) struct Meter {
    /// When the count of bytes changed, and to what. The oldest is first.
    steps: VecDeque<(Duration, u64)>,
}

impl Meter {
    pub(super) fn note(&mut self, now: Duration, received: u64) {
        if self.steps.back().is_none_or(|(_, last)| *last != received) {
            self.steps.push_back((now, received));
        }
        while self.steps.len() > 2 && self.steps[1].0 + WINDOW < now {
            self.steps.pop_front();
        }
    }

    /// In bytes a second.
    pub(super) fn rate(&self, now: Duration) -> u64 {
        let Some(((since, first), (_, last))) = self.steps.front().zip(self.steps.back()) else {
            return 0;
        };
        last.saturating_sub(*first) / now.saturating_sub(*since).as_secs().max(1)
    }

    pub(super) fn stalled_for(&self, now: Duration) -> Option<Duration> {
        let mut times = self.steps.iter().rev().map(|(time, _)| *time);
        let last = times.next()?;
        let step = times.next().map_or(LEAST_PATIENCE, |before| last.saturating_sub(before));
        let patience = (step * STEPS_OF_PATIENCE).clamp(LEAST_PATIENCE, MOST_PATIENCE);
        Some(now.saturating_sub(last)).filter(|quiet| *quiet >= patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate, and whether it has stalled, so many seconds after ten steps of 1 MB.
    fn after(step: u64, quiet: u64) -> (u64, bool) {
        let mut meter = Meter::default();
        for number in 0..=10 {
            meter.note(Duration::from_secs(number * step), number * 1_000_000);
        }
        let now = Duration::from_secs(10 * step + quiet);
        meter.note(now, 10_000_000);
        (meter.rate(now), meter.stalled_for(now).is_some())
    }

    #[test]
    fn a_slow_link_is_not_a_stalled_one() {
        assert_eq!(after(1, 0), (1_000_000, false));
        assert_eq!(after(100, 0), (10_000, false));
        assert_eq!(after(100, 100), (5_000, false));
        assert!(after(100, 300).1);
        assert_eq!([29, 30].map(|quiet| after(1, quiet).1), [false, true]);
    }
}
