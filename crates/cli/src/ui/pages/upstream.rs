//! Fluid's fuses and Kuscia's Domains, in the tables that `fuses` and `domains` print.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::response::Response;
use http::StatusCode;
use maud::{Markup, html};
use nodeward_fuse_label::{FuseSummary, Mount};

use super::Paging;
use super::layout::Screen;
use crate::commands::domains::Listing;
use crate::commands::fuses::{Runtimes, Scope, consumer_table};
use crate::live::{Gap, Gaps};
use crate::show::{Table, View, ViewFlag};
use crate::ui::App;
use crate::ui::app::PATIENCE;
use crate::ui::html::{self, address};

const PAGE_SIZE: usize = 200;
const NO_FLUID: &str = "No Fluid runtime has fuses here. They show as soon as one does.";

pub(in crate::ui) async fn fuses(
    State(app): State<Arc<App>>,
    Query(paging): Query<Paging>,
) -> Response {
    let polled = app.fuses(PATIENCE).await;
    let content = match (*polled).as_ref().map(|it| &it.list[..]) {
        Ok([]) => html! { p { (NO_FLUID) } },
        Ok(list) => {
            let overview = Runtimes { list, scope: Scope::Cluster }.tables(ViewFlag::BRIEF);
            let suffers = |mount| matches!(mount, Mount::Dead | Mount::Blocked | Mount::MaybeDead);
            let pods =
                list.iter().flat_map(FuseSummary::consumers).filter(|pod| suffers(pod.mount));
            let sufferers = consumer_table(pods);
            html! {
                (omissions(list))
                @for table in &overview { (html::terminal_table(table)) }
                section #suffering {
                    h2 { "Workloads that suffer" }
                    @if sufferers.rows.is_empty() { p { "No Pod is known to have a dead or blocked mount." } }
                    @else { (paged(sufferers, "/fuses", paging.page)) }
                }
            }
        }
        Err(gap) => lack(gap, "Fluid's runtimes and their Pods", "fuse-viewer", NO_FLUID),
    };
    let content = html! {
        @if (*polled).as_ref().is_ok_and(|it| it.is_partial) {
            p.banner.doubtful {
                "You may not list the runtimes of all namespaces, so these are the ones of "
                code { (app.cluster.namespace) } ". For another namespace, start the page with " code { "-n" } "."
            }
        }
        (content)
    };
    show(&app, "Fuses", "/fuses", StatusCode::OK, &content)
}

pub(in crate::ui) async fn runtime(
    State(app): State<Arc<App>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    let (polled, title) = (app.fuses(PATIENCE).await, format!("{namespace}/{name}"));
    let is_meant = |it: &&FuseSummary| it.namespace == namespace && it.name == name;
    let found = (*polled).as_ref().map(|all| all.list.iter().find(is_meant));
    let content = match found {
        Ok(Some(runtime)) => {
            let list = std::slice::from_ref(runtime);
            let tables = Runtimes { list, scope: Scope::Runtime }.tables(ViewFlag::BRIEF);
            let has_dead = runtime.consumers().any(|pod| pod.mount == Mount::Dead);
            html! {
                (omissions(list))
                @for table in &tables { (html::terminal_table(table)) }
                @if has_dead {
                    p { "To restart the Pods whose mounts are dead:" }
                    pre.command tabindex="0" {
                        "kubectl nodeward fuses " (runtime.name) " -n " (runtime.namespace) " --restart-consumers" (app.flags)
                    }
                }
            }
        }
        Ok(None) => {
            html! { p { "There is no such runtime with fuses. " a href="/fuses" { "See all" } "." } }
        }
        Err(gap) => lack(gap, "Fluid's runtimes and their Pods", "fuse-viewer", NO_FLUID),
    };
    let status = if matches!(found, Ok(None)) { StatusCode::NOT_FOUND } else { StatusCode::OK };
    show(&app, &title, "/fuses", status, &content)
}

pub(in crate::ui) async fn domains(
    State(app): State<Arc<App>>,
    Query(paging): Query<Paging>,
) -> Response {
    const NONE: &str = "The cluster has no Kuscia Domain. They show here as soon as it has one.";
    let content = match app.domains().await.as_deref() {
        Ok([]) => html! { p { (NONE) } },
        Ok(all) => html! {
            @for table in Listing::of(all.to_vec()).tables(usize::MAX) { (paged(table, "/domains", paging.page)) }
        },
        Err(gap) => lack(gap, "Kuscia's Domains", "domain-viewer", NONE),
    };
    show(&app, "Domains", "/domains", StatusCode::OK, &content)
}

fn show(app: &App, title: &str, tab: &str, status: StatusCode, content: &Markup) -> Response {
    let screen = Screen { status, title, tab, gaps: Some(&Gaps::default()), ..Screen::default() };
    screen.show(app, &html! { h1 { (title) } (content) })
}

fn paged(Table { headings, rows }: Table, path: &str, page: Option<usize>) -> Markup {
    let (rows, page, pages) = html::paginate(&rows, PAGE_SIZE, page);
    html! {
        (html::terminal_table(&Table { headings, rows: rows.to_vec() }))
        (html::pager(page, pages, |page| address(path, [("page", page)])))
    }
}

fn omissions(list: &[FuseSummary]) -> Markup {
    let all = list.first().into_iter().flat_map(|runtime| &runtime.omissions);
    html! { @for omission in all { p.banner.doubtful { "Some consumers may be missing: " (omission) } } }
}

fn lack(gap: &Gap, what: &str, role: &str, when_none: &str) -> Markup {
    html! {
        @match gap {
            Gap::NoCrd => p { (when_none) },
            Gap::Forbidden => p.banner.doubtful {
                "You may not list " (what) ". Ask an administrator for the role nodeward-" (role) "."
            },
            other => p.banner.doubtful { (html::prose(&other.sentence(what))) },
        }
    }
}
