//! The status that a verdict calls for. No client and no clock.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{FuseHealth, Verdict};
use crate::objects::{Condition, Counts, FUSES_HEALTHY, FUSES_READY, Layout};

/// Sets our condition and nothing else. It is for Fluid to write the first status.
pub(super) fn beside_fluid(stored: &Value, verdict: &Verdict, now: Timestamp) -> Value {
    let mut status = stored.clone();
    if is_written(stored) {
        set_condition(&mut status, FUSES_HEALTHY, verdict, now);
    }
    status
}

/// Also sets Fluid's condition, phase and counters.
pub(super) fn in_place_of_fluid(
    stored: &Value,
    layout: Layout,
    counts: Counts,
    verdict: &Verdict,
    now: Timestamp,
) -> Value {
    let mut status = if is_written(stored) { stored.clone() } else { layout.blank_status() };
    let ([phase_field, counter_fields @ ..], fields) =
        (layout.fields(), layout.holder(&mut status));
    let phase = match verdict.health {
        FuseHealth::Starting => None,
        FuseHealth::Disabled => Some(""),
        FuseHealth::DaemonSetMissing | FuseHealth::Terminating => Some("NotReady"),
        _ if verdict.ready == verdict.desired => Some("Ready"),
        _ if verdict.ready == 0 => Some("NotReady"),
        _ => Some("PartialReady"),
    };
    if let Some(phase) = phase {
        fields[phase_field] = phase.into();
    }
    let Counts { desired, current, ready, available, unavailable, .. } = counts;
    for (field, count) in
        counter_fields.into_iter().zip([desired, current, ready, available, unavailable])
    {
        // An absent counter is 0.
        if count > 0 || !fields[field].is_null() {
            fields[field] = count.into();
        }
    }
    for name in [FUSES_HEALTHY, FUSES_READY] {
        set_condition(&mut status, name, verdict, now);
    }
    status
}

fn is_written(status: &Value) -> bool {
    status.as_object().is_some_and(|fields| !fields.is_empty())
}

fn set_condition(status: &mut Value, name: &str, verdict: &Verdict, now: Timestamp) {
    let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
    let place = conditions.iter().position(|condition| condition["type"] == name);
    let stored = place.map_or(&Value::Null, |place| &conditions[place]);
    let truth = match verdict.health {
        FuseHealth::Starting => return,
        FuseHealth::Disabled => {
            if let Some(place) = place {
                conditions.remove(place);
                status["conditions"] = conditions.into();
            }
            return;
        }
        FuseHealth::Ready => "True",
        FuseHealth::DaemonSetMissing | FuseHealth::NotInstalled | FuseHealth::Terminating
            if verdict.suffering().next().is_none() =>
        {
            "Unknown"
        }
        _ => "False",
    };
    let (reason, message) = (verdict.health.to_string(), verdict.message());
    if stored["status"] == truth && stored["reason"] == reason && stored["message"] == message {
        return;
    }
    let now = format!("{now:.0}");
    let since = stored["lastTransitionTime"].as_str().filter(|_| stored["status"] == truth);
    let condition = json!(Condition {
        r#type: name.to_owned(),
        status: truth.to_owned(),
        reason: Some(reason),
        message: Some(message),
        last_transition_time: Some(since.unwrap_or(&now).to_owned()),
        last_probe_time: Some(now),
    });
    match place {
        Some(place) => conditions[place] = condition,
        None => conditions.push(condition),
    }
    status["conditions"] = conditions.into();
}
