//! The record of a rollout, on a real API server with simulated nodes.

mod claims;
mod history;
mod jobs;
mod kills;
mod restores;
mod size;
mod trust;
mod world;
