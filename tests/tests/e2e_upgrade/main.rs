//! Upgrades on real nodes: systemd, containerd, real kubelets and the static runner.
#![cfg(target_os = "linux")]

mod by_helm;
mod defaults;
mod edgecore;
mod host;
mod interruptions;
mod payload;
mod rollbacks;
mod site;

const OLD: &str = "v1.33.4";
const NEW: &str = "v1.34.3";
const UNDRAINED: (&str, &str) = ("allow-undrained", "true");
const UPGRADED: &str = "Successful v1.33.4>v1.34.3 Check BackUp Upgrade";
const ROLLED_BACK: &str = "Failure v1.33.4>v1.33.4 Check BackUp !Upgrade RollBack";
