//! The fleet, and all that befalls it whatever the rollout does. It is drawn from the seed beforehand.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use nodeward_core::Node;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{END, START};
use crate::VETO_ANNOTATION;

pub(super) const NODES: usize = 3000;
const SITES: usize = 900;
const SITES_OF_ONE: usize = 120;
/// These are dark from first to last.
const DEAD_SITES: usize = 9;
const ZONES: [&str; 4] = ["Europe/Berlin", "America/New_York", "America/Los_Angeles", "Asia/Tokyo"];
/// The hours of the night, by each shop's own clock.
pub(super) const WINDOW: (i8, i8) = (22, 5);
/// A node looks Ready for this long after its link has dropped.
pub(super) const TIME_TO_NOTICE: SignedDuration = SignedDuration::from_secs(60);

type Spans = Vec<Range<Timestamp>>;

struct Site {
    nodes: Range<usize>,
    zone: usize,
    dark: Spans,
}

#[derive(Default)]
struct Machine {
    site: usize,
    clock_error: SignedDuration,
    dead_since: Option<Timestamp>,
    vetoed: Spans,
    vetoed_on_host: Spans,
    cordoned: Spans,
}

pub(super) struct Shops {
    sites: Vec<Site>,
    machines: Vec<Machine>,
    /// When the Nodes of which sites change.
    changes: BTreeMap<Timestamp, BTreeSet<usize>>,
    /// When the controller is killed.
    pub(super) kills: Vec<Timestamp>,
}

fn covers(spans: &Spans, time: Timestamp) -> bool {
    spans.iter().any(|span| span.contains(&time))
}

/// A wait with this mean in hours, in steps of five minutes so that changes share passes.
fn wait(random: &mut StdRng, mean: f64) -> SignedDuration {
    let steps = (-random.random::<f64>().max(1e-9).ln() * mean * 12.0).ceil();
    SignedDuration::from_secs_f64(steps * 300.0)
}

/// Spans that last `on` hours and lie `off` hours apart, on average.
fn spans(random: &mut StdRng, on: f64, off: f64) -> Spans {
    let mut time = START - SignedDuration::from_hours(100) + wait(random, off);
    let mut spans = Spans::new();
    while time < END {
        let end = time + wait(random, on);
        spans.push(time..end);
        time = end + wait(random, off);
    }
    spans
}

impl Shops {
    pub(super) fn untroubled(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut node_counts: Vec<usize> =
            (0..SITES).map(|site| 1 + usize::from(site % 15 >= 2)).collect();
        assert_eq!(node_counts.iter().filter(|size| **size == 1).count(), SITES_OF_ONE);
        while node_counts.iter().sum::<usize>() < NODES {
            let size = &mut node_counts[random.random_range(0..SITES)];
            *size += usize::from(*size > 1);
        }
        let (mut sites, mut machines) = (Vec::new(), Vec::new());
        for (site, size) in node_counts.into_iter().enumerate() {
            let nodes = machines.len()..machines.len() + size;
            machines.extend(nodes.clone().map(|_| Machine { site, ..Machine::default() }));
            sites.push(Site {
                nodes,
                zone: random.random_range(0..ZONES.len()),
                dark: Spans::new(),
            });
        }
        Self { sites, machines, changes: BTreeMap::new(), kills: Vec::new() }
    }

    pub(super) fn troubled(seed: u64) -> Self {
        let (mut shops, random) = (Self::untroubled(seed), &mut StdRng::seed_from_u64(!seed));
        for (number, site) in shops.sites.iter_mut().enumerate() {
            site.dark = spans(random, 6.0, 60.0);
            // A link that flaps is down for two minutes in every five.
            for flapping in spans(random, 0.5, 300.0) {
                let starts = flapping.start.series(5.minutes()).take_while(|it| *it < flapping.end);
                site.dark.extend(starts.map(|start| start..start + SignedDuration::from_mins(2)));
            }
            if number % (SITES / DEAD_SITES) == 7 {
                site.dark = vec![START - SignedDuration::from_hours(500)..Timestamp::MAX];
            }
            let edges = site.dark.iter().flat_map(|span| [span.start + TIME_TO_NOTICE, span.end]);
            for time in edges {
                shops.changes.entry(time).or_default().insert(number);
            }
        }
        for machine in &mut shops.machines {
            let has_wrong_clock = random.random_bool(0.2);
            machine.clock_error = SignedDuration::from_mins(random.random_range(-600..600))
                * i32::from(has_wrong_clock);
            machine.vetoed = spans(random, 24.0, 2400.0);
            machine.vetoed_on_host = spans(random, 6.0, 6000.0);
            machine.cordoned = spans(random, 6.0, 3000.0);
            for span in machine.vetoed.iter().chain(&machine.cordoned) {
                for time in [span.start, span.end] {
                    shops.changes.entry(time).or_default().insert(machine.site);
                }
            }
        }
        shops.kills = spans(random, 0.1, 10.0)
            .into_iter()
            .map(|span| span.start)
            .filter(|it| *it > START)
            .collect();
        shops
    }

