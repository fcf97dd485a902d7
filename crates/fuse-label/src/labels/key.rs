//! The label's key. It cannot be parsed back: `a-b/c` and `a/b-c` share one.

use nodeward_core::{Key, Node};

const PREFIX: &str = "fluid.io/f-";
/// From this length on, Fluid v1.0.5 and later use the Dataset's UID instead of the names.
const TOO_LONG: usize = 63;

pub(crate) fn is_fuse_key(label: &str) -> bool {
    label.starts_with(PREFIX)
}

pub(crate) fn with_suffix(suffix: &str) -> String {
    format!("{PREFIX}{suffix}")
}

/// Also the name of the runtime's volume.
pub(crate) fn joined_name(runtime: &Key) -> String {
    format!("{}-{}", runtime.namespace, runtime.name)
}

pub(crate) fn both_forms(runtime: &Key, dataset_uid: Option<&str>) -> Vec<String> {
    [Some(joined_name(runtime).as_str()), dataset_uid]
        .into_iter()
        .flatten()
        .map(with_suffix)
        .collect()
}

pub(crate) fn current_form(runtime: &Key, dataset_uid: Option<&str>) -> String {
    let named = with_suffix(&joined_name(runtime));
    dataset_uid.filter(|_| named.len() >= TOO_LONG).map_or(named, with_suffix)
}

/// The keys that Fluid has set on a node. It sets no value but `true`.
pub(crate) fn on(node: &Node) -> impl Iterator<Item = &str> {
    node.labels
        .iter()
        .filter(|(label, value)| is_fuse_key(label) && *value == "true")
        .map(|(label, _)| label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uid_takes_over_at_63_bytes() {
        let key = |length, uid| {
            current_form(&Key { namespace: "n".to_owned(), name: "x".repeat(length) }, uid)
        };
        assert_eq!(key(49, Some("uid")).len(), 62);
        assert_eq!(key(50, Some("uid")), "fluid.io/f-uid");
        assert_eq!(key(50, None).len(), 63);
    }

    #[test]
    fn fluids_other_labels_are_not_ours() {
        assert!(!is_fuse_key("fluid.io/fuse-balloon"));
        assert!(!is_fuse_key("fluid.io/s-default-x"));
    }
}
