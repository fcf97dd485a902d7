//! Whole files, each with its mode, its owner and the units that read it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{Access, Change, Content, Daemon, Draft};
use crate::host::Host;
use crate::transaction::ledger::{self, HeldFile};
use crate::transaction::{STATE_FOLDER, files, restore, systemd};
use crate::{HostFile, Settings, VETO_FILE};

const NEW_FILE: Access = Access { mode: 0o644, owner: (0, 0) };
const SET_ID: u32 = 0o6000;
/// Nothing there could be put back.
const NO_FILES: [&str; 3] = ["/dev", "/proc", "/sys"];

pub(super) struct Files<'a>(pub &'a Settings);

impl Change for Files<'_> {
    fn add_to(&self, daemon: &Daemon, draft: &mut Draft) -> Result<()> {
        let (host, Settings { owner, is_job, .. }) = (daemon.host, self.0);
        let mut wanted = Vec::new();
        for file in &self.0.files {
            let target = confine(host, file)?;
            ensure!(
                !wanted.contains(&target),
                "{} is named twice, through a link",
                target.display()
            );
            hold(daemon, owner, file, &target, draft)?;
            wanted.push(target);
        }
        let is_dropped = |path: &PathBuf, held: &mut HeldFile| {
            !is_job && held.owner == *owner && !wanted.contains(path)
        };
        let dropped: Vec<_> = draft.ledger.files.extract_if(.., is_dropped).collect();
        dropped.into_iter().try_for_each(|(path, held)| give_back(daemon, path, held, draft))
    }
}

/// The file's path with no link in it, if that is still where it is allowed.
fn confine(host: &dyn Host, HostFile { path, under, .. }: &HostFile) -> Result<PathBuf> {
    let target = files::resolve(host, path.as_ref())?;
    for allowed in under {
        // Whoever allows a folder means the place that it leads to. A single file must be itself.
        let root = Path::new(allowed);
        let root = if path == allowed {
            files::resolve_folder(host, files::folder_of(root))?
                .join(root.file_name().unwrap_or_default())
        } else {
            files::resolve_folder(host, root)?
        };
        ensure!(
            target.starts_with(root),
            "a link leads from {path} to {}, which is outside {allowed}",
            target.display()
        );
    }
    let own = files::resolve_folder(host, STATE_FOLDER.as_ref())?;
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let is_ours = target.starts_with(own)
        || target.starts_with("/run/nodeward")
        || target == Path::new(VETO_FILE)
        || name.contains(".nodeward-")
        || target.to_string_lossy().contains(crate::transaction::GUARD_UNIT);
    ensure!(!is_ours, "{path} belongs to nodeward itself");
    ensure!(
        !NO_FILES.iter().any(|it| target.starts_with(it)),
        "{path} is the kernel's, and on no disk"
    );
    Ok(target)
}

fn hold(
    daemon: &Daemon,
    owner: &str,
    file: &HostFile,
    target: &Path,
    draft: &mut Draft,
) -> Result<()> {
    let (host, present) = (daemon.host, Access::of(daemon.host, target));
    let Access { mode, owner: ids } = present.unwrap_or(NEW_FILE);
    ensure!(mode & SET_ID == 0, "{} has a set-id bit, and so is not replaced", target.display());
    if let Some(held) = draft.ledger.keys.iter().find(|held| held.file == target) {
        bail!(
            "the release {} keeps keys in {}, so it cannot be written whole",
            held.owner,
            target.display()
        );
    }
    let ids = file.owner.as_ref().map_or(Ok(ids), |owner| owner_ids(host, owner, ids.1))?;
    let access = Access { mode: file.mode.unwrap_or(mode), owner: ids };
    let folders = files::missing_folders(host, target);
    let held = HeldFile {
        owner: owner.into(),
        existed: present.is_some(),
        restart: Vec::new(),
        folders: Vec::new(),
    };
    let held = draft.ledger.files.entry(target.into()).or_insert(held);
    (held.owner, held.restart) = (owner.into(), file.restart.clone());
    held.folders.extend(
        folders.iter().filter(|it| !held.folders.contains(it)).cloned().collect::<Vec<_>>(),
    );

    let new_access = Some(access).filter(|it| present != Some(*it));
    if new_access.is_none() && files::has_content(host, target, &file.content) {
        return Ok(());
    }
    for unit in &file.restart {
        // Or restarting `systemd-reboot.service` would be a way around `--allow-reboot`.
        ensure!(
            systemd::is_active(host, unit),
            "{unit} is not active, and only an active unit is restarted"
        );
    }
    draft.restarts.extend(file.restart.iter().cloned().chain(reader(daemon, target)?));
    draft.folders.extend(folders);
    draft.write(target.into(), Content::Text(file.content.clone(), new_access))
}

fn give_back(daemon: &Daemon, path: PathBuf, held: HeldFile, draft: &mut Draft) -> Result<()> {
    let (host, original) = (daemon.host, ledger::original_of(&path));
    ensure!(
        files::resolve(host, &path)? == path,
        "a link has taken the place of {}",
        path.display()
    );
    draft.folders.extend(held.folders);
    let content = match held.existed {
        true if restore::is_same(host, &original, &path) => return Ok(()),
        true => Content::Copy(original),
        false if files::exists(host, &path) => Content::Absent,
        false => return Ok(()),
    };
    if held.existed {
        draft.folders.extend(files::missing_folders(host, &path));
    }
    let active = held.restart.into_iter().filter(|unit| systemd::is_active(host, unit));
    draft.restarts.extend(active.chain(reader(daemon, &path)?));
    draft.write(path, content)
}

/// The profile's unit, if it starts from this file. Left running, it would meet the file at some later
/// start, with no guard beside it.
fn reader(Daemon { host, profile, .. }: &Daemon, path: &Path) -> Result<Option<String>> {
    let unit = &profile.unit;
    let of_unit = systemd::files_of(*host, unit)?;
    let patterns = || profile.config_paths().chain(of_unit.iter().filter_map(|it| it.to_str()));
    let folder = files::folder_of(path);
    // systemd lists a drop-in, or a unit file that hides another, only once it exists.
    let is_new_to_systemd = systemd::is_in_its_folders(path)
        && (path.ends_with(unit)
            || folder.ends_with(format!("{unit}.d"))
            || folder.ends_with("service.d"));
    let is_read = is_new_to_systemd
        || patterns().any(|pattern| files::fits(*host, pattern, path))
        || files::all_matching(*host, patterns())?.contains(path);
    Ok(is_read.then(|| unit.clone()))
}

/// As `chown` reads it. With no group, the file keeps `group`.
fn owner_ids(host: &dyn Host, owner: &str, group: u32) -> Result<(u32, u32)> {
    let id = |name: &str, table: &str| {
        if let Ok(number) = name.parse() {
            return Ok(number);
        }
        let lines = files::read(host, table.as_ref())?.unwrap_or_default();
        let line = lines.lines().find(|line| line.split(':').next() == Some(name));
        line.and_then(|line| line.split(':').nth(2)?.parse().ok())
            .with_context(|| format!("{table} has no {name}"))
    };
    match owner.split_once(':') {
        Some((user, group)) => Ok((id(user, "/etc/passwd")?, id(group, "/etc/group")?)),
        None => Ok((id(owner, "/etc/passwd")?, group)),
    }
}
