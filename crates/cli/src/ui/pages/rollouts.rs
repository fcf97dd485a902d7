//! All rollouts, and one in brief.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::response::Response;
use jiff::Timestamp;
use maud::{Markup, html};
use nodeward_core::text;

use super::Paging;
use super::layout::Screen;
use crate::job::{Forecast, Summary, in_one_line};
use crate::live::Rollout;
use crate::show::{Cell, Tone, age};
use crate::ui::App;
use crate::ui::html::{self, address, badge, rollout_address};

const PAGE_SIZE: usize = 100;

pub(in crate::ui) async fn rollouts(
    State(app): State<Arc<App>>,
    Query(paging): Query<Paging>,
) -> Response {
    let (snapshot, now) = (app.snapshot().await, Timestamp::now());
    let mut all: Vec<_> = snapshot.rollouts.iter().rev().collect();
    all.sort_by_key(|it| !it.found.is_open());
    let (shown, page, pages) = html::paginate(&all, PAGE_SIZE, paging.page);
    let row = |rollout: &&Rollout| {
        let (summary, meta) = (rollout.summary(None, now), &rollout.found.job.meta);
        vec![
            html! { a href=(rollout_address(rollout)) { (meta.name) } },
            html! { (rollout.found.kind.api().name) },
            phase(&summary),
            html! { (summary.work) },
            html! { (summary.tally()) },
            html! { (age(meta.creation_timestamp)) },
        ]
    };
    let content = html! {
        h1 { "Rollouts" }
        @if !all.is_empty() {
            (html::table(&["Name", "Kind", "State", "Work", "Nodes", "Age"], shown.iter().map(row)))
            (html::pager(page, pages, |page| address("/rollouts", [("page", page)])))
        } @else if snapshot.gaps.is_empty() {
            p { "The cluster has no release, set or job. " code { "kubectl nodeward history" } " lists those that were deleted." }
        }
    };
    Screen { title: "Rollouts", tab: "/rollouts", gaps: Some(&snapshot.gaps), ..Screen::default() }
        .show(&app, &content)
}

pub(super) fn phase(summary: &Summary) -> Markup {
    match summary.phase() {
        Cell { tone: Tone::Plain, .. } if summary.awaits_approval => {
            badge(Tone::Doubtful, "Waits for approval")
        }
        Cell { tone: Tone::Plain, .. } => badge(Tone::Plain, "In progress"),
        Cell { text, tone } => badge(tone, &text),
    }
}

pub(super) fn card(rollout: &Rollout, forecast: Option<Forecast>, now: Timestamp) -> Markup {
    let summary = rollout.summary(forecast, now);
    html! {
        article.card data-key=(rollout.found.short_name()) {
            div.heading {
                h3 { a href=(rollout_address(rollout)) { (rollout.found.job.meta.name) } }
                (phase(&summary))
            }
            p.faint { (rollout.found.kind.api().name) ": " (summary.work) }
            (progress(&summary, now))
            @if let Some(reason) = rollout.holdups(now).chain(summary.reasons_from_now()).next() {
                div.brief { (html::sentence(&in_one_line(&reason))) }
            }
        }
    }
}

pub(super) fn progress(summary: &Summary, now: Timestamp) -> Markup {
    let (done, _, total) = summary.done_failed_total();
    html! {
        progress value=(done) max=(total.max(1)) aria-label="Nodes that have the change" {}
        p.tally { (summary.tally()) @if let Some(wave) = summary.wave() { ", " (wave) } }
        @if let Some(forecast) = &summary.forecast {
            p.forecast {
                "Forecast: ends " (html::time(forecast.ends, now))
                @if summary.awaits_approval { ", if approved now" }
                @if forecast.nodes_left_out > 0 { ", without " (text::count(forecast.nodes_left_out, "node")) " still waiting" }
                @if forecast.assumed_seconds.is_some() { ". That is a guess until a node has finished" }
            }
        }
    }
}
