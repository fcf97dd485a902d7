use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::is_default;

/// How long the nodes that succeeded have held their slots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pace {
    /// For all their work in one go.
    #[serde(skip_serializing_if = "is_default")]
    pub whole: Mean,
    /// For a download and check ahead of the window.
    #[serde(skip_serializing_if = "is_default")]
    pub preparation: Mean,
    /// For the rest, after such a preparation.
    #[serde(skip_serializing_if = "is_default")]
    pub rest: Mean,
}

/// Durations, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mean {
    /// How many.
    pub count: u32,
    /// Their sum.
    pub milliseconds: u64,
}

impl Mean {
    /// Counts one more.
    pub fn add(&mut self, duration: SignedDuration) {
        self.count = self.count.saturating_add(1);
        let milliseconds = duration.as_millis().try_into().unwrap_or_default();
        self.milliseconds = self.milliseconds.saturating_add(milliseconds);
    }

    /// `None` if there are none.
    pub fn get(self) -> Option<SignedDuration> {
        let mean = self.milliseconds.checked_div(self.count.into())?;
        Some(SignedDuration::from_millis(u32::try_from(mean).unwrap_or(u32::MAX).into()))
    }
}
