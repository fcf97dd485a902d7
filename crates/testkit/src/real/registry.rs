//! Image registries that the nodes can reach.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Site, network::HUB_ADDRESS};
use crate::{Image, Process, Signal, Tool, output, process::read_log, scratch::Scratch};

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    port: u16,
    /// A user, the password, and its bcrypt hash.
    account: Option<(&'static str, &'static str, &'static str)>,
}

pub(super) const PLANS: [Plan; 3] = [
    Plan { port: 5000, account: None },
    Plan {
        port: 5001,
        account: Some((
            "first",
            "first-s3cret",
            "$2y$04$UdFFWMz4LxFvyG5bu4UamuLSdr4LPfbtcoDyr7pog5UQccmSRFva6",
        )),
    },
    Plan {
        port: 5002,
        account: Some((
            "second",
            "second:s3cret",
            "$2y$04$OxD7RfXpv48fQ4Z25xeAsOb8332q9ySsN97Ue.8rESrCtuBW2m.ye",
        )),
    },
];

impl Plan {
    pub(super) fn host(self) -> String {
        format!("{HUB_ADDRESS}:{}", self.port)
    }
}

/// A registry. It keeps its images while it is stopped.
#[derive(Debug)]
pub struct Registry {
    process: Mutex<Option<Process>>,
    plan: Plan,
    site: Arc<Site>,
}

impl Registry {
    pub(super) async fn start(site: Arc<Site>, plan: Plan) -> Result<Self> {
        let registry = Self { process: Mutex::default(), plan, site };
        registry.restart().await?;
        Ok(registry)
    }

    /// The host and port with which the references of its images begin.
    pub fn host(&self) -> String {
        self.plan.host()
    }

    /// The user and password that it demands.
    pub fn credentials(&self) -> Option<(&str, &str)> {
        self.plan.account.map(|(user, password, _)| (user, password))
    }

    /// The full reference of `name`, such as `app:1`, in this registry.
    pub fn reference(&self, name: &str) -> String {
        format!("{}/{name}", self.host())
    }

    /// Pushes an image as `name`, whose repository has two letters or more, and returns its digest.
    pub async fn push(&self, name: &str, image: &Image) -> Result<String> {
        let layout = Scratch::new()?;
        let digest = Image::write_layout(std::slice::from_ref(image), layout.path())?;
        self.push_layout(name, layout.path()).await?;
        Ok(digest)
    }

    /// Pushes the one entry of an OCI layout as `name`.
    pub async fn push_layout(&self, name: &str, layout: &Path) -> Result<()> {
        self.crane(&["push", &layout.display().to_string(), &self.reference(name)]).await
    }

    /// Stops the registry.
    pub fn stop(&self) {
        self.process().take();
    }

    /// Suspends the registry: it takes connections and never answers, until [`thaw`](Self::thaw).
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Lets a frozen registry go on.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Its log, which has a line for every request since the cluster started.
    pub fn log(&self) -> String {
        read_log(&self.site.logs.join(format!("{}.log", self.name())))
    }

    /// The user of each login that a node has offered it, right or wrong, in order.
    pub fn logins(&self) -> Vec<String> {
        let user = |line: &str| {
            let entry: Value = serde_json::from_str(line).ok()?;
            entry["http.request.useragent"].as_str().filter(|agent| !agent.starts_with("crane"))?;
            let user = match entry["msg"].as_str()? {
                // The line names no user, and there is only one.
                "authorized request" => self.credentials().map(|(user, _)| user),
                other => other.strip_prefix("error authenticating user")?.split('"').nth(1),
            };
            user.map(str::to_owned)
        };
        self.log().lines().filter_map(user).collect()
    }

    /// Starts the registry afresh, and waits until it answers.
    pub async fn restart(&self) -> Result<()> {
        self.stop();
        let dir = self.site.scratch.path().join(self.name());
        fs::create_dir_all(&dir)?;
        let mut config = json!({
            "version": 0.1,
            "http": {"addr": self.host()},
            "storage": {"filesystem": {"rootdirectory": dir}},
            "log": {"level": "error"},
        });
        let mut auths = json!({});
        if let Some((user, password, hash)) = self.plan.account {
            fs::write(dir.join("htpasswd"), format!("{user}:{hash}\n"))?;
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": dir.join("htpasswd")}});
            config["log"] = json!({"level": "info", "formatter": "json"});
            auths[self.host()] = json!({"username": user, "password": password});
        }
        fs::write(dir.join("config.json"), json!({"auths": auths}).to_string())?;
        fs::write(dir.join("registry.yml"), config.to_string())?;

        let args = ["serve".into(), format!("{}/registry.yml", self.name())];
        let mut process = self.site.spawn(Path::new("docker-registry"), &args, &self.name())?;
        process.wait_until_ready(async || self.crane(&["catalog", &self.host()]).await).await?;
        *self.process() = Some(process);
        Ok(())
    }

    async fn crane(&self, args: &[&str]) -> Result<()> {
        let mut command = self.site.hub.command(Tool::Crane.path().await?);
        command.env("DOCKER_CONFIG", self.site.scratch.path().join(self.name()));
        command.arg("--insecure").args(args);
        output(&mut command.into()).await.map(drop)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        self.process().as_mut().context("the registry is stopped")?.signal(signal)
    }

    fn name(&self) -> String {
        format!("registry-{}", self.plan.port)
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().expect("no holder of the lock panics")
    }
}
