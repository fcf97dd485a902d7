//! The arm64 launcher and runner, under `qemu-user`. The kernel, systemd and the kubelets are this
//! machine's own.

use std::fs;

use anyhow::Result;
use nodeward_testkit::Tool;
use nodeward_testkit::real::{Arm64Emulation, Machine};

use crate::site::Site;
use crate::steps::Steps;
use crate::{NEW, OLD, ROLLED_BACK, UPGRADED, host, payload};

/// In an ELF header.
const MACHINE: (usize, u8) = (18, 0xb7);

#[tokio::test]
#[ignore = "only in a full run"]
async fn the_arm64_build_rolls_back_and_upgrades() -> Result<()> {
    let _emulation = Arm64Emulation::start().await?;
    let site = Site::without_controller("upgrade-arm64", &[Machine::default()]).await?;
    site.start_controller_of("ARM64").await?;
    let node = &site.nodes()[0];

    let image = payload::push(site.registry(), "exiting", payload::exiting()?).await?;
    let job = site.job("exiting", node, &image, "plain").await?;
    job.fails().await?;
    job.node(node.name()).await?.assert(ROLLED_BACK, &["the stand-in gives up"]);
    host::is_left_at(&job, node, OLD).await?;

    let image = payload::push(site.registry(), "good", payload::real(Tool::Kubelet).await?).await?;
    let mut steps = Steps::hold(node).await?;
    let job = site.job("good", node, &image, "plain").await?;
    steps.pass("nodeward-trial: Accepted").await?;
    steps.pass("installing /usr/bin/kubelet").await?;
    assert_eq!(fs::read(node.path("/usr/bin/.nodeward-runner")?)?[MACHINE.0], MACHINE.1);
    steps.release()?;
    job.succeeds().await?;
    job.node(node.name()).await?.assert(UPGRADED, &[]);
    host::is_left_at(&job, node, NEW).await.map(drop)
}
