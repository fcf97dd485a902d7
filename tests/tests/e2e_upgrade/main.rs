//! Upgrades on real nodes: systemd, containerd, real kubelets and the static runner.
//!
//! A test that is marked as ignored runs with `cargo xtask e2e --full`.
#![cfg(target_os = "linux")]

mod arm64;
mod attempt;
mod bad_disks;
mod by_helm;
mod changes;
mod defaults;
mod edgecore;
mod host;
mod interruptions;
mod kubeedge;
mod payload;
mod power_cuts;
mod rehearsals;
mod release_0_1;
mod releases;
mod rollbacks;
#[path = "../offline/servers.rs"]
#[expect(dead_code, reason = "the other suite uses more of it")]
mod servers;
mod site;
mod steps;
mod workloads;

const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";
const UNDRAINED: (&str, &str) = ("allow-undrained", "true");
const UPGRADED: &str = "Successful v1.33.4>v1.34.3 Check BackUp Upgrade";
const ROLLED_BACK: &str = "Failure v1.33.4>v1.33.4 Check BackUp !Upgrade RollBack";
const REFUSED: &str = "Failure v1.33.4>v1.33.4 !Check";
