//! Pre-pull and the job engine on a real API server. The nodes are simulated.

mod disks;
mod input;
mod lifecycle;
mod long_lists;
mod policies;
mod pulls;
mod refusals;
mod secrets;
mod seeds;
mod socket;
mod tags;
mod takeover;
mod upstream;
mod world;
