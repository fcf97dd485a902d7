//! A Node as Go would write it in JSON. Kubernetes computes its patch on that form, in which
//! "absent" and "empty" are one value, and some fields are present even so.

use k8s_openapi::api::core::v1::{Node, NodeSystemInfo};
use serde_json::{Value, json};

use super::quantity::canonical;

/// Maps in which an empty text is a value like any other, and opaque JSON.
const VERBATIM: [&str; 3] = ["labels", "annotations", "fieldsV1"];
/// Go holds these by pointer, so it tells an empty one from an absent one.
const OPTIONAL_OBJECTS: [&str; 8] =
    ["config", "assigned", "active", "lastKnownGood", "configMap", "features", "swap", "fieldsV1"];
/// The only numbers that Go holds by value and omits at 0. Every boolean is a pointer.
const OMITTED_AT_ZERO: [&str; 2] = ["sizeBytes", "generation"];

pub(super) fn go_form(node: &Node) -> Value {
    let mut form =
        json!({ "metadata": node.metadata, "status": node.status.clone().unwrap_or_default() });
    omit_empty(&mut form);
    fill(&mut form, "metadata", json!({}));
    fill(&mut form, "status", json!({}));
    for owner in entries(&mut form["metadata"], "ownerReferences") {
        fill_all(owner, json!({"apiVersion": "", "kind": "", "name": "", "uid": ""}));
    }

    let status = &mut form["status"];
    fill_all(&mut status["nodeInfo"], json!(NodeSystemInfo::default()));
    fill(&mut status["daemonEndpoints"]["kubeletEndpoint"], "Port", json!(0));
    for source in ["assigned", "active", "lastKnownGood"] {
        if let Some(map) = status.pointer_mut(&format!("/config/{source}/configMap")) {
            fill_all(map, json!({"namespace": "", "name": "", "kubeletConfigKey": ""}));
        }
    }
    let always_present = [
        (
            "conditions",
            json!({"type": "", "status": "", "lastHeartbeatTime": null, "lastTransitionTime": null}),
        ),
        ("addresses", json!({"type": "", "address": ""})),
        ("images", json!({"names": null})),
        ("volumesAttached", json!({"name": "", "devicePath": ""})),
        ("runtimeHandlers", json!({"name": ""})),
    ];
    for (list, fields) in always_present {
        entries(status, list).for_each(|entry| fill_all(entry, fields.clone()));
    }
    for resources in ["capacity", "allocatable"] {
        let amounts = status.get_mut(resources).and_then(Value::as_object_mut);
        for amount in amounts.into_iter().flat_map(|amounts| amounts.values_mut()) {
            if let Some(text) = amount.as_str().and_then(canonical) {
                *amount = text.into();
            }
        }
    }
    form
}

fn omit_empty(value: &mut Value) {
    match value {
        Value::Array(entries) => entries.iter_mut().for_each(omit_empty),
        Value::Object(fields) => fields.retain(|key, field| {
            if !VERBATIM.contains(&key.as_str()) {
                omit_empty(field);
            }
            match field {
                Value::Null => false,
                Value::String(text) => !text.is_empty(),
                // The one list that is not `omitempty`.
                Value::Array(entries) => !entries.is_empty() || key == "names",
                Value::Object(fields) => {
                    !fields.is_empty() || OPTIONAL_OBJECTS.contains(&key.as_str())
                }
                Value::Number(number) => {
                    number.as_i64() != Some(0) || !OMITTED_AT_ZERO.contains(&key.as_str())
                }
                Value::Bool(_) => true,
            }
        }),
        _ => {}
    }
}

fn entries<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

fn fill(object: &mut Value, key: &str, default: Value) {
    if object.get(key).is_none() {
        object[key] = default;
    }
}

fn fill_all(object: &mut Value, defaults: Value) {
    if let Value::Object(defaults) = defaults {
        defaults.into_iter().for_each(|(key, default)| fill(object, &key, default));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::patch::node_status_patch;

    fn node(value: &Value) -> Node {
        serde_json::from_value(value.clone()).unwrap()
    }

    /// A Node that has nothing but this value. A `0` in the path is the first entry of a list.
    fn only(path: &str, value: Value) -> Node {
        let wrap =
            |inner, key: &str| if key == "0" { json!([inner]) } else { json!({ key: inner }) };
        node(&path.rsplit('/').fold(value, wrap))
    }

    /// Every pointer in `ObjectMeta`, `NodeStatus` and the types below them. None is to a string.
    #[test]
    fn a_pointer_to_an_empty_value_is_kept_and_a_nil_one_is_left_out() {
        let source = json!({"namespace": "", "name": "", "kubeletConfigKey": ""});
        let pointers = [
            ("metadata/deletionTimestamp", json!("1970-01-01T00:00:00Z")),
            ("metadata/deletionGracePeriodSeconds", json!(0)),
            ("metadata/ownerReferences/0/controller", json!(false)),
            ("metadata/ownerReferences/0/blockOwnerDeletion", json!(false)),
            ("metadata/managedFields/0/time", json!("1970-01-01T00:00:00Z")),
            ("metadata/managedFields/0/fieldsV1", json!({})),
            ("status/config", json!({})),
            ("status/config/assigned", json!({})),
            ("status/config/active", json!({})),
            ("status/config/lastKnownGood", json!({})),
            ("status/config/assigned/configMap", source.clone()),
            ("status/config/active/configMap", source.clone()),
            ("status/config/lastKnownGood/configMap", source),
            ("status/features", json!({})),
            ("status/features/supplementalGroupsPolicy", json!(false)),
            ("status/nodeInfo/swap", json!({})),
            ("status/nodeInfo/swap/capacity", json!(0)),
            ("status/runtimeHandlers/0/features", json!({})),
            ("status/runtimeHandlers/0/features/recursiveReadOnlyMounts", json!(false)),
            ("status/runtimeHandlers/0/features/userNamespaces", json!(false)),
        ];
        let is_wrong = |(path, empty): &&(&str, Value)| {
            let written = |value| go_form(&only(path, value)).pointer(&format!("/{path}")).cloned();
            written(empty.clone()).as_ref() != Some(empty) || written(Value::Null).is_some()
        };
        let wrong: Vec<_> = pointers.iter().filter(is_wrong).map(|(path, _)| path).collect();
        assert!(wrong.is_empty(), "{wrong:?}");
    }

    #[test]
    fn emptying_what_a_pointer_holds_does_not_remove_it() {
        let active = |source| only("status/config/active", source);
        let map = |name, uid| json!({"configMap": {"namespace": "a", "name": name, "kubeletConfigKey": "k", "uid": uid}});
        let patch = |new| node_status_patch(&active(map("b", "1")), &active(new))["status"].take();
        assert_eq!(patch(json!({})), json!({"config": {"active": {"configMap": null}}}));
        assert_eq!(
            patch(map("", "")),
            json!({"config": {"active": {"configMap": {"name": "", "uid": null}}}})
        );
    }

    #[test]
    fn an_images_names_may_be_empty_or_null() {
        for names in [json!([]), Value::Null] {
            let form = go_form(&only("status/images/0/names", names.clone()));
            assert_eq!(form["status"]["images"], json!([{"names": names}]));
        }
    }

    /// In Go these are strings in a list or a map, which `omitempty` does not reach.
    #[test]
    fn an_empty_text_in_a_map_or_a_list_is_kept() {
        for path in ["metadata/labels/a", "metadata/annotations/a", "status/volumesInUse/0"] {
            assert_eq!(
                go_form(&only(path, json!(""))).pointer(&format!("/{path}")),
                Some(&json!(""))
            );
        }
    }
}
