//! What the nodes ran, and when.

use std::{collections::HashMap, sync::Arc, time::Instant};

use k8s_openapi::api::core::v1::Pod;

/// One Pod that a node took up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Run {
    /// The node's name.
    pub node: String,
    /// The Pod, as the node first saw it.
    pub pod: Arc<Pod>,
    /// When the node took it up.
    pub started: Instant,
    /// When the node had the Pod's result, or learnt of its deletion.
    pub ended: Option<Instant>,
}

impl Run {
    /// One of the Pod's labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.pod.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    /// The images of the Pod's containers, without those of its init containers and of the container
    /// that measures the disk after a pre-pull.
    pub fn images(&self) -> Vec<&str> {
        let containers = self.pod.spec.iter().flat_map(|spec| &spec.containers);
        let containers = containers.filter(|container| container.name != "measure");
        containers.filter_map(|container| container.image.as_deref()).collect()
    }
}

/// The largest number of nodes that were busy with `runs` at one moment.
pub fn peak_concurrency(runs: &[Run]) -> usize {
    let starts = runs.iter().map(|run| (run.started, 1, &run.node));
    let ends = runs.iter().filter_map(|run| Some((run.ended?, -1, &run.node)));
    let mut changes: Vec<_> = starts.chain(ends).collect();
    changes.sort();
    let mut busy = HashMap::new();
    let mut peak = 0;
    for (_, change, node) in changes {
        *busy.entry(node).or_insert(0) += change;
        busy.retain(|_, pods| *pods != 0);
        peak = peak.max(busy.len());
    }
    peak
}

#[derive(Default)]
pub(super) struct Runs {
    all: Vec<Run>,
    open: HashMap<Option<String>, usize>,
    pulls: HashMap<(String, String), usize>,
}

impl Runs {
    pub(super) fn start(&mut self, node: &str, pod: &Arc<Pod>) {
        self.open.insert(pod.metadata.uid.clone(), self.all.len());
        self.all.push(Run {
            node: node.into(),
            pod: pod.clone(),
            started: Instant::now(),
            ended: None,
        });
    }

    pub(super) fn end(&mut self, pod: &Pod) {
        if let Some(index) = self.open.remove(&pod.metadata.uid) {
            self.all[index].ended = Some(Instant::now());
        }
    }

    /// Counts a pull of `image` on `node`, and returns how many there have been.
    pub(super) fn count_pull(&mut self, node: &str, image: &str) -> usize {
        let count = self.pulls.entry((node.into(), image.into())).or_default();
        *count += 1;
        *count
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    pub(super) fn all(&self) -> Vec<Run> {
        self.all.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn concurrency_counts_nodes_that_overlap() {
        let origin = Instant::now();
        let at = |second| origin + Duration::from_secs(second);
        let run = |node: &str, started, ended: Option<u64>| Run {
            node: node.into(),
            pod: Arc::default(),
            started: at(started),
            ended: ended.map(at),
        };
        let in_turn = [run("a", 0, Some(2)), run("a", 1, Some(3)), run("b", 3, None)];
        assert_eq!(peak_concurrency(&in_turn), 1);
        let together = [run("a", 0, None), run("b", 1, Some(2)), run("c", 5, Some(6))];
        assert_eq!(peak_concurrency(&together), 2);
    }
}
