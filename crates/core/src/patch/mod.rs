//! Patches computed from an old and a new object.

mod go_form;
mod node_status;
mod quantity;

use json_patch::jsonptr::PointerBuf;
use json_patch::{PatchOperation, TestOperation};
use kube::api::Patch;
use serde_json::{Map, Value};

pub use node_status::{node_status_patch, patch_node_status};

/// A JSON patch (RFC 6902) that turns `old` into `new`, and applies only while the object has this
/// resourceVersion. Otherwise the write [is a conflict](crate::ApiError::is_conflict).
///
/// `old` and `new` need to hold only the fields that differ, and the objects around them.
///
/// ```
/// # use serde_json::json;
/// let cordoned = json!({"spec": {"unschedulable": true}});
/// let patch = nodeward_core::patch::conditional("7", &cordoned, &json!({"spec": {}}));
/// let kube::api::Patch::Json(operations) = patch else { panic!() };
/// assert_eq!(json!(operations), json!([
///     {"op": "test", "path": "/metadata/resourceVersion", "value": "7"},
///     {"op": "remove", "path": "/spec/unschedulable"},
/// ]));
/// ```
pub fn conditional(resource_version: &str, old: &Value, new: &Value) -> Patch<Value> {
    let path = PointerBuf::from_tokens(["metadata", "resourceVersion"]);
    let test = TestOperation { path, value: resource_version.into() };
    let mut operations = json_patch::diff(old, new);
    operations.0.insert(0, PatchOperation::Test(test));
    Patch::Json(operations)
}

/// The smallest JSON merge patch (RFC 7386) that turns `old` into `new`; `{}` for equal objects.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed =
        new.iter().filter(|(key, value)| old.get(*key) != Some(value)).map(|(key, value)| {
            (
                key.clone(),
                old.get(key).map_or_else(|| value.clone(), |before| merge_patch(before, value)),
            )
        });
    Value::Object(removed.chain(changed).collect::<Map<_, _>>())
}
