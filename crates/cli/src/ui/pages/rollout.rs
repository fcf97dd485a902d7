//! One rollout.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use http::StatusCode;
use jiff::Timestamp;
use maud::{Markup, html};
use nodeward_core::{redact, text};
use nodeward_rollout::render;

use super::layout::Screen;
use super::rollouts::{phase, progress};
use super::{Paging, map, timeline};
use crate::explain::Timeline;
use crate::job::{Forecast, Group, Summary, cause, in_one_line};
use crate::live::{Rollout, Snapshot};
use crate::show::Tone;
use crate::ui::App;
use crate::ui::html::{self, address, badge};

const MOST_GROUPS: usize = 20;
const MOST_DOWNLOADS: usize = 20;
const MOST_ACTIONS: usize = 20;

pub(in crate::ui) async fn rollout(
    State(app): State<Arc<App>>,
    Path((kind, name)): Path<(String, String)>,
    Query(paging): Query<Paging>,
) -> Response {
    let snapshot = app.snapshot().await;
    let screen =
        Screen { title: &name, tab: "/rollouts", gaps: Some(&snapshot.gaps), ..Screen::default() };
    let Some(rollout) = snapshot.rollout(&kind, &name) else {
        let content = html! {
            h1 { (name) }
            p { "This page sees no such rollout. It may have been deleted, or the address may be for another cluster. "
                a href="/rollouts" { "See all rollouts" } "." }
        };
        return Screen { status: StatusCode::NOT_FOUND, ..screen }.show(&app, &content);
    };
    let forecast = app.forecasts(&snapshot).await(rollout);
    screen.show(&app, &content(&app, &snapshot, rollout, forecast, paging.page))
}

fn content(
    app: &App,
    snapshot: &Snapshot,
    rollout: &Rollout,
    forecast: Option<Forecast>,
    page: Option<usize>,
) -> Markup {
    let (Rollout { found, record, .. }, now) = (rollout, Timestamp::now());
    let summary = Summary::of(found, record, forecast, now);
    let timeline = Timeline::of(rollout, summary.forecast.as_ref(), &snapshot.fleet, now);
    let requester = &record.spec.requester;
    let by = [&requester.user, &requester.manager].into_iter().find(|name| !name.is_empty());
    html! {
        div.heading {
            h1 { (found.job.meta.name) " " (phase(&summary)) }
            (html::actions(app, rollout))
        }
        section #state .card {
            p.work { (summary.work) }
            p.faint {
                (found.kind.api().name)
                @if let Some(number) = summary.revision { ", revision " (number) }
                @if let Some(policy) = &summary.policy { ", policy " (policy) }
                @if let Some(by) = by { ", by " (by) }
                @if let Some(time) = record.spec.began { ", began " (html::time(time, now)) }
            }
            (progress(&summary, now))
            @for reason in summary.reasons_from_now().chain(snapshot.problem_of(rollout)) {
                div.reason { (html::sentence(&in_one_line(&reason))) }
            }
        }
        (causes(rollout, &summary.groups))
        (downloads(rollout, &summary))
        @if let Some(timeline) = timeline { (timeline::draw(&timeline, now)) }
        (map::draw(snapshot, rollout, page))
        @if !record.status.actions.is_empty() {
            section #actions {
                h2 { "What people did" }
                ul { @for entry in record.status.actions.iter().rev().take(MOST_ACTIONS) { li { (html::prose(&render::action(entry))) } } }
            }
        }
    }
}

fn causes<'a>(rollout: &Rollout, groups: &'a [Group]) -> Markup {
    let trouble = |group: &'a Group| match (group.tone(), group.state) {
        (tone @ (Tone::Bad | Tone::Doubtful), state) => Some((group, tone, state)),
        (_, "pending") if !group.reason.is_empty() => Some((group, Tone::Doubtful, "waiting")),
        _ => None,
    };
    let groups: Vec<_> = groups.iter().filter_map(trouble).collect();
    let name = rollout.found.short_name();
    html! {
        @if !groups.is_empty() {
            section #causes {
                h2 { "Failures and waits, by cause" }
                @for &(group, tone, state) in groups.iter().take(MOST_GROUPS) {
                    @let reason = redact(&group.reason);
                    @let words = cause(&group.nodes[0], &reason);
                    @let (first, log) = reason.split_once('\n').unwrap_or((&reason, ""));
                    article.card.(html::class_of(tone)) {
                        h3 { (badge(tone, &format!("{} {state}", text::count(group.nodes.len(), "node")))) }
                        (html::sentence(first))
                        @if !log.is_empty() { pre.log tabindex="0" { (log) } }
                        p { (html::node_links(&group.nodes, &address("/search", [("rollout", &*name), ("q", &words)]))) }
                    }
                }
                @if groups.len() > MOST_GROUPS {
                    p { a href=(address("/search", [("rollout", &*name)])) { (text::count(groups.len() - MOST_GROUPS, "more cause")) } }
                }
            }
        }
    }
}

fn downloads(rollout: &Rollout, summary: &Summary) -> Markup {
    let nodes = rollout.record.nodes.nodes().iter();
    let received = nodes.map(|node| node.findings().received).fold(0, u64::saturating_add);
    let size = rollout.record.status.findings.disk.size;
    let rows = summary.downloads.0.iter().take(MOST_DOWNLOADS).map(|it| {
        let bar =
            html! { progress value=(it.received) max=(it.total.max(1)) aria-hidden="true" {} };
        vec![html::node_link(&it.node), bar, html! { (it.sentence) }]
    });
    html! {
        @if received > 0 || size > 0 || !summary.downloads.is_empty() {
            section #bytes {
                h2 { "Bytes" }
                @if size > 0 { p { "The images take up to " (bytesize::ByteSize(size)) " on a node's disk." } }
                @if received > 0 { p { "The nodes have downloaded " (bytesize::ByteSize(received)) " in all." } }
                @if let Some(total) = summary.downloads.total() {
                    p { "Under way: " (total) "." }
                    (html::table(&["Node", "Progress", "Download"], rows))
                }
            }
        }
    }
}
