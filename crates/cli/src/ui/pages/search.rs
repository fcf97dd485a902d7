//! The nodes that match a search.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Response;
use maud::{Markup, html};
use nodeward_core::text;
use nodeward_upgrade::Agent;

use super::Paging;
use super::layout::Screen;
use crate::explain::{Flag, Hit, Search, Standing};
use crate::job::{in_one_line, reason_of};
use crate::live::Snapshot;
use crate::show::Tone;
use crate::ui::App;
use crate::ui::html::{self, address, badge, rollout_address};

const PAGE_SIZE: usize = 100;

pub(in crate::ui) async fn search(
    State(app): State<Arc<App>>,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Response {
    let snapshot = app.snapshot().await;
    let hits = search.hits(&snapshot);
    let (shown, page, pages) = html::paginate(&hits, PAGE_SIZE, paging.page);
    let terms = [
        ("q", "matching", Some(search.q.trim()).filter(|it| !it.is_empty())),
        ("site", "at the site", search.site.as_deref()),
        ("version", "at the version", search.version.as_deref()),
        ("rollout", "in", search.rollout.as_deref()),
        ("flag", "marked", search.flag.map(Flag::word)),
    ];
    let terms: Vec<_> =
        terms.into_iter().filter_map(|(key, words, it)| Some((key, words, it?))).collect();
    let link = |page: &str| {
        address("/search", terms.iter().map(|(key, _, it)| (*key, *it)).chain([("page", page)]))
    };
    let content = html! {
        h1 { (text::count(hits.len(), "node")) @for (_, words, value) in &terms { " " (words) " " q { (value) } } }
        @if hits.is_empty() {
            p { "Try part of a node's name, a site, a version, a state such as " q { "failed" }
                ", or words from a reason. " a href="/search" { "See all nodes" } "." }
        } @else {
            (html::table(&["Node", "Site", "Agent", "Readiness", "Rollout", "State", "Reason"], shown.iter().map(|hit| row(&snapshot, hit))))
            (html::pager(page, pages, link))
        }
    };
    Screen {
        title: "Nodes",
        tab: "/search",
        gaps: Some(&snapshot.gaps),
        words: &search.q,
        ..Screen::default()
    }
    .show(&app, &content)
}

fn row(snapshot: &Snapshot, Hit { node, part }: &Hit) -> Vec<Markup> {
    let agent = Agent::of(node);
    let own = [
        html::node_link(&node.name),
        snapshot.sites.name_of(node).map(|site| html::site_link(&site)).unwrap_or_default(),
        html! { (agent.name) " " (agent.version) },
        if node.is_ready() { badge(Tone::Good, "Ready") } else { badge(Tone::Bad, "not Ready") },
    ];
    let part = part.map(|(rollout, status)| {
        [
            html! { a href=(rollout_address(rollout)) { (rollout.found.job.meta.name) } },
            html::standing(Standing::of(status, Some(node))),
            html::prose(&in_one_line(&reason_of(status))),
        ]
    });
    own.into_iter().chain(part.unwrap_or_default()).collect()
}
