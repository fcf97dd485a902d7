//! Upgrades on a real API server. The nodes and their runner are simulated.

mod canary;
mod claims;
mod confirmation;
mod conformance;
mod drain;
mod holds;
mod hosts;
mod outcomes;
mod preconditions;
mod refusals;
mod waves;
mod workloads;
mod world;
