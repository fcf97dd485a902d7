//! Maintenance windows, in wall-clock time.

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use nodeward_api::policy as spec;
use nodeward_core::text::clip;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    /// The days on which it opens; empty for all.
    days: Vec<Weekday>,
    start: Time,
    end: Time,
    zone: TimeZone,
}

/// The earliest time from `now` on that lies inside a window; `now` itself if there are none.
pub(crate) fn next_opening(windows: &[Window], now: Timestamp) -> Timestamp {
    windows.iter().filter_map(|window| window.next_opening(now)).min().unwrap_or(now)
}

impl Window {
    fn next_opening(&self, now: Timestamp) -> Option<Timestamp> {
        // From yesterday, whose window may still be open, to past a week that a clock change may spoil.
        let yesterday = self.zone.to_datetime(now).date().yesterday().ok()?;
        let spans = yesterday.series(1.day()).take(16).filter_map(|day| self.span_on(day));
        spans
            .map(|(opens, closes)| (opens.max(now), closes))
            .find(|(from, closes)| from < closes)
            .map(|(from, _)| from)
    }

    fn span_on(&self, day: Date) -> Option<(Timestamp, Timestamp)> {
        if !self.days.is_empty() && !self.days.contains(&day.weekday()) {
            return None;
        }
        let last_day = if self.end > self.start { day } else { day.tomorrow().ok()? };
        Some((self.first_reached(day, self.start)?, self.first_reached(last_day, self.end)?))
    }

    /// When the wall clock first shows this time or a later one. For a time that a change to
    /// daylight saving skips, that is the change itself.
    fn first_reached(&self, day: Date, time: Time) -> Option<Timestamp> {
        let wall_clock = day.to_datetime(time);
        let earlier = self.zone.to_ambiguous_timestamp(wall_clock).earlier().ok()?;
        if self.zone.to_datetime(earlier) == wall_clock {
            return Some(earlier);
        }
        self.zone.following(earlier).next().map(|change| change.timestamp())
    }
}

impl TryFrom<&spec::Window> for Window {
    type Error = String;

    fn try_from(spec: &spec::Window) -> Result<Self, String> {
        let zone = spec.time_zone.as_deref().map_or("UTC", str::trim);
        Ok(Self {
            days: spec.days.iter().map(|day| weekday(day)).collect::<Result<_, _>>()?,
            start: time_of_day(&spec.start)?,
            end: if spec.end == "24:00" { Time::midnight() } else { time_of_day(&spec.end)? },
            zone: TimeZone::get(zone).map_err(|_| {
                format!(
                    "windows: {:?} is not an IANA time zone such as Europe/Berlin",
                    clip(zone, 40)
                )
            })?,
        })
    }
}

fn weekday(text: &str) -> Result<Weekday, String> {
    let typed = text.trim().to_lowercase();
    let is_meant =
        |day: &Weekday| typed.len() >= 3 && format!("{day:?}").to_lowercase().starts_with(&typed);
    let mut week = Weekday::Monday.cycle_forward().take(7);
    week.find(is_meant)
        .ok_or_else(|| format!("windows: {:?} is not a day such as Mon or Monday", clip(text, 40)))
}

fn time_of_day(text: &str) -> Result<Time, String> {
    Time::strptime("%H:%M", text.trim())
        .map_err(|_| format!("windows: {:?} is not a time such as \"22:00\"", clip(text, 40)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opens(days: &[&str], start: &str, end: &str, now: &str) -> String {
        let days = days.iter().map(|day| (*day).to_owned()).collect();
        let spec = spec::Window {
            days,
            start: start.into(),
            end: end.into(),
            time_zone: Some("Europe/Berlin".into()),
        };
        next_opening(&[Window::try_from(&spec).unwrap()], now.parse().unwrap()).to_string()
    }

    #[test]
    fn a_window_across_midnight_belongs_to_the_day_that_it_opens() {
        // 2030-01-05 is a Saturday, and Berlin is one hour ahead.
        assert_eq!(
            opens(&["Sat"], "22:00", "04:00", "2030-01-05T01:00:00Z"),
            "2030-01-05T21:00:00Z"
        );
        assert_eq!(
            opens(&["Sat"], "22:00", "04:00", "2030-01-06T02:59:59Z"),
            "2030-01-06T02:59:59Z"
        );
        assert_eq!(
            opens(&["Sat"], "22:00", "04:00", "2030-01-06T03:00:00Z"),
            "2030-01-12T21:00:00Z"
        );
        assert_eq!(
            opens(&["Sat"], "00:00", "24:00", "2030-01-05T22:59:00Z"),
            "2030-01-05T22:59:00Z"
        );
    }

    #[test]
    fn a_window_follows_the_wall_clock_through_daylight_saving_changes() {
        // On 2030-03-31 the clock jumps from 02:00 to 03:00, at 01:00 UTC.
        assert_eq!(opens(&[], "02:30", "04:00", "2030-03-31T00:00:00Z"), "2030-03-31T01:00:00Z");
        assert_eq!(
            opens(&["Sun"], "02:10", "02:50", "2030-03-31T00:00:00Z"),
            "2030-04-07T00:10:00Z"
        );
        assert_eq!(opens(&[], "01:00", "02:30", "2030-03-31T01:00:00Z"), "2030-03-31T23:00:00Z");
        // On 2030-10-27 it goes back from 03:00 to 02:00, so this window lasts four hours.
        assert_eq!(opens(&[], "01:00", "04:00", "2030-10-27T02:59:00Z"), "2030-10-27T02:59:00Z");
        assert_eq!(opens(&[], "01:00", "04:00", "2030-10-27T03:00:00Z"), "2030-10-28T00:00:00Z");
    }
}
