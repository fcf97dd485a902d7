//! Who holds a Lease, and for which controllers.
//!
//! Several processes share a Lease by listing themselves in an annotation, and `holderIdentity`
//! names one of them. Release 0.1 reads only that field, so to it the Lease is simply taken. When
//! it takes the Lease it keeps the annotation, so the list counts only if it has the named holder.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::LEASE_SECONDS;

const ANNOTATION: &str = "nodeward.dev/holders";
const FORMAT: u32 = 1;
/// Stands for every controller.
pub(super) const ALL: &str = "*";

/// By identity.
pub(super) type Holders = BTreeMap<String, Holder>;

/// A process that holds a Lease, alone or with others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// The namespace of its installation.
    pub namespace: String,
    /// When it last renewed, by its own clock.
    pub renewed: Option<Timestamp>,
    /// What it [announces](crate::Election::announcing).
    pub annotations: BTreeMap<String, String>,
    pub(super) controllers: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Stored {
    format: u32,
    holders: Holders,
}

impl Holder {
    /// The holders that a Lease names, by identity. Some may have died.
    pub fn all_of(lease: &Lease) -> BTreeMap<String, Self> {
        let Some(named) = named_holder(lease) else {
            return Holders::new();
        };
        let annotations = lease.metadata.annotations.clone().unwrap_or_default();
        match annotations.get(ANNOTATION).and_then(|text| serde_json::from_str(text).ok()) {
            Some(Stored { format: FORMAT, holders }) if holders.contains_key(named) => holders,
            _ => {
                let sole = Self {
                    namespace: lease.metadata.namespace.clone().unwrap_or_default(),
                    renewed: lease.spec.as_ref().and_then(|spec| Some(spec.renew_time.as_ref()?.0)),
                    annotations,
                    controllers: [ALL.to_owned()].into(),
                };
                [(named.clone(), sole)].into()
            }
        }
    }

    /// Whether it may be running this controller.
    pub fn runs(&self, controller: &str) -> bool {
        self.is_sole() || controller == ALL || self.controllers.contains(controller)
    }

    /// Whether it has the Lease to itself, and does not say what it runs.
    pub(super) fn is_sole(&self) -> bool {
        self.controllers.contains(ALL)
    }
}

/// The Lease, taken or renewed by us beside these others.
pub(super) fn joined(mut lease: Lease, identity: &str, us: &Holder, others: &Holders) -> Lease {
    let is_renewal = Holder::all_of(&lease).contains_key(identity);
    let mut holders = others.clone();
    holders.insert(identity.to_owned(), us.clone());
    let named = named_holder(&lease).filter(|named| is_renewal && holders.contains_key(*named));
    let named = named.map_or(identity, String::as_str).to_owned();

    let old = lease.spec.take().unwrap_or_default();
    let has_passed = old.holder_identity.as_ref() != Some(&named);
    let now = us.renewed.map(MicroTime);
    lease.spec = Some(LeaseSpec {
        holder_identity: Some(named),
        lease_duration_seconds: Some(LEASE_SECONDS.into()),
        acquire_time: if has_passed { now.clone() } else { old.acquire_time },
        renew_time: now,
        lease_transitions: Some(
            old.lease_transitions.map_or(0, |count| count.saturating_add(has_passed.into())),
        ),
        ..LeaseSpec::default()
    });
    lease.metadata.annotations.get_or_insert_default().extend(us.annotations.clone());
    list(&mut lease, &holders);
    lease
}

/// The Lease without us, or `None` if we do not hold it. The last one to leave frees it.
pub(super) fn left(mut lease: Lease, identity: &str, others: &Holders) -> Option<Lease> {
    Holder::all_of(&lease).remove(identity)?;
    lease.spec.get_or_insert_default().holder_identity = others.keys().next().cloned();
    list(&mut lease, others);
    Some(lease)
}

fn list(lease: &mut Lease, holders: &Holders) {
    let annotations = lease.metadata.annotations.get_or_insert_default();
    if holders.values().all(Holder::is_sole) {
        annotations.remove(ANNOTATION);
    } else {
        let stored = json!({"format": FORMAT, "holders": holders});
        annotations.insert(ANNOTATION.to_owned(), stored.to_string());
    }
}

fn named_holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":1,"holders":{"a":{"annotations":{"k":"v"},"controllers":["prepull"],"namespace":"n","renewed":"2030-01-01T00:00:00Z"}}}"#;

    pub(in crate::lease) fn running(controller: &str) -> Holder {
        Holder {
            namespace: "n".to_owned(),
            renewed: "2030-01-01T00:00:00Z".parse().ok(),
            annotations: [("k".to_owned(), "v".to_owned())].into(),
            controllers: [controller.to_owned()].into(),
        }
    }

    fn lease(holder: &str, list: &str) -> Lease {
        let metadata = json!({"annotations": {ANNOTATION: list}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"holderIdentity": holder}}))
            .unwrap()
    }

    #[test]
    fn format_1_opens() {
        assert_eq!(
            Holder::all_of(&lease("a", FORMAT_1)),
            [("a".into(), running("prepull"))].into()
        );
    }

    #[test]
    fn a_holder_that_no_readable_list_has_may_run_anything() {
        let later = FORMAT_1.replace(":1,", ":2,");
        for (holder, list) in [("release-0.1", FORMAT_1), ("a", &later), ("a", "{")] {
            let holders = Holder::all_of(&lease(holder, list));
            assert!(holders.len() == 1 && holders[holder].runs("upgrade"), "{holders:?}");
        }
        assert!(Holder::all_of(&lease("", FORMAT_1)).is_empty());
    }

    #[test]
    fn the_lease_is_taken_until_the_last_holder_leaves() {
        let only = |identity: &str, controller| [(identity.to_owned(), running(controller))].into();
        let (a, b): (Holders, Holders) = (only("a", "prepull"), only("b", "upgrade"));
        let both = joined(lease("a", FORMAT_1), "b", &b["b"], &a);
        let renewed = joined(both.clone(), "a", &a["a"], &b);
        assert_eq!(renewed, both, "a renewal does not pass the Lease back and forth");
        assert_eq!(left(both.clone(), "standby", &a), None);

        let one = left(both, "b", &a).unwrap();
        assert_eq!(Holder::all_of(&one), a);
        assert_eq!(named_holder(&left(one, "a", &Holders::new()).unwrap()), None);
    }
}
