//! The question before an action, or why it cannot be asked.

use axum::response::Response;
use http::StatusCode;
use maud::html;

use super::layout::Screen;
use crate::show::Table;
use crate::ui::App;
use crate::ui::html::{self, prose};
use crate::ui::question::Verb;

pub(in crate::ui) struct Confirmation<'a> {
    /// Such as `Pause tills`.
    pub(in crate::ui) title: &'a str,
    pub(in crate::ui) verb: Verb,
    pub(in crate::ui) effects: &'a [String],
    pub(in crate::ui) caveats: Vec<String>,
    /// For the retry of an upgrade job.
    pub(in crate::ui) plan: &'a [Table],
    /// The digest of what is asked, and the name of a new job. The answer brings them back.
    pub(in crate::ui) question: String,
    pub(in crate::ui) job: String,
    /// What the user typed in an answer that failed, and why it did.
    pub(in crate::ui) reason: &'a str,
    pub(in crate::ui) problem: Option<String>,
    pub(in crate::ui) back: &'a str,
}

pub(in crate::ui) fn confirm(app: &App, status: StatusCode, it: &Confirmation) -> Response {
    let content = html! {
        form #confirm .card method="post" {
            h1 { (it.title) "?" }
            @if let Some(problem) = &it.problem { p.banner.bad role="alert" { (prose(problem)) } }
            ul { @for effect in it.effects { li { (prose(effect)) } } }
            @for caveat in &it.caveats { p.banner.doubtful { (prose(caveat)) } }
            @for table in it.plan { (html::terminal_table(table)) }
            input type="hidden" name="question" value=(it.question);
            input type="hidden" name="job" value=(it.job);
            @if it.verb != Verb::Retry {
                label {
                    "Why? The record keeps this, with your name."
                    input type="text" name="reason" value=(it.reason) maxlength="500" autocomplete="off" autofocus;
                }
            }
            label #secret data-refused[status == StatusCode::FORBIDDEN] {
                "Paste the link that " code { "kubectl nodeward ui" } " printed. It holds the secret of this run."
                input type="password" name="secret" autocomplete="off" required;
            }
            p.actions {
                button.button.primary.(it.verb.word()) type="submit" { (it.title) }
                a.button href=(it.back) { "Cancel" }
            }
        }
    };
    Screen { status, title: it.title, ..Screen::default() }.show(app, &content)
}

pub(in crate::ui) fn refusal(
    app: &App,
    status: StatusCode,
    title: &str,
    cause: &str,
    back: &str,
) -> Response {
    let content = html! {
        h1 { (title) }
        p.banner.bad role="alert" { (prose(cause)) }
        p.actions { a.button href=(back) { "Back" } }
    };
    Screen { status, title, ..Screen::default() }.show(app, &content)
}
