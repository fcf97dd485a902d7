//! Two weeks in a chain of 900 shops, in virtual time. The planner is the real one; the nodes and
//! their upgrade are models.
//!
//! `NODEWARD_SEEDS` says which seeds each test runs, such as `0..100`.

mod controller;
mod hosts;
mod shops;

use jiff::{SignedDuration, Timestamp};
use nodeward_core::task::JobState;

use super::sim::START;
use controller::{FIRST_WAVE, Rollout};
use hosts::Release;
use shops::{NODES, Shops};

/// Fourteen days after [`START`].
const END: Timestamp = Timestamp::constant(1_894_060_800 + 13 * 86_400, 0);

fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("NODEWARD_SEEDS").unwrap_or_else(|_| "0..2".to_owned());
    let (first, end) = range.split_once("..").expect("NODEWARD_SEEDS is such as 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

fn days(time: Timestamp) -> f64 {
    time.duration_since(START).as_secs_f64() / 86_400.0
}

/// Each swap is checked against budgets, windows and vetoes as it begins, in all these tests.
#[test]
fn a_good_release_reaches_every_node_that_it_can_with_no_halt_and_no_person() {
    for seed in seeds() {
        let mut rollout = Rollout::new(seed, Shops::troubled(seed), Release::Good);
        rollout.run_until(END, |_| false);
        let state = rollout.status.state();
        assert!(
            matches!(state, JobState::Running | JobState::Completed),
            "seed {seed}: {}",
            rollout.reason()
        );
        assert_every_reachable_node_has_it(&rollout, seed);
    }
}

fn assert_every_reachable_node_has_it(rollout: &Rollout, seed: u64) {
    let last_wave =
        rollout.last_wave_began.unwrap_or_else(|| panic!("seed {seed}: {}", rollout.reason()));
    let missed: Vec<_> = (0..NODES).filter(|node| !rollout.hosts.has_release(*node)).collect();
    for &node in &missed {
        let chances = rollout.shops.untroubled_windows(node, last_wave..END);
        assert!(
            chances < 2,
            "seed {seed}: node {node} had {chances} windows: {}",
            rollout.reason()
        );
    }
    println!(
        "seed {seed}: {} of {NODES} nodes, the last wave from day {:.1}, {:.1}% of the sites dark",
        NODES - missed.len(),
        days(last_wave),
        rollout.shops.dark_share() * 100.0
    );
}

/// Each swap is also checked against the revision's withdrawal.
#[test]
fn after_five_edits_and_a_revert_every_reachable_node_has_the_last_revision() {
    // Each revision with the hour at which the next one comes.
    let revisions = [(1, 40), (2, 60), (3, 120), (4, 140), (5, 160), (6, 185)];
    for seed in seeds() {
        let mut rollout = Rollout::new(seed, Shops::troubled(seed), Release::Good);
        let mut reached = Vec::new();
        for (version, until) in revisions {
            let is_bad = version == 3;
            rollout.edit(version, if is_bad { Release::KillsWorkloads } else { Release::Good });
            let end = START + SignedDuration::from_hours(until);
            rollout.run_until(end, |it| it.memory.findings.withdrawn.is_some());
            let since = rollout.now;
            rollout.run_until(end, |_| false);
            let (withdrawn, reason) = (&rollout.memory.findings.withdrawn, rollout.reason());
            assert_eq!(withdrawn.is_some(), is_bad, "seed {seed}, version {version}: {reason}");
            let holders: Vec<_> = (0..NODES).filter(|it| rollout.hosts.has_release(*it)).collect();
            for &node in holders.iter().filter(|_| is_bad) {
                let chances = rollout.shops.untroubled_windows(node, since..end);
                assert_eq!(chances, 0, "seed {seed}: node {node} has not gone back: {reason}");
            }
            reached.push(holders.len());
        }
        assert!(reached[5] > 0 && reached[5] < NODES * 9 / 10, "seed {seed}: {reached:?}");
        rollout.edit(5, Release::Good);
        rollout.run_until(END, |_| false);
        println!("seed {seed}: the revisions were on {reached:?} nodes when the next came");
        assert_every_reachable_node_has_it(&rollout, seed);
    }
}

fn stays_in_the_first_wave(release: Release) {
    for seed in seeds() {
        let mut rollout = Rollout::new(seed, Shops::troubled(seed), release);
        rollout.run_until(END, |_| false);
        let changed = (0..NODES).filter(|node| rollout.hosts.has_release(*node)).count();
        let reason = rollout.reason();
        assert_eq!(rollout.memory.findings.wave.passed, 0, "seed {seed}: {reason}");
        // Two more may stand in for canaries whose sites went dark.
        assert!((1..=FIRST_WAVE + 2).contains(&changed), "seed {seed}: {changed} nodes: {reason}");
        assert!(reason.contains("paused, because"), "seed {seed}: {reason}");
        println!("seed {seed}: {release:?} reached {changed} nodes");
    }
}

#[test]
fn a_release_that_kills_the_agent_stays_in_the_first_wave() {
    stays_in_the_first_wave(Release::KillsAgent);
}

#[test]
fn a_release_that_kills_only_the_workloads_stays_in_the_first_wave() {
    stays_in_the_first_wave(Release::KillsWorkloads);
}

#[test]
fn a_release_that_darkens_its_site_after_an_hour_stays_in_the_first_wave() {
    stays_in_the_first_wave(Release::DarkensSite);
}

/// How far the forecast after the first wave is from the true end, and what share that is of the rest.
fn error_of_forecast(seed: u64, soak_hours: i64) -> (SignedDuration, f64) {
    let mut rollout = Rollout::timed(seed, SignedDuration::from_hours(soak_hours));
    rollout.run_until(END, |rollout| rollout.memory.findings.wave.passed == 1);
    let (made, forecast) = (rollout.now, rollout.forecast());
    assert_eq!((forecast.assumed, forecast.left_out.len()), (None, 0));
    rollout.run_until(END + SignedDuration::from_hours(72), |_| false);
    assert_eq!(rollout.status.state(), JobState::Completed, "seed {seed}: {}", rollout.reason());
    let error = forecast.ends().unwrap().duration_since(rollout.now);
    let share = error.div_duration_f64(rollout.now.duration_since(made));
    println!(
        "seed {seed}, soaks of {soak_hours}h: ends on day {:.2}, forecast off by {:+.1}%",
        days(rollout.now),
        share * 100.0
    );
    (error.abs(), share.abs())
}

#[test]
fn with_no_outages_the_forecast_of_a_two_week_rollout_is_within_a_tenth() {
    for seed in seeds() {
        let (error, share) = error_of_forecast(seed, 60);
        assert!(share <= 0.1, "seed {seed}: off by {error:#}");
    }
}

/// A wave that ends as a window closes may need the next night or not, and no mean can tell which.
#[test]
fn the_forecast_of_a_hurried_rollout_is_at_most_one_night_off() {
    for seed in seeds() {
        let (error, _) = error_of_forecast(seed, 2);
        assert!(error.as_hours() <= 24, "seed {seed}: off by {error:#}");
    }
}
