//! The labels by which an image is held. The pin has no owner, so ours stand beside it.

use super::wire::Labels;

/// A kubelet removes no image that has it on any of its names.
const PIN: (&str, &str) = ("io.cri-containerd.pinned", "pinned");
/// Says that we set the pin, and so may lift it.
const OUR_PIN: &str = "nodeward.dev/pinned";
/// The owner's UID follows.
const HOLD: &str = "nodeward.dev/hold.";
/// The value of our labels.
const FORMAT: &str = "1";

fn owners(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.keys().filter_map(|key| key.strip_prefix(HOLD))
}

pub(super) fn is_held(labels: &Labels) -> bool {
    owners(labels).next().is_some()
}

pub(super) fn is_held_by_others(labels: &Labels, owner: &str) -> bool {
    owners(labels).any(|other| other != owner)
}

/// The labels to change so that `owner` holds the image, or does not. An empty value removes one.
pub(super) fn changes(labels: &Labels, owner: &str, holds: bool) -> Labels {
    let own = format!("{HOLD}{owner}");
    let is_pinned = labels.get(PIN.0).is_some_and(|value| value == PIN.1);
    let mut wanted = vec![(own.as_str(), if holds { FORMAT } else { "" })];
    if holds && !is_pinned {
        wanted.extend([PIN, (OUR_PIN, FORMAT)]);
    } else if !holds && labels.contains_key(OUR_PIN) && !is_held_by_others(labels, owner) {
        wanted.extend([(PIN.0, ""), (OUR_PIN, "")]);
    }
    wanted.retain(|(key, value)| labels.get(*key).map_or("", String::as_str) != *value);
    wanted.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mut labels: Labels, steps: &[(&str, bool)]) -> Labels {
        for (owner, holds) in steps {
            labels.extend(changes(&labels, owner, *holds));
            labels.retain(|_, value| !value.is_empty());
            assert_eq!(changes(&labels, owner, *holds), Labels::new());
        }
        labels
    }

    #[test]
    fn an_image_stays_pinned_until_all_its_owners_let_go() {
        let labels = after(Labels::new(), &[("a", true), ("b", true), ("a", false), ("c", false)]);
        assert_eq!(labels[PIN.0], PIN.1);
        assert_eq!(after(labels, &[("b", false)]), Labels::new());
    }

    #[test]
    fn anothers_pin_is_never_lifted() {
        let theirs = Labels::from([(PIN.0.to_owned(), PIN.1.to_owned())]);
        assert_eq!(after(theirs.clone(), &[("a", true), ("a", false)]), theirs);
    }
}
