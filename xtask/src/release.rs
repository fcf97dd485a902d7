//! The binaries that ship: optimized and static.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use nodeward_testkit::Tool;

use crate::workspace::{self, cargo};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Binary {
    package: &'static str,
    pub(crate) name: &'static str,
}

pub(crate) const LAUNCHER: Binary = Binary { package: "nodeward", name: "nodeward" };
pub(crate) const RUNNER: Binary = Binary { package: "nodeward-runner", name: "nodeward-runner" };
pub(crate) const PLUGIN: Binary = Binary { package: "nodeward-cli", name: "kubectl-nodeward" };

pub(crate) const STATIC: &str = "-Ctarget-feature=+crt-static";
pub(crate) const ARM64: &str = "aarch64-unknown-linux-gnu";

impl Binary {
    /// Compiles the binary for a Linux target, and returns its path.
    pub(crate) async fn compile(self, target: &str) -> Result<PathBuf> {
        let mut command = cargo("rustc --locked --release");
        command.args(["--package", self.package, "--bin", self.name]);
        if target != host()? {
            command.args(["--target", target]);
            if target == ARM64 {
                prepare_for_arm64(&mut command).await?;
            }
        }
        // Only the last link needs this, so the dependencies are those of any release build.
        workspace::executable(&mut command, &[STATIC])
    }
}

/// Supplies what the user has not set up: Debian's linker, and a compiler that has the target.
async fn prepare_for_arm64(cargo: &mut Command) -> Result<()> {
    const LINKER: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
    const FLAGS: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS";
    const FEATURES: &str = "atomic_try_update,cfg_select,ptr_as_ref_unchecked";
    cargo.env(LINKER, env::var_os(LINKER).unwrap_or_else(|| "aarch64-linux-gnu-gcc".into()));
    let mut rustc = Command::new("rustc");
    let library = workspace::read(rustc.args(["--print=target-libdir", "--target", ARM64]))?;
    if !Path::new(library.trim()).exists() {
        let advice = || format!("run `rustup target add {ARM64}`");
        let rustc = Tool::Arm64Rustc.path().await.with_context(advice)?;
        // It is one release older than our `rust-version`. kube-runtime's locks use library
        // features that became stable only in ours.
        cargo.env("RUSTC", rustc).arg("--ignore-rust-version");
        cargo.env("RUSTC_BOOTSTRAP", "1").env(FLAGS, format!("-Zcrate-attr=feature({FEATURES})"));
    }
    Ok(())
}

/// This machine's target.
pub(crate) fn host() -> Result<String> {
    let tuple = workspace::read(Command::new("rustc").arg("--print=host-tuple"))?;
    Ok(tuple.trim().into())
}

/// `targets`, or this machine's if there are none.
pub(crate) fn or_host(targets: &[String]) -> Result<Vec<String>> {
    Ok(if targets.is_empty() { vec![host()?] } else { targets.to_vec() })
}
