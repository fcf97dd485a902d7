//! What gates ask: a real Prometheus, and a server that is both its target and a webhook.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::IntoResponse;
use nodeward_core::lock;
use nodeward_testkit::{Process, Tool, free_port};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// A request's `Authorization` header and body.
pub(crate) type Call = (String, String);

#[derive(Default)]
struct Path {
    /// With none, it never answers.
    answer: Option<(u16, String)>,
    calls: Vec<Call>,
}

pub(crate) struct Server {
    pub address: String,
    paths: Arc<Mutex<HashMap<String, Path>>>,
    _task: JoinSet<()>,
}

impl Server {
    pub(crate) async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, paths) =
            (listener.local_addr()?.to_string(), Arc::<Mutex<HashMap<String, Path>>>::default());
        let shared = paths.clone();
        let answer = move |uri: Uri, headers: HeaderMap, body: String| async move {
            let token = headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
            let answer = {
                let mut paths = lock(&shared);
                let path = paths.entry(uri.path().to_owned()).or_default();
                path.calls.push((token.unwrap_or_default().to_owned(), body));
                path.answer.clone()
            };
            let Some((code, body)) = answer else { return std::future::pending().await };
            let code = StatusCode::from_u16(code).unwrap_or_default();
            (code, [(header::LOCATION, "/elsewhere")], body).into_response()
        };
        let mut task = JoinSet::new();
        task.spawn(async {
            drop(axum::serve(listener, axum::Router::new().fallback(answer)).await);
        });
        Ok(Self { address, paths, _task: task })
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn answer(&self, path: &str, code: u16, body: &str) {
        lock(&self.paths).entry(path.to_owned()).or_default().answer =
            Some((code, body.to_owned()));
    }

    pub(crate) fn calls(&self, path: &str) -> Vec<Call> {
        lock(&self.paths).get(path).map(|path| path.calls.clone()).unwrap_or_default()
    }
}

pub(crate) struct Prometheus {
    pub url: String,
    pub process: Process,
    _dir: tempfile::TempDir,
}

impl Prometheus {
    /// One that scrapes `/metrics` of `target` each second. `None` after a skip.
    pub(crate) async fn start(target: &Server) -> Result<Option<Self>> {
        let Some(program) = Tool::Prometheus.or_skip().await? else { return Ok(None) };
        let (dir, address) = (tempfile::tempdir()?, format!("127.0.0.1:{}", free_port()?));
        let scrape = json!({"job_name": "shops", "scrape_interval": "1s", "static_configs": [{"targets": [target.address]}]});
        fs::write(
            dir.path().join("prometheus.yaml"),
            json!({"scrape_configs": [scrape]}).to_string(),
        )?;
        let mut command = Command::new(program);
        command
            .current_dir(&dir)
            .args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]);
        let process = Process::spawn(command.args(["--web.listen-address", &address]))?;
        process.wait_for_log("ready to receive web requests").await?;
        Ok(Some(Self { url: format!("http://{address}"), process, _dir: dir }))
    }
}
