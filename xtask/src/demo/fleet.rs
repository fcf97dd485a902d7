//! The demo's simulated nodes: three sites of edge nodes, two of them in trouble, and six shops.

use std::time::Duration;

use anyhow::Result;
use nodeward_testkit::fleet::{Release, Runner};
use nodeward_testkit::{Behavior, Cluster, Fleet, NodeSpec, Pull};

const SITES: [&str; 3] = ["north", "south", "west"];
const NODES_PER_SITE: usize = 8;
/// Each with its time zone.
pub(super) const SHOPS: [(&str, &str); 6] = [
    ("berlin", "Europe.Berlin"),
    ("boston", "America.New_York"),
    ("leeds", "Europe.London"),
    ("lyon", "Europe.Paris"),
    ("osaka", "Asia.Tokyo"),
    ("porto", "Europe.Lisbon"),
];
const SHOP_NODES: [&str; 4] = ["till-1", "till-2", "till-3", "kiosk"];
pub(super) const SIZE: usize = SITES.len() * NODES_PER_SITE + SHOPS.len() * SHOP_NODES.len();
pub(super) const AGENT: &str = "v1.31.12-kubeedge-v1.21.0";
pub(super) const DARK_SHOP: &str = "lyon";
pub(super) const VETOED: &str = "leeds-till-2";
pub(super) const OFFLINE: &str = "west-8";
pub(super) const FULL: &str = "west-7";
pub(super) const MISSING_IMAGE: &str = "registry.example.com/shop/till:9.9";
pub(super) const BAD_VERSION: &str = "v1.23.0";
/// Left on some nodes by a runtime that is long gone.
pub(super) const ORPHAN_LABEL: &str = "fluid.io/f-default-archive";
pub(super) const FUSE_NODES: [&str; 3] = ["south-1", "south-2", "south-3"];

pub(super) async fn start(cluster: &Cluster) -> Result<Fleet> {
    let fleet = Fleet::start(cluster);
    fleet.set_pull(MISSING_IMAGE, Pull::NotFound);
    fleet.push("registry.example.com/shop/till:4.2", "till", 1180 << 20);
    Runner::install(&fleet).set_release(BAD_VERSION, Release::Crashing);
    let nodes = SITES
        .into_iter()
        .flat_map(|site| (1..=NODES_PER_SITE).map(move |number| node(site, number)));
    fleet.add(nodes.chain(SHOPS.into_iter().flat_map(shop))).await?;
    Ok(fleet)
}

pub(super) fn nodes_of(shop: &str) -> [String; SHOP_NODES.len()] {
    SHOP_NODES.map(|node| format!("{shop}-{node}"))
}

fn shop((name, time_zone): (&str, &str)) -> [NodeSpec; SHOP_NODES.len()] {
    nodes_of(name).map(|node| {
        let role = if node.ends_with("kiosk") { "kiosk" } else { "till" };
        let node = NodeSpec::new(node).edge().version(AGENT);
        node.behavior(Behavior::Slow(Duration::from_millis(200)))
            .label("example.org/site", name)
            .label("example.org/role", role)
            .label("example.org/time-zone", time_zone)
    })
}

pub(super) fn node(site: &str, number: usize) -> NodeSpec {
    let name = format!("{site}-{number}");
    let behavior = match name.as_str() {
        OFFLINE => Behavior::Offline,
        _ => Behavior::Slow(Duration::from_millis(300 + 50 * number as u64)),
    };
    let labels = [
        Some(("example.org/site", site)),
        FUSE_NODES.contains(&name.as_str()).then_some(("fluid.io/f-default-catalog", "true")),
        (site == "south").then_some((ORPHAN_LABEL, "true")),
        (site == "west" && number > 5).then_some(("kuscia.secretflow/namespace", "alice")),
    ];
    let node = NodeSpec::new(&name).edge().version(AGENT).behavior(behavior);
    let node = if name == FULL { node.disk(10 << 30, 78) } else { node };
    let node = node.architecture(if number.is_multiple_of(4) { "arm64" } else { "amd64" });
    labels.into_iter().flatten().fold(node, |node, (key, value)| node.label(key, value))
}
