//! Running arm64 programs on another processor.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{Process, scratch::Deferred};

const QEMU: &str = "/usr/bin/qemu-aarch64-static";
const FORMATS: &str = "/proc/sys/fs/binfmt_misc";
/// The start of an arm64 executable, and the bits of it that count.
const MAGIC: &str = r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00";
const MASK: &str =
    r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff";

/// While it lives, the kernel runs arm64 programs through Debian's `qemu-user-static`. That holds
/// for the whole machine, and so for its nodes and their containers.
#[derive(Debug)]
pub struct Arm64Emulation {
    _removal: Deferred,
    _mount: Process,
}

impl Arm64Emulation {
    /// Registers the emulator.
    pub async fn start() -> Result<Self> {
        ensure!(Path::new(QEMU).exists(), "{QEMU} is missing: install qemu-user-static");
        let script = format!("mount -t binfmt_misc formats {FORMATS} && exec sleep infinity");
        let mut mount =
            Process::spawn(Command::new("unshare").args(["--mount", "sh", "-c", &script]))?;
        let formats = format!("/proc/{}/root{FORMATS}", mount.id());
        let name = format!("nodeward-{:08x}", rand::random::<u32>());
        // With `F` the kernel opens the emulator now, and needs none inside a container.
        let entry = format!(":{name}:M::{MAGIC}:{MASK}:{QEMU}:F");
        let register = async || fs::write(format!("{formats}/register"), &entry).context(FORMATS);
        mount.wait_until_ready(register).await?;
        let removal =
            Deferred::new(["sh", "-c", r#"echo -1 > "$0""#, &format!("{formats}/{name}")])?;
        Ok(Self { _removal: removal, _mount: mount })
    }
}
