//! One node.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use http::StatusCode;
use jiff::Timestamp;
use maud::{Markup, html};

use super::layout::Screen;
use crate::explain::{Account, Why};
use crate::show::{Tone, View, ViewFlag};
use crate::ui::App;
use crate::ui::html::{self, address, badge, class_of};

const MOST_HISTORY: usize = 30;

pub(in crate::ui) async fn node(State(app): State<Arc<App>>, Path(name): Path<String>) -> Response {
    let snapshot = app.snapshot().await;
    let screen =
        Screen { title: &name, tab: "/search", gaps: Some(&snapshot.gaps), ..Screen::default() };
    let Some(why) = Why::of(&snapshot, &name, &app.flags, Timestamp::now()) else {
        let content = html! {
            h1 { (name) }
            p { "This page sees no such node. " a href=(address("/search", [("q", &*name)])) { "Search for a like name" } "." }
        };
        return Screen { status: StatusCode::NOT_FOUND, ..screen }.show(&app, &content);
    };
    let mut history = snapshot.history_of(&name, MOST_HISTORY).tables(ViewFlag::BRIEF);
    for table in &mut history {
        table.rows.reverse();
    }
    let content = html! {
        h1 { (name) " " (badge(if why.is_ready { Tone::Good } else { Tone::Bad }, &why.readiness)) }
        p.faint {
            (why.agent.as_deref().unwrap_or_default())
            @if let Some(site) = &why.site { ", at the site " (html::site_link(site)) }
        }
        div #warnings { @for warning in &why.warnings { p.banner.doubtful { (html::prose(warning)) } } }
        section #rollouts {
            h2 { "What it waits for" }
            @if why.rollouts.is_empty() { p { "Nothing: no release, set or job has this node." } }
            @for it in &why.rollouts { (account(it)) }
        }
        section #next { h2 { "What to do next" } (html::next(&why.next)) }
        section #history {
            h2 { "History, the newest first" }
            @if history.is_empty() { p { "No record has this node." } }
            @for table in &history { (html::terminal_table(table)) }
        }
    };
    screen.show(&app, &content)
}

fn account(Account { name, work, state, reasons, last_lines, .. }: &Account) -> Markup {
    html! {
        article.card.(class_of(state.tone())) data-key=(name) {
            div.heading { h3 { a href={ "/rollouts/" (name) } { (name) } } (html::standing(*state)) }
            p.faint { (work) }
            @for reason in reasons { (html::sentence(reason)) }
            @if !last_lines.is_empty() {
                h4 { "The last lines on the node" }
                pre.log tabindex="0" { (last_lines.join("\n")) }
            }
        }
    }
}
