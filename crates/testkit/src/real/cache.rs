//! A site's pull-through cache, whose far link is the relay.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::json;

use super::{Site, network::HUB_ADDRESS, relay};
use crate::{Process, Tool, output};

pub(super) const PORT: u16 = 5011;

/// What a [`Cache`] runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheProgram {
    /// nginx, as a caching mirror.
    Nginx,
    /// Distribution 2.8 as a proxy. It fetches each layer once for the first node, and once more for itself.
    Distribution,
}

/// It stops when it is dropped.
#[derive(Debug)]
pub struct Cache {
    _process: Process,
}

impl Cache {
    pub(super) async fn start(site: &Site, program: CacheProgram) -> Result<Self> {
        let (address, far) =
            (format!("{HUB_ADDRESS}:{PORT}"), format!("http://{HUB_ADDRESS}:{}", relay::PORT));
        let dir = site.scratch.path().join(format!("cache-{program:?}"));
        fs::create_dir_all(&dir)?;
        let [prefix, config] = [&dir, &dir.join("config")].map(|path| path.display().to_string());
        let mut process = match program {
            CacheProgram::Nginx => {
                fs::write(&config, nginx_config(&address, &far))?;
                let args = ["-p", &prefix, "-c", &config, "-e", "stderr"].map(Into::into);
                site.spawn(&Tool::Nginx.path().await?, &args, "cache")?
            }
            CacheProgram::Distribution => {
                let (http, storage) =
                    (json!({"addr": address}), json!({"filesystem": {"rootdirectory": dir}}));
                let all = json!({"version": 0.1, "http": http, "storage": storage, "proxy": {"remoteurl": far}});
                fs::write(&config, all.to_string())?;
                site.spawn(Path::new("docker-registry"), &["serve".into(), config], "cache")?
            }
        };
        let answers = async || {
            let mut curl = site.hub.command("curl");
            curl.args(["--fail", "--silent", &format!("http://{address}/v2/")]);
            output(&mut curl.into()).await.map(drop)
        };
        process.wait_until_ready(answers).await?;
        Ok(Self { _process: process })
    }

    /// The full reference of the registry's image `name`, by way of the cache.
    pub fn reference(&self, name: &str) -> String {
        format!("{HUB_ADDRESS}:{PORT}/{name}")
    }
}

fn nginx_config(address: &str, far: &str) -> String {
    let folders = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
        .map(|name| format!("{name}_temp_path {name};"));
    format!(
        "daemon off; master_process off; user root root; pid pid; error_log stderr; events {{}}
http {{
    access_log off; {}
    proxy_cache_path blobs keys_zone=blobs:1m;
    server {{
        listen {address};
        location / {{ proxy_pass {far}; }}
        location ~ /blobs/ {{ proxy_pass {far}; proxy_cache blobs; }}
    }}
}}",
        folders.join(" ")
    )
}