    /// The node as the cluster shows it.
    pub(super) fn node(&self, node: usize, now: Timestamp) -> Node {
        let machine = &self.machines[node];
        let (status, stamp) = match self.down_since(node, now) {
            Some(since) => ("Unknown", since),
            None => ("True", now + machine.clock_error),
        };
        let zone = ZONES[self.sites[machine.site].zone].replace('/', ".");
        let veto = covers(&machine.vetoed, now).then_some((VETO_ANNOTATION, "stocktaking"));
        let node = json!({
            "metadata": {
                "name": format!("{node:04}"),
                "labels": {"site": machine.site.to_string(), "zone": zone},
                "annotations": BTreeMap::from_iter(veto),
            },
            "spec": {"unschedulable": covers(&machine.cordoned, now)},
            "status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": stamp}]},
        });
        serde_json::from_value(node).unwrap()
    }

    /// Since when the cluster has shown the node as down, if it does.
    pub(super) fn down_since(&self, node: usize, now: Timestamp) -> Option<Timestamp> {
        let machine = &self.machines[node];
        let dark = self.sites[machine.site].dark.iter().filter(|span| span.contains(&now));
        let starts = dark.map(|span| span.start).chain(machine.dead_since);
        starts.map(|start| start + TIME_TO_NOTICE).filter(|noticed| *noticed <= now).min()
    }

    /// The first time from `time` on at which the node can be reached.
    pub(super) fn reachable_from(&self, node: usize, mut time: Timestamp) -> Timestamp {
        let machine = &self.machines[node];
        while let Some(span) = self.sites[machine.site].dark.iter().find(|it| it.contains(&time)) {
            time = span.end;
        }
        if machine.dead_since.is_some_and(|death| death <= time) { Timestamp::MAX } else { time }
    }

    /// The node, or its whole site, goes dark for good.
    pub(super) fn kill(&mut self, node: usize, with_site: bool, time: Timestamp) {
        let site = self.machines[node].site;
        for victim in if with_site { self.sites[site].nodes.clone() } else { node..node + 1 } {
            self.machines[victim].dead_since.get_or_insert(time);
        }
        self.changes.entry(time + TIME_TO_NOTICE).or_default().insert(site);
    }

    /// The nodes that may have changed by now.
    pub(super) fn take_changes(&mut self, now: Timestamp) -> Vec<usize> {
        let sites = self.changes.extract_if(..=now, |_, _| true).flat_map(|(_, sites)| sites);
        sites.flat_map(|site| self.sites[site].nodes.clone()).collect()
    }

    pub(super) fn site_of(&self, node: usize) -> Range<usize> {
        self.sites[self.machines[node].site].nodes.clone()
    }

    pub(super) fn is_vetoed(&self, node: usize, time: Timestamp) -> bool {
        covers(&self.machines[node].vetoed, time)
    }

    pub(super) fn is_vetoed_on_host(&self, node: usize, time: Timestamp) -> bool {
        covers(&self.machines[node].vetoed_on_host, time)
    }

    pub(super) fn is_cordoned(&self, node: usize, time: Timestamp) -> bool {
        covers(&self.machines[node].cordoned, time)
    }

    fn zone_of(&self, node: usize) -> TimeZone {
        TimeZone::get(ZONES[self.sites[self.machines[node].site].zone]).unwrap()
    }

    pub(super) fn is_in_window(&self, node: usize, time: Timestamp) -> bool {
        let hour = self.zone_of(node).to_datetime(time).hour();
        hour >= WINDOW.0 || hour < WINDOW.1
    }

    /// In how many whole windows within `time` nothing was amiss at the node's site.
    pub(super) fn untroubled_windows(&self, node: usize, time: Range<Timestamp>) -> usize {
        let (zone, own) = (self.zone_of(node), &self.machines[node]);
        let cordons = self.site_of(node).flat_map(|other| &self.machines[other].cordoned);
        let troubles: Vec<_> = (self.sites[own.site].dark.iter())
            .chain(&own.vetoed)
            .chain(&own.vetoed_on_host)
            .chain(cordons)
            .collect();
        let days = zone.to_datetime(time.start).date().series(1.day()).take(15);
        let opens = days.map(|day| zone.to_timestamp(day.at(WINDOW.0, 0, 0, 0)).unwrap());
        let length = SignedDuration::from_hours((24 + WINDOW.1 - WINDOW.0).into());
        let is_untroubled = |start: &Timestamp| {
            let end = *start + length;
            time.start <= *start
                && end <= time.end
                && troubles.iter().all(|it| it.end <= *start || end <= it.start)
        };
        opens.filter(is_untroubled).count()
    }

    /// The mean share of sites that are dark.
    pub(super) fn dark_share(&self) -> f64 {
        let hours = START.series(1.hour()).take_while(|time| *time < END);
        let samples =
            hours.flat_map(|time| self.sites.iter().map(move |site| covers(&site.dark, time)));
        let (dark, all) = samples.fold((0.0, 0.0), |(dark, all), is_dark| {
            (dark + f64::from(u8::from(is_dark)), all + 1.0)
        });
        dark / all
    }
}
