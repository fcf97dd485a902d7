//! `kubectl nodeward ui` in a real browser, and `why`, on a real API server with simulated nodes.

mod actions;
mod guards;
mod screens;
mod states;
mod why;
mod world;
