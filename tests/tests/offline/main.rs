//! Dark sites, gates, windows and people's actions, on a real API server with simulated nodes.

mod actions;
mod clocks;
mod errors;
mod gates;
mod limits;
mod manual;
mod misjudged;
mod servers;
mod silence;
mod world;
