//! Pre-pull and the job engine on a real API server. The nodes are simulated.

mod disks;
mod input;
mod lifecycle;
mod policies;
mod pulls;
mod refusals;
mod secrets;
mod tags;
mod takeover;
mod upstream;
mod world;
