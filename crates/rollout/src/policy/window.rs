//! Maintenance windows, in wall-clock time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use nodeward_api::policy as spec;
use nodeward_core::Node;
use nodeward_core::text::clip;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Window {
    /// The days on which it opens; empty for all.
    days: Vec<Weekday>,
    start: Time,
    end: Time,
    /// `None` if only the label gives one.
    zone: Option<TimeZone>,
    pub(super) zone_label: Option<String>,
}

/// A policy's windows at one moment. It remembers each zone, as thousands of nodes share a few.
pub(crate) struct Openings<'a> {
    windows: &'a [Window],
    now: Timestamp,
    /// By window and label value; `None` if that names no zone.
    known: HashMap<(usize, Option<&'a str>), Option<Range<Timestamp>>>,
}

impl<'a> Openings<'a> {
    pub(crate) fn new(windows: &'a [Window], now: Timestamp) -> Self {
        Self { windows, now, known: HashMap::new() }
    }

    /// What is left of the node's present window, or else its next. The error is the label that
    /// gives it no time zone.
    pub(crate) fn next(&mut self, node: &'a Node) -> Result<Range<Timestamp>, &'a str> {
        let mut first: Option<Range<Timestamp>> = None;
        for (index, window) in self.windows.iter().enumerate() {
            let label = window.zone_label.as_deref().unwrap_or_default();
            let value = node.labels.get(label);
            let span = self.known.entry((index, value)).or_insert_with(|| {
                let zone = value.map_or_else(|| window.zone.clone(), zone_of_label)?;
                window.next_span(&zone, self.now)
            });
            first = first.into_iter().chain([span.clone().ok_or(label)?]).min_by_key(|it| it.start);
        }
        Ok(first.unwrap_or(self.now..Timestamp::MAX))
    }
}

/// A label's value cannot hold a slash, so any other separator stands for one.
fn zone_of_label(value: &str) -> Option<TimeZone> {
    fn plain(name: &str) -> String {
        name.to_ascii_lowercase().replace(['/', '_', '-'], ".")
    }
    static NAMES: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
        jiff::tz::db().available().map(|name| (plain(name.as_str()), name.to_string())).collect()
    });
    TimeZone::get(NAMES.get(&plain(value))?).ok()
}

/// When the wall clock first shows this time or a later one. For a time that a change to
/// daylight saving skips, that is the change itself.
fn first_reached(zone: &TimeZone, day: Date, time: Time) -> Option<Timestamp> {
    let wall_clock = day.to_datetime(time);
    let earlier = zone.to_ambiguous_timestamp(wall_clock).earlier().ok()?;
    if zone.to_datetime(earlier) == wall_clock {
        return Some(earlier);
    }
    zone.following(earlier).next().map(|change| change.timestamp())
}

impl Window {
    fn next_span(&self, zone: &TimeZone, now: Timestamp) -> Option<Range<Timestamp>> {
        // From yesterday, whose window may still be open, to past a week that a clock change may spoil.
        let yesterday = zone.to_datetime(now).date().yesterday().ok()?;
        let spans = yesterday.series(1.day()).take(16).filter_map(|day| self.span_on(zone, day));
        spans.map(|span| span.start.max(now)..span.end).find(|span| !span.is_empty())
    }

    fn span_on(&self, zone: &TimeZone, day: Date) -> Option<Range<Timestamp>> {
        if !self.days.is_empty() && !self.days.contains(&day.weekday()) {
            return None;
        }
        let last_day = if self.end > self.start { day } else { day.tomorrow().ok()? };
        Some(first_reached(zone, day, self.start)?..first_reached(zone, last_day, self.end)?)
    }
}

impl TryFrom<&spec::Window> for Window {
    type Error = String;

    fn try_from(spec: &spec::Window) -> Result<Self, String> {
        let label = spec.time_zone_label.as_deref();
        let zone = spec.time_zone.as_deref().or(label.is_none().then_some("UTC")).map(|name| {
            TimeZone::get(name.trim()).map_err(|_| {
                let name = clip(name.trim(), 40);
                format!("windows: {name:?} is not an IANA time zone such as Europe/Berlin")
            })
        });
        let label = label.map(|key| super::label_key("windows.timeZoneLabel", key));
        Ok(Self {
            days: spec.days.iter().map(|day| weekday(day)).collect::<Result<_, _>>()?,
            start: time_of_day(&spec.start)?,
            end: if spec.end == "24:00" { Time::midnight() } else { time_of_day(&spec.end)? },
            zone: zone.transpose()?,
            zone_label: label.transpose()?,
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
            time_zone_label: None,
        };
        let (windows, node) = ([Window::try_from(&spec).unwrap()], Node::default());
        Openings::new(&windows, now.parse().unwrap()).next(&node).unwrap().start.to_string()
    }

    #[test]
    fn a_label_names_a_zone_with_any_separator() {
        let name = |value| Some(zone_of_label(value)?.iana_name()?.to_owned());
        for value in ["America.New_York", "America_New_York", "america-new-york"] {
            assert_eq!(name(value).as_deref(), Some("America/New_York"));
        }
        assert_eq!((name("Berlin"), name("")), (None, None));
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
