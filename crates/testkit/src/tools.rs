//! Finding the programs that tests run.

mod envtest;

use std::{
    env,
    fs::{self, File},
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::{output, skip};

/// A program that tests run.
///
/// It comes from the folder in `KUBEBUILDER_ASSETS` if it is there, else from conda-forge if
/// `micromamba` is on the `PATH`, else from the envtest archive, which holds only etcd,
/// kube-apiserver and kubectl. Downloads are kept in `nodeward` under the user's cache folder.
/// Failing those, helm, crane and promtool come from the `PATH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tool {
    /// `etcd`.
    Etcd,
    /// `kube-apiserver`.
    ApiServer,
    /// `kube-controller-manager`.
    ControllerManager,
    /// `kube-scheduler`.
    Scheduler,
    /// `kubectl`.
    Kubectl,
    /// `kubelet` 1.34.3.
    Kubelet,
    /// `kubelet` 1.33.4, to upgrade from.
    OldKubelet,
    /// `helm`.
    Helm,
    /// `crane`.
    Crane,
    /// `nginx`.
    Nginx,
    /// `promtool`, which conda-forge lacks.
    Promtool,
    /// `prometheus`, likewise.
    Prometheus,
    /// `chromium`, likewise.
    Chromium,
    /// `chromedriver`, likewise.
    ChromeDriver,
    /// `lua` 5.1, the language of Argo CD's health checks.
    Lua,
    /// `rustc` 1.94 with the standard library for `aarch64-unknown-linux-gnu`.
    Arm64Rustc,
}

impl Tool {
    /// The program's path, after downloading it if need be.
    pub async fn path(self) -> Result<PathBuf> {
        self.find().await?.with_context(|| self.missing())
    }

    /// The program's path, or `None` after a [`skip`] if no source has it.
    pub async fn or_skip(self) -> Result<Option<PathBuf>> {
        let path = self.find().await?;
        if path.is_none() {
            skip(&self.missing());
        }
        Ok(path)
    }

    /// The program's name, and the conda-forge packages that make it up, if there are any.
    fn source(self) -> (&'static str, Option<&'static str>) {
        const SERVER: &str = "kubernetes-server=1.34.3";
        let (name, package) = match self {
            Self::Etcd => ("etcd", "etcd=3.4.16"),
            Self::ApiServer => ("kube-apiserver", SERVER),
            Self::ControllerManager => ("kube-controller-manager", SERVER),
            Self::Scheduler => ("kube-scheduler", SERVER),
            Self::Kubelet => ("kubelet", SERVER),
            Self::OldKubelet => ("kubelet", "kubernetes-node=1.33.4"),
            Self::Kubectl => ("kubectl", "kubernetes-client=1.34.3"),
            Self::Helm => ("helm", "kubernetes-helm=4.2.0"),
            Self::Crane => ("crane", "crane=0.21.6"),
            Self::Arm64Rustc => ("rustc", "rust=1.94.0 rust-std-aarch64-unknown-linux-gnu=1.94.0"),
            Self::Nginx => ("nginx", "nginx=1.31.1"),
            Self::Lua => ("lua", "lua=5.1.5"),
            Self::Chromium => return ("chromium", None),
            Self::ChromeDriver => return ("chromedriver", None),
            Self::Promtool => return ("promtool", None),
            Self::Prometheus => return ("prometheus", None),
        };
        (name, Some(package))
    }

    fn missing(self) -> String {
        match self.source() {
            (name, Some(package)) => {
                format!("{name} is missing: put micromamba on the PATH, and it installs {package}")
            }
            (name, None) => format!("{name} is not on the PATH"),
        }
    }

