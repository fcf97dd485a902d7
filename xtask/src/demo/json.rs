//! Reading objects as JSON, where a missing field is empty.

use serde_json::Value;

pub(super) const API: &str = "nodeward.dev/v1alpha1";

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
