//! A rollout's sites, with a cell for each node.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::explain::Standing;
use crate::live::{Rollout, Snapshot};
use crate::ui::html::{self, address, node_address, rollout_address};

/// More would make the browser slow, and the sites in trouble come first.
const CELLS_PER_PAGE: usize = 2000;

struct Cell<'a> {
    site: Option<&'a str>,
    node: &'a str,
    standing: Standing,
}

pub(super) fn draw(snapshot: &Snapshot, rollout: &Rollout, page: Option<usize>) -> Markup {
    let mut sites = BTreeMap::<_, Vec<_>>::new();
    for status in rollout.record.nodes.nodes() {
        let node = snapshot.fleet.get(&status.name).map(AsRef::as_ref);
        let site = node.and_then(|node| snapshot.sites.name_of(node));
        sites.entry(site).or_default().push((Standing::of(status, node), status.name.as_str()));
    }
    // Only trouble changes the order, so that a node does not move under the pointer.
    let trouble = |(standing, _): &(Standing, &str)| (*standing).min(Standing::Running);
    for nodes in sites.values_mut() {
        nodes.sort_unstable_by_key(|it| (trouble(it), it.1));
    }
    let mut sites: Vec<_> = sites.iter().collect();
    sites.sort_by_key(|(_, nodes)| nodes.first().map(trouble));
    let cells = sites.into_iter().flat_map(|(site, nodes)| {
        nodes.iter().map(|&(standing, node)| Cell { site: site.as_deref(), node, standing })
    });
    let cells: Vec<_> = cells.collect();
    let (shown, page, pages) = html::paginate(&cells, CELLS_PER_PAGE, page);
    let name = rollout.found.short_name();
    html! {
        @if !cells.is_empty() {
            section #map {
                h2 { "Sites" }
                ul.legend {
                    @for standing in Standing::ALL {
                        li {
                            a href=(address("/search", [("rollout", &*name), ("q", standing.word())])) {
                                (html::standing(standing)) " " strong { (cells.iter().filter(|it| it.standing == standing).count()) }
                            }
                        }
                    }
                }
                (html::pager(page, pages, |page| address(&rollout_address(rollout), [("page", page)]) + "#map"))
                div.sites { @for cells in shown.chunk_by(|a, b| a.site == b.site) { (site(snapshot, &name, cells)) } }
            }
        }
    }
}

/// The keyboard passes over the cells, and reaches each node through the site's list.
fn site(snapshot: &Snapshot, rollout: &str, cells: &[Cell]) -> Markup {
    let name = cells[0].site;
    let is_dark = name.and_then(|it| snapshot.sites.by_name.get(it)?.dark_since()).is_some();
    let query = [("rollout", rollout)].into_iter().chain(name.map(|it| ("site", it)));
    html! {
        div.site.dark[is_dark] data-key=(name.unwrap_or_default()) {
            h3 { a href=(address("/search", query)) { (name.unwrap_or("No site")) } @if is_dark { " is dark" } }
            div {
                @for Cell { node, standing, .. } in cells {
                    @let label = format!("{node}: {}", standing.word());
                    a.cell.(standing.word()) href=(node_address(node)) title=(label) aria-label=(label) tabindex="-1" {}
                }
            }
        }
    }
}
