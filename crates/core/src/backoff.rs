use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Delays that double from a quarter of a second up to a limit. Each is shortened at random by up
/// to a half, so that callers who failed together do not retry together.
#[derive(Clone, Debug)]
pub struct Backoff {
    /// Kept in place of backon's iterator, which is large, and is neither `Clone` nor `const`.
    failures: u8,
    limit: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(250);

    /// Delays that grow no longer than `limit`.
    pub const fn up_to(limit: Duration) -> Self {
        Self { failures: 0, limit }
    }

    /// How long to wait after one more failure.
    pub fn next_delay(&mut self) -> Duration {
        // backon's jitter adds up to the whole delay, and does so after applying the maximum.
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(Self::FIRST / 2)
            .with_max_delay(self.limit / 2)
            .without_max_times()
            .with_jitter()
            .build();
        let delay = delays.nth(self.failures.into()).unwrap_or(self.limit);
        self.failures = self.failures.saturating_add(1);
        delay.min(self.limit)
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn delays_double_up_to_the_limit_and_start_over() {
        let mut backoff = Backoff::up_to(Duration::from_secs(3));
        for _ in 0..2 {
            for longest in [250, 500, 1000, 2000].into_iter().chain([3000; 300]) {
                let (delay, longest) = (backoff.next_delay(), Duration::from_millis(longest));
                assert!((longest / 2..=longest).contains(&delay), "{delay:?} for {longest:?}");
            }
            backoff.reset();
        }
    }

    #[test]
    fn a_limit_below_the_first_delay_holds() {
        for limit in [Duration::ZERO, Duration::from_millis(10)] {
            assert!(Backoff::up_to(limit).next_delay() <= limit);
        }
    }

    #[test]
    fn delays_differ_even_at_the_limit() {
        let mut backoff = Backoff::up_to(Backoff::FIRST);
        let delays: BTreeSet<_> = (0..10).map(|_| backoff.next_delay()).collect();
        assert!(delays.len() > 1);
    }
}
