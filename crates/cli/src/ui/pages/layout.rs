//! What is around every screen.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use crate::live::Gaps;
use crate::show::escape;
use crate::ui::App;
use crate::ui::html::prose;

const TABS: [(&str, &str); 5] = [
    ("Overview", "/"),
    ("Rollouts", "/rollouts"),
    ("Nodes", "/search"),
    ("Fuses", "/fuses"),
    ("Domains", "/domains"),
];

#[derive(Default)]
pub(super) struct Screen<'a> {
    pub(super) status: StatusCode,
    pub(super) title: &'a str,
    /// The address of the tab that it belongs to.
    pub(super) tab: &'a str,
    /// What is missing from it. A screen with none to give is a form, and is not kept up to date.
    pub(super) gaps: Option<&'a Gaps>,
    /// What the search box holds.
    pub(super) words: &'a str,
}

impl Screen<'_> {
    pub(super) fn show(&self, app: &App, content: &Markup) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · nodeward" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/page.css";
                    script type="module" src="/page.js" {}
                }
                body data-live[self.gaps.is_some()] {
                    a.skip href="#content" { "Skip to the content" }
                    (self.header(app))
                    p #unreachable .banner.bad role="alert" hidden {
                        "The page has lost its server, so this is out of date. Run "
                        code { "kubectl nodeward ui" } " again, and the page comes back by itself."
                    }
                    main #content tabindex="-1" {
                        div #banners role="status" {
                            @if let Some(gaps) = self.gaps {
                                @for gap in gaps.sentences() { p.banner.doubtful { (prose(&gap)) } }
                                @if let Some(notice) = app.notice() { p.banner.good { (notice) } }
                            }
                        }
                        (content)
                    }
                }
            }
        };
        // Escaping leaves the characters that reorder the text around them.
        let lines: Vec<_> = page.0.split('\n').map(escape).collect();
        (self.status, Html(lines.join("\n"))).into_response()
    }

    fn header(&self, app: &App) -> Markup {
        html! {
            header {
                a.brand href="/" { "nodeward" }
                nav aria-label="Screens" {
                    @for (name, address) in TABS {
                        a href=(address) aria-current=[(address == self.tab).then_some("page")] { (name) }
                    }
                }
                form role="search" action="/search" {
                    input #words type="search" name="q" value=(self.words) placeholder="Node, site or cause  ( / )"
                        aria-label="Search by node, site or cause";
                }
                p #identity {
                    @if let Some(user) = app.user() { (user) " at " }
                    (app.cluster.server)
                    @if app.secret.is_none() { ", read-only" }
                }
            }
        }
    }
}

pub(in crate::ui) async fn unknown(State(app): State<Arc<App>>) -> Response {
    let screen =
        Screen { status: StatusCode::NOT_FOUND, title: "No such page", ..Screen::default() };
    screen.show(
        &app,
        &html! { h1 { "No such page" } p { "Start from the " a href="/" { "overview" } "." } },
    )
}