    async fn find(self) -> Result<Option<PathBuf>> {
        let (name, package) = self.source();
        if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|dir| !dir.is_empty())
            && let Some(path) = self.among_assets(Path::new(&assets))?
        {
            return Ok(Some(path));
        }
        if let (Some(micromamba), Some(package)) = (on_path("micromamba"), package) {
            let install = async |prefix: &Path| {
                let mut command = Command::new(&micromamba);
                command.args(["create", "--yes", "--quiet", "--override-channels"]);
                command.args(["--channel", "conda-forge"]).args(package.split(' ')).arg("--prefix");
                output(command.arg(prefix)).await.map(drop)
            };
            let prefix = cached(&package.replace(['=', ' '], "-"), install).await?;
            return Ok(Some(prefix.join("bin").join(name)));
        }
        if self.is_in_envtest() {
            return Ok(Some(envtest::folder().await?.join(name)));
        }
        Ok(on_path(name).filter(|_| package.is_none() || matches!(self, Self::Helm | Self::Crane)))
    }

    fn is_in_envtest(self) -> bool {
        matches!(self, Self::Etcd | Self::ApiServer | Self::Kubectl)
    }

    /// A folder that lacks one of envtest's programs is a mistake, which a download would hide.
    fn among_assets(self, assets: &Path) -> Result<Option<PathBuf>> {
        let path = path::absolute(assets.join(self.source().0))?;
        ensure!(
            path.is_file() || !self.is_in_envtest(),
            "KUBEBUILDER_ASSETS is set, but there is no {}",
            path.display()
        );
        // The two kubelets share a name, so a folder of programs cannot tell them apart.
        let is_kubelet = matches!(self, Self::Kubelet | Self::OldKubelet);
        Ok(Some(path).filter(|path| path.is_file() && !is_kubelet))
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// The folder `name` in the user's cache, which `fill` creates unless a run before this one did.
pub(crate) async fn cached(
    name: &str,
    fill: impl AsyncFnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let home = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no cache folder: set HOME or XDG_CACHE_HOME")?;
    cached_in(&home.join("nodeward"), name, fill).await
}

async fn cached_in(
    cache: &Path,
    name: &str,
    fill: impl AsyncFnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let (dir, done) = (cache.join(name), cache.join(format!("{name}.done")));
    let complete = || done.exists() && dir.exists();
    if complete() {
        return Ok(dir);
    }
    fs::create_dir_all(cache).with_context(|| format!("creating {}", cache.display()))?;
    // One lock for all entries, as micromamba's own cache is shared between them.
    let lock = File::create(cache.join("lock"))?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if !complete() {
        eprintln!("installing {name} in {}", cache.display());
        fs::remove_file(&done).ok();
        fs::remove_dir_all(&dir).ok();
        fill(&dir).await.with_context(|| format!("installing {name}"))?;
        File::create(&done)?;
    }
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_folder_of_assets_must_hold_envtests_programs_and_may_hold_others() -> Result<()> {
        let assets = tempfile::tempdir()?;
        for name in ["etcd", "helm"] {
            File::create(assets.path().join(name))?;
        }
        let find = |tool: Tool| tool.among_assets(assets.path());
        assert_eq!(find(Tool::Etcd)?, Some(assets.path().join("etcd")));
        assert_eq!(find(Tool::Helm)?, Some(assets.path().join("helm")));
        assert_eq!(find(Tool::ControllerManager)?, None);
        let error = find(Tool::ApiServer).unwrap_err().to_string();
        assert!(error.contains("KUBEBUILDER_ASSETS") && error.ends_with("kube-apiserver"));
        Ok(())
    }

    #[tokio::test]
    async fn an_entry_is_filled_once_and_a_broken_fill_leaves_no_trace() -> Result<()> {
        let cache = tempfile::tempdir()?;
        let broken = async |dir: &Path| {
            fs::create_dir_all(dir.join("half"))?;
            anyhow::bail!("the link dropped")
        };
        assert!(cached_in(cache.path(), "tool", broken).await.is_err());

        let fills = Cell::new(0);
        let fill = async |dir: &Path| {
            fills.set(fills.get() + 1);
            tokio::task::yield_now().await;
            Ok(fs::create_dir(dir)?)
        };
        let callers = (0..4).map(|_| cached_in(cache.path(), "tool", fill));
        let dirs = futures::future::try_join_all(callers).await?;
        assert_eq!(fills.get(), 1);
        assert!(!dirs[0].join("half").exists());
        Ok(())
    }
}
