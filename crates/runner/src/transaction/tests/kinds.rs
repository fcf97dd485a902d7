//! A kill and a power cut at every command and every write, for each kind of change.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;

use super::settings::{MIRROR, RUNTIME, RUNTIME_CONFIG};
use super::*;
use crate::simulation::Mishap;

/// A node that has `first`, and is asked for `spec`.
fn node(first: &Value, spec: &Value) -> Node {
    let mut node = Node::configured();
    node.want(first);
    node.upgrade("first");
    node.idle();
    let mut spec = spec.clone();
    if spec.as_object_mut().unwrap().remove("version").is_some() {
        node.check.version = NEW.into();
    }
    node.want(&spec);
    node
}

/// The node ends with all of the change or none, and can still give back what was there before.
fn at_every_point(first: &Value, spec: &Value, is_good: bool) {
    let (before, unharmed) = (node(first, spec).snapshot(), node(first, spec));
    assert_eq!(unharmed.upgrade("job") == Report::Committed, is_good);
    unharmed.idle();
    let (after, boots) = (unharmed.snapshot(), unharmed.restarts()[2]);
    for (point, cuts_power) in (0..).flat_map(|point| [(point, false), (point, true)]) {
        let mut node = node(first, spec);
        node.countdown.set(Some((point, Mishap::Kill)));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| node.upgrade("job"))) {
            assert!(panic.is::<Mishap>());
        }
        if node.countdown.take().is_some() {
            return assert!(point > 20);
        }
        println!("{spec} at point {point}, with a power cut: {cuts_power}");
        if cuts_power {
            node.reboot();
            node.idle();
            assert!(
                node.agent().is_some() && node.systemd().others[RUNTIME].1,
                "it recovers alone"
            );
        }
        let report = node.upgrade("job");
        node.idle();
        assert!(cuts_power || (report == Report::Committed) == is_good, "{report:?}");
        assert_eq!(
            &node.snapshot(),
            if report.failure().is_none() { &after } else { &before },
            "{report:?}"
        );
        assert!(node.agent().is_some() && node.systemd().others[RUNTIME].1);
        // A power cut after the planned boot undoes the change, which takes one more.
        assert!(node.restarts()[2] == boots || cuts_power && node.restarts()[2] <= 2);
        node.assert_tidy();

        node.check.version.clear();
        node.want(&json!({}));
        assert_eq!(node.upgrade("last").failure(), None);
        node.idle();
        assert_eq!(
            [CONFIG, RUNTIME_CONFIG, MIRROR].map(|it| node.read(it)),
            [Some(settings::YAML.into()), Some("theirs".into()), None]
        );
    }
}

#[test]
fn keys() {
    at_every_point(&json!({"hub.port": 2}), &json!({"maxPods": 77}), true);
    at_every_point(&json!({}), &json!({"maxPods": "subtle"}), false);
}

#[test]
fn files() {
    at_every_point(&json!({}), &json!({MIRROR: "mirror", RUNTIME_CONFIG: "ours"}), true);
    at_every_point(&json!({MIRROR: "mirror", RUNTIME_CONFIG: "ours"}), &json!({}), true);
    at_every_point(
        &json!({MIRROR: "mirror"}),
        &json!({RUNTIME_CONFIG: format!("breaks {RUNTIME}")}),
        false,
    );
}

#[test]
fn a_reboot() {
    at_every_point(&json!({}), &json!({"reboot": "1"}), true);
    at_every_point(
        &json!({}),
        &json!({"maxPods": "subtle", MIRROR: "mirror", "reboot": "1"}),
        false,
    );
}

/// As when a unit takes the machine down on its new file.
#[test]
fn a_second_boot_is_not_the_planned_one() {
    let mut node = node(&json!({}), &json!({MIRROR: "mirror", "reboot": "1"}));
    let mut has_reached_the_unit = false;
    for point in 0.. {
        node.check("job");
        Stage::new(Request::new("job", Action::Apply { payload: Vec::new() }))
            .advance(&node.machine, &node.payload)
            .unwrap();
        node.run_guard();
        node.countdown.set(Some((point, Mishap::Kill)));
        catch_unwind(AssertUnwindSafe(|| node.reboot())).unwrap_err();
        let is_noted =
            node.read("/var/lib/nodeward/journal.json").unwrap().contains(r#""hasBooted": true"#);
        has_reached_the_unit |= node.systemd().awaited.contains(&RUNTIME.to_owned());
        assert!(is_noted || !has_reached_the_unit, "at point {point}");
        if has_reached_the_unit {
            return;
        }
        node = self::node(&json!({}), &json!({MIRROR: "mirror", "reboot": "1"}));
    }
}

#[test]
fn all_together() {
    at_every_point(
        &json!({}),
        &json!({"version": NEW, "maxPods": 77, MIRROR: "mirror", "reboot": "1"}),
        true,
    );
}
