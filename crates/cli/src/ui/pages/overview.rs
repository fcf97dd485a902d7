//! The first screen: what needs a person, the open rollouts, and the fleet.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use jiff::Timestamp;
use maud::{Markup, html};
use nodeward_core::{Kind, text};

use super::layout::Screen;
use super::rollouts::card;
use crate::commands::fleet::{Cohort, Cohorts};
use crate::explain::{Concern, Subject, concerns};
use crate::live::Snapshot;
use crate::show::{Tone, brief};
use crate::ui::App;
use crate::ui::app::GLANCE;
use crate::ui::html::{self, address, badge, class_of, rollout_address};

const MOST_DARK_SITES: usize = 12;

pub(in crate::ui) async fn overview(State(app): State<Arc<App>>) -> Response {
    let (snapshot, fuses) = tokio::join!(app.snapshot(), app.fuses(GLANCE));
    let (forecast, now) = (app.forecasts(&snapshot).await, Timestamp::now());
    let runtimes = (*fuses).as_ref().map_or(&[][..], |it| &it.list);
    let concerns = concerns(&snapshot, runtimes, &app.flags, now);
    let mut open: Vec<_> = snapshot.rollouts.iter().rev().filter(|it| it.found.is_open()).collect();
    open.sort_by_key(|it| it.found.condition("Ready").is_some());
    let is_whole = snapshot.gaps.is_empty();
    let content = html! {
        h1.unseen { "Overview" }
        section #attention {
            div.heading {
                h2 { "Needs a person" }
                @if app.secret.is_some() && snapshot.pause_of_all.is_none() {
                    a.button href="/all/pause" { "Pause all…" }
                }
            }
            @if concerns.is_empty() {
                @if is_whole { p.card.good { (badge(Tone::Good, "Nothing needs a person now.")) } }
                @else { p.card { "Nothing, in the part of the cluster that this page can see." } }
            }
            @for concern in &concerns { (concern_card(&app, concern)) }
        }
        section #open {
            h2 { "Open rollouts" }
            @if open.is_empty() && is_whole {
                p { "No release, set or job is open. To start one, apply a HostRelease or an ImageSet, or run "
                    code { "kubectl nodeward upgrade --help" } "." }
            }
            div.cards { @for rollout in open { (card(rollout, forecast(rollout), now)) } }
        }
        (dark_sites(&snapshot, now))
        section #versions { h2 { "Versions" } (versions(&snapshot)) }
    };
    let title = match concerns.len() {
        0 => "Overview".to_owned(),
        count => format!("({count}) Overview"),
    };
    Screen { title: &title, tab: "/", gaps: Some(&snapshot.gaps), ..Screen::default() }
        .show(&app, &content)
}

fn concern_card(app: &App, Concern { tone, subject, title, detail, nodes }: &Concern) -> Markup {
    let (id, link) = match subject {
        Subject::Rollout(rollout) => (rollout.found.short_name(), Some(rollout_address(rollout))),
        Subject::Runtime(it) => {
            (title.clone(), Some(format!("/fuses/{}/{}", it.namespace, it.name)))
        }
        _ => (title.clone(), None),
    };
    let all_nodes = match subject {
        Subject::Nodes(flag) => address("/search", [("flag", flag.word())]),
        _ => address("/search", [("rollout", id.as_str()), ("q", "failed")]),
    };
    html! {
        article.card.concern.(class_of(*tone)) data-key=(id) {
            div {
                h3.badge.(class_of(*tone)) { @if let Some(link) = link { a href=(link) { (title) } } @else { (title) } }
                @for line in detail.lines() { (html::sentence(line)) }
                @if !nodes.is_empty() {
                    p { @if matches!(subject, Subject::Rollout(_)) { "Failed: " } (html::node_links(nodes, &all_nodes)) }
                }
                @if let Subject::Controller(next) = subject { (html::next(next)) }
            }
            @match subject {
                Subject::Rollout(rollout) => (html::actions(app, rollout)),
                Subject::AllRollouts if app.secret.is_some() => p.actions { a.button href="/all/resume" { "Resume all…" } },
                _ => {}
            }
        }
    }
}

/// Offline is normal, so a dark site is news and no concern. The latest comes first.
fn dark_sites(snapshot: &Snapshot, now: Timestamp) -> Markup {
    let sites = snapshot.sites.by_name.iter();
    let mut dark: Vec<_> =
        sites.filter_map(|(name, site)| Some((site.dark_since()?, name, site))).collect();
    dark.sort_by_key(|(since, ..)| std::cmp::Reverse(*since));
    html! {
        @if !dark.is_empty() {
            section #dark {
                h2 { "Dark sites" }
                p.faint { "In " (dark.len()) " of " (text::count(snapshot.sites.by_name.len(), "site")) ", no node is Ready. Rollouts wait for those nodes." }
                ul.chips {
                    @for (since, name, site) in dark.iter().take(MOST_DARK_SITES) {
                        li.chip { (html::site_link(name)) " " (text::count(site.nodes.len(), "node")) ", for " (brief(now.duration_since(*since))) }
                    }
                    @if dark.len() > MOST_DARK_SITES { li.chip { a href="/search?flag=offline" { "All offline nodes" } } }
                }
            }
        }
    }
}

fn versions(snapshot: &Snapshot) -> Markup {
    let fleet = &snapshot.fleet;
    if fleet.is_empty() {
        return html! {
            @if snapshot.gaps.lacks(Kind::NODE) { p { "The nodes have not been read." } }
            @else { p { "The cluster has no nodes. They show here as soon as they join." } }
        };
    }
    let row = |Cohort { agent, version, ready, not_ready, .. }: &Cohort| {
        let count = ready.len() + not_ready.len();
        let nodes = ready.iter().chain(not_ready).filter_map(|name| fleet.get(name));
        let skew = nodes.filter_map(|node| snapshot.skew_of(node)).max_by_key(|it| it.behind());
        let note = skew.map(|skew| {
            let tone = if skew.is_past_limit() { Tone::Bad } else { Tone::Doubtful };
            badge(tone, &format!("{} minor versions behind the API server", skew.behind()))
        });
        vec![
            html! { a href=(address("/search", [("version", *version)])) { (agent) " " (version) } },
            html! { span.share { meter value=(count) max=(fleet.len()) aria-hidden="true" {} (count) } },
            html! { (not_ready.len()) },
            note.unwrap_or_default(),
        ]
    };
    let cohorts = Cohorts::of(fleet.values().map(AsRef::as_ref));
    html::table(&["Agent", "Nodes", "Not Ready", "Version skew"], cohorts.0.iter().map(row))
}
