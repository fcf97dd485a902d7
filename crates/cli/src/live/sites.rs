//! The fleet by site. As in a policy, a site is the nodes that share the values of some labels.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use nodeward_core::{Fleet, Node, text};
use nodeward_rollout::Policy;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct SiteFlag {
    /// Node label that names each node's site; without it, the topology labels of a policy, or else the zone
    #[arg(long, value_parser = label_key, value_name = "LABEL")]
    site_label: Option<String>,
}

fn label_key(key: &str) -> Result<String, &'static str> {
    text::is_label_key(key.trim()).then(|| key.trim().to_owned()).ok_or("it is not a label key")
}

pub(crate) struct Sites {
    labels: Vec<String>,
    pub(crate) by_name: BTreeMap<String, Site>,
}

#[derive(Default)]
pub(crate) struct Site {
    pub(crate) nodes: Vec<Arc<Node>>,
}

impl Sites {
    /// Where policies differ, the one counts that tells the most sites apart.
    pub(super) fn of<'a>(
        fleet: &Fleet,
        flag: &SiteFlag,
        policies: impl Iterator<Item = &'a Policy>,
    ) -> Self {
        let mut choices: BTreeSet<Vec<_>> = policies.map(|it| it.site_labels().collect()).collect();
        choices.remove(&Vec::new());
        let finest = if choices.len() == 1 {
            choices.pop_first()
        } else {
            choices.into_iter().max_by_key(|labels| {
                let values = |node: &'_ Arc<Node>| name_by(labels, node);
                fleet.values().map(values).collect::<HashSet<_>>().len()
            })
        };
        let labels = flag.site_label.as_deref().map(|it| vec![it]).or(finest);
        let labels = labels.unwrap_or(vec![ZONE_LABEL]).into_iter().map(str::to_owned).collect();
        let mut sites = Self { labels, by_name: BTreeMap::new() };
        for node in fleet.values() {
            if let Some(name) = sites.name_of(node) {
                sites.by_name.entry(name).or_default().nodes.push(node.clone());
            }
        }
        sites
    }

    pub(crate) fn name_of(&self, node: &Node) -> Option<String> {
        name_by(&self.labels, node)
    }
}

fn name_by(labels: &[impl AsRef<str>], node: &Node) -> Option<String> {
    let values: Vec<_> = labels.iter().filter_map(|key| node.labels.get(key.as_ref())).collect();
    Some(values.join("/")).filter(|name| !name.is_empty())
}

impl Site {
    /// When its last node went down, if none is Ready.
    pub(crate) fn dark_since(&self) -> Option<Timestamp> {
        self.nodes.iter().try_fold(Timestamp::MIN, |last, node| Some(last.max(node.down_since()?)))
    }
}
