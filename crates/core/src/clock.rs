//! The time by which durations are measured.
//!
//! The system's clock can step, and every deadline would then pass at once. This one begins at the
//! system's time and never jumps: it runs a little fast or slow until the two agree again.

use std::sync::Mutex;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

use crate::lock;

/// While it catches up with a step, a duration is off by at most one part in this many.
const CORRECTION: i32 = 20;

/// The time. Use [`Timestamp::now`] only for the time of day, and to compare with other machines.
pub fn now() -> Timestamp {
    static LAST: Mutex<Option<(Instant, Timestamp)>> = Mutex::new(None);
    let mut last = lock(&LAST);
    let (instant, system) = (Instant::now(), Timestamp::now());
    let now = last.map_or(system, |(then, time)| {
        advance(time, (instant - then).try_into().unwrap_or_default(), system)
    });
    *last = Some((instant, now));
    now
}

fn advance(last: Timestamp, elapsed: SignedDuration, system: Timestamp) -> Timestamp {
    let (steady, most) = (last + elapsed, elapsed / CORRECTION);
    steady + system.duration_since(steady).clamp(-most, most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_either_way_is_spread_over_twenty_times_its_length() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let after = |seconds, step| {
            advance(at(0), SignedDuration::from_secs(seconds), at(seconds + step)).as_second()
        };
        assert_eq!([after(100, 0), after(100, 600), after(100, -600)], [100, 105, 95]);
        assert_eq!(after(12_000, 600), 12_600);
    }
}
