//! The web page: its server, its routes and its actions.

mod act;
mod app;
mod guard;
mod html;
mod pages;
mod peer;
mod question;
mod refreshed;

pub(crate) use app::App;
pub(crate) use guard::Secret;
