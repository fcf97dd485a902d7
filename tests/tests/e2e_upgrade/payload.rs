//! Payload images, which hold an agent and nothing else.

use std::fs;

use anyhow::Result;
use nodeward_testkit::real::Registry;
use nodeward_testkit::{Image, Tool};
use nodeward_tests::binary;
use serde_json::{Value, json};

use crate::NEW;

/// Pushes a kubelet payload for [`NEW`], and returns its repository.
pub(crate) async fn push(registry: &Registry, name: &str, kubelet: Vec<u8>) -> Result<String> {
    registry.push(&format!("{name}:{NEW}"), &image(kubelet)).await?;
    Ok(registry.reference(name))
}

pub(crate) fn image(kubelet: Vec<u8>) -> Image {
    Image::new().file("/usr/local/bin/kubelet", kubelet, 0o755)
}

pub(crate) async fn real(kubelet: Tool) -> Result<Vec<u8>> {
    Ok(fs::read(kubelet.path().await?)?)
}

/// The stand-in agent with its orders. It passes the trial run for [`NEW`], or their `version`.
pub(crate) fn stand_in(mut orders: Value) -> Result<Vec<u8>> {
    if orders["version"].is_null() {
        orders["version"] = json!(NEW);
    }
    let mut program = fs::read(binary("stand-in-agent")?)?;
    program.extend(format!("\n{orders}").bytes());
    Ok(program)
}

/// An agent that passes the trial run, and exits as soon as it is started.
pub(crate) fn exiting() -> Result<Vec<u8>> {
    stand_in(json!({"exitAfterSeconds": 0}))
}
