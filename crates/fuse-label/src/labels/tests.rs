//! The ledger, in stories and at random.

use std::collections::BTreeMap;
use std::time::Duration;

use nodeward_core::{Key, Node};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{from_value, json};
use tokio::time::Instant;

use super::{Claimant, Ledger};
use crate::objects::{DaemonSet, RUNTIME_KINDS, Runtime, RuntimeId, Volume};

const GRACE: Duration = Duration::from_secs(300);
/// Namespace, name and Dataset. The first two share a key.
const RUNTIMES: [[&str; 3]; 3] = [["a-b", "c", "uid0"], ["a", "b-c", "uid1"], ["a", "d", "uid2"]];
const KEYS: [&str; 6] = [
    "fluid.io/f-a-b-c",
    "fluid.io/f-a-d",
    "fluid.io/f-uid0",
    "fluid.io/f-uid1",
    "fluid.io/f-uid2",
    "fluid.io/fuse-balloon",
];
/// Indices into `KEYS`, written out so that the model shares no code with the ledger.
const KEYS_OF_RUNTIME: [[usize; 2]; 3] = [[0, 2], [0, 3], [1, 4]];
const VOLUMES: [&str; 2] = ["a-b-c", "a-d"];

/// An object and the index of its key, or `None` to delete it.
#[derive(Clone, Copy, Debug)]
enum Step {
    Runtime { which: usize, kind: usize, exists: bool },
    DaemonSet(usize, Option<usize>),
    Volume(usize, Option<usize>),
    Label { node: usize, key: usize, set: bool },
    Wait(u64),
}

struct World {
    ledger: Ledger,
    now: Instant,
    nodes: BTreeMap<usize, Node>,
    /// By claimant: the keys as the code derives them, and as the model does.
    claims: BTreeMap<String, (Vec<String>, Vec<usize>)>,
}

impl World {
    fn after(steps: &[Step]) -> Self {
        let mut world = Self {
            ledger: Ledger::new(GRACE),
            now: Instant::now(),
            nodes: BTreeMap::new(),
            claims: BTreeMap::new(),
        };
        for &step in steps {
            world.take(step);
        }
        world
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Runtime { which, kind, exists } => {
                let [namespace, name, uid] = RUNTIMES[which];
                let owners = json!([{"kind": "Dataset", "uid": uid}]);
                let metadata =
                    json!({"namespace": namespace, "name": name, "ownerReferences": owners});
                let runtime: Runtime =
                    from_value(json!({"metadata": metadata, "spec": "nonsense"})).unwrap();
                let keys = runtime.claimed_keys();
                let claimant =
                    Claimant::Runtime(RuntimeId { key: runtime.key, kind: &RUNTIME_KINDS[kind] });
                if !exists && self.claims.contains_key(&claimant.to_string()) {
                    self.ledger.release(&keys);
                }
                self.claim(&claimant, exists.then(|| (keys, KEYS_OF_RUNTIME[which].to_vec())));
            }
            Step::DaemonSet(which, key) => {
                let claims = key.map(|key| {
                    let spec = json!({"template": {"spec": {"nodeSelector": {KEYS[key]: "true"}}}});
                    (
                        from_value::<DaemonSet>(json!({ "spec": spec })).unwrap().label_keys,
                        vec![key],
                    )
                });
                self.claim(
                    &Claimant::DaemonSet(Key { name: which.to_string(), ..Key::default() }),
                    claims,
                );
            }
            Step::Volume(which, key) => {
                let claims = key.map(|key| {
                    let attributes = json!({"mount_pod_node_selector_key": KEYS[key]});
                    let csi =
                        json!({"driver": "fuse.csi.fluid.io", "volumeAttributes": attributes});
                    let volume =
                        json!({"metadata": {"name": VOLUMES[which]}, "spec": {"csi": csi}});
                    (from_value::<Volume>(volume).unwrap().claimed_keys(), vec![which, key])
                });
                self.claim(&Claimant::Volume(VOLUMES[which].to_owned()), claims);
            }
            Step::Label { node, key, set } => {
                let old = self.nodes.remove(&node);
                let mut new = old.clone().unwrap_or_default();
                let value = set.to_string();
                let labels = new.labels.iter().chain([(KEYS[key], value.as_str())]);
                new.labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
                self.ledger.node_changed(old.as_ref(), Some(&new), self.now);
                self.nodes.insert(node, new);
            }
            Step::Wait(seconds) => self.now += Duration::from_secs(seconds),
        }
    }

    fn claim(&mut self, claimant: &Claimant, claims: Option<(Vec<String>, Vec<usize>)>) {
        let old = self.claims.remove(&claimant.to_string()).unwrap_or_default().0;
        self.ledger.claims_changed(claimant, &old, &claims.clone().unwrap_or_default().0, self.now);
        self.claims.extend(claims.map(|claims| (claimant.to_string(), claims)));
    }

    fn due(&self) -> Vec<String> {
        self.ledger.due(self.now).into_iter().collect()
    }

    fn orphans_in_the_model(&self) -> Vec<String> {
        let claimed = |key| self.claims.values().any(|(_, keys)| keys.contains(&key));
        let carried = |key: &str| {
            self.nodes
                .values()
                .any(|node| node.labels.get(key).is_some_and(|value| value == "true"))
        };
        (0..5)
            .filter(|&key| !claimed(key) && carried(KEYS[key]))
            .map(|key| KEYS[key].to_owned())
            .collect()
    }
}

