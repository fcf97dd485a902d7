//! Prometheus metrics. Label values must come from a bounded set.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::ApiError;
use crate::cache::lock;

type Labels = Vec<(&'static str, String)>;

fn owned(labels: &[(&'static str, &str)]) -> Labels {
    labels.iter().map(|&(name, value)| (name, value.to_owned())).collect()
}

/// The metrics of a process. Asking twice for a name gives the same family, so controllers may restart.
#[derive(Clone)]
pub struct Metrics {
    families: Arc<Mutex<Families>>,
    reconciles: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

#[derive(Default)]
struct Families {
    registry: Registry,
    counters: HashMap<&'static str, Family<Labels, Counter>>,
    gauges: HashMap<&'static str, Family<Labels, Gauge>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let (reconciles, errors) = (Family::default(), Family::default());
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
        let durations = Family::new_with_constructor(histogram);
        let mut families = Families::default();
        let registry = &mut families.registry;
        registry.register("nodeward_reconciles", "Passes of a controller", reconciles.clone());
        registry.register(
            "nodeward_reconcile_errors",
            "Failed writes and crashes of a controller",
            errors.clone(),
        );
        registry.register(
            "nodeward_reconcile_duration_seconds",
            "Time of one pass",
            durations.clone(),
        );
        Self { families: Arc::new(Mutex::new(families)), reconciles, errors, durations }
    }
}

impl Metrics {
    /// A family of counters. The exposition adds `_total` to `name`.
    pub fn counters(&self, name: &'static str, help: &'static str) -> Counters {
        let Families { registry, counters, .. } = &mut *lock(&self.families);
        let family = counters.entry(name).or_insert_with(|| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        });
        Counters(family.clone())
    }

    /// A family of gauges.
    pub fn gauges(&self, name: &'static str, help: &'static str) -> Gauges {
        let Families { registry, gauges, .. } = &mut *lock(&self.families);
        let family = gauges.entry(name).or_insert_with(|| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        });
        Gauges { family: family.clone(), ours: std::collections::HashSet::new() }
    }

    /// Counts one pass of a controller.
    pub fn reconciled(&self, controller: &str, took: Duration) {
        let labels = owned(&[("controller", controller)]);
        self.reconciles.get_or_create(&labels).inc();
        // A rate would otherwise miss the first error.
        self.errors.get_or_create(&labels).inc_by(0);
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
    }

    /// Counts one failure of a controller.
    pub fn failed(&self, controller: &str) {
        self.errors.get_or_create(&owned(&[("controller", controller)])).inc();
    }

    /// Logs and counts a failed pass that will be repeated.
    pub fn retrying(&self, controller: &str, object: impl Display, error: &ApiError) {
        // These only say that the cache is behind, and the watch is about to mend that.
        if !error.is_conflict() && !error.is_not_found() {
            self.failed(controller);
            tracing::warn!(controller, %object, "{error}; retrying");
        }
    }

    /// Everything, in the `OpenMetrics` text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &lock(&self.families).registry)
            .expect("writing to a String cannot fail");
        text
    }
}

/// Counters of one name.
#[derive(Clone)]
pub struct Counters(Family<Labels, Counter>);

impl Counters {
    /// Adds to the series with these labels. Adding 0 makes the series exist.
    pub fn add(&self, labels: &[(&'static str, &str)], amount: u64) {
        self.0.get_or_create(&owned(labels)).inc_by(amount);
    }
}

/// Gauges of one name. The series that this handle set are removed when it is dropped, so keep one
/// beside each object that they describe.
pub struct Gauges {
    family: Family<Labels, Gauge>,
    ours: std::collections::HashSet<Labels>,
}

impl Gauges {
    /// Sets the series with these labels.
    pub fn set(&mut self, labels: &[(&'static str, &str)], value: impl TryInto<i64>) {
        let labels = owned(labels);
        self.family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
        self.ours.insert(labels);
    }

    /// Sets each of these series to 1, and removes the others that this handle has set.
    pub fn mark_only<'a, const LABELS: usize>(
        &mut self,
        series: impl IntoIterator<Item = [(&'static str, &'a str); LABELS]>,
    ) {
        let earlier = std::mem::take(&mut self.ours);
        for labels in series {
            self.set(&labels, 1);
        }
        for labels in earlier.difference(&self.ours) {
            self.family.remove(labels);
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        for labels in &self.ours {
            self.family.remove(labels);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_go_with_the_handle_that_set_them() {
        let metrics = Metrics::default();
        let (mut kept, mut dropped) =
            (metrics.gauges("nodes", "Nodes"), metrics.gauges("nodes", "Nodes"));
        kept.set(&[("job", "kept")], 1);
        dropped.set(&[("job", "dropped")], 2);
        assert!(metrics.render().contains("nodes{job=\"dropped\"} 2"));
        drop(dropped);
        let text = metrics.render();
        assert!(text.contains("nodes{job=\"kept\"} 1") && !text.contains("dropped"), "{text}");
    }
}