const LABEL: Step = Step::Label { node: 0, key: 0, set: true };

fn runtime(which: usize, exists: bool) -> Step {
    Step::Runtime { which, kind: 0, exists }
}

#[track_caller]
fn check(steps: &[Step], due: &[&str]) {
    assert_eq!(World::after(steps).due(), due);
}

#[test]
fn a_deleted_runtimes_key_is_due_as_soon_as_its_last_claim_ends() {
    let deleted = [runtime(0, true), Step::DaemonSet(0, Some(0)), LABEL, runtime(0, false)];
    check(&deleted, &[]);
    check(&[&deleted[..], &[Step::DaemonSet(0, None)]].concat(), &[KEYS[0]]);
}

#[test]
fn that_holds_too_if_the_watch_of_a_claim_lags_behind_the_deletion() {
    let late = [runtime(0, true), LABEL, runtime(0, false), Step::DaemonSet(0, Some(0))];
    check(&late, &[]);
    check(&[&late[..], &[Step::DaemonSet(0, None)]].concat(), &[KEYS[0]]);
    // Once the label has gone, a later one gets its grace.
    let unlabel = Step::Label { node: 0, key: 0, set: false };
    check(&[runtime(0, true), LABEL, runtime(0, false), unlabel, LABEL], &[]);
}

#[test]
fn any_other_orphan_waits_out_an_unbroken_grace() {
    check(&[LABEL, Step::Wait(299)], &[]);
    check(&[LABEL, Step::Wait(299), LABEL, Step::Wait(1)], &[KEYS[0]]);
    check(
        &[LABEL, Step::Wait(299), Step::Volume(0, Some(0)), Step::Volume(0, None), Step::Wait(299)],
        &[],
    );
}

#[test]
fn a_shared_key_stays_for_the_other_runtime() {
    check(&[runtime(0, true), runtime(1, true), LABEL, runtime(0, false), Step::Wait(999)], &[]);
}

fn steps() -> impl Strategy<Value = Step> {
    let key = || proptest::option::weighted(0.4, 0..KEYS.len());
    prop_oneof![
        (0..3_usize, 0..2_usize, prop::bool::weighted(0.3))
            .prop_map(|(which, kind, exists)| { Step::Runtime { which, kind, exists } }),
        (0..2_usize, key()).prop_map(|(which, key)| Step::DaemonSet(which, key)),
        (0..2_usize, key()).prop_map(|(which, key)| Step::Volume(which, key)),
        (0..3_usize, 0..KEYS.len(), prop::bool::weighted(0.7))
            .prop_map(|(node, key, set)| Step::Label { node, key, set }),
        (0..400_u64).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_claimed_label_is_ever_due_and_every_other_is_in_the_end(steps in prop::collection::vec(steps(), 0..80)) {
        let mut world = World::after(&[]);
        for step in steps {
            world.take(step);
            let orphans = world.orphans_in_the_model();
            prop_assert!(world.due().iter().all(|key| orphans.contains(key)), "{:?} are due", world.due());
        }
        world.now += GRACE;
        prop_assert_eq!(world.due(), world.orphans_in_the_model());
    }
}
