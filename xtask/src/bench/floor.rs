//! The floor: one node's Pod writes and status reports, recorded, and then sent for every node by
//! a client that decides nothing and waits for nobody.

use std::time::Instant;

use anyhow::{Result, ensure};
use http::{Method, Request};
use nodeward_testkit::proxy::Exchange;
use serde_json::{Value, json};

use super::site::{Site, node_name};

/// The node and the version in a recording.
pub(super) const NODE: &str = "rehearsal-node";
pub(super) const VERSION: &str = "v1.33.5";
/// Stands for the node's number in the name of a Pod.
const NUMBER: &str = "NUMBER";

pub(super) struct Script(Vec<Line>);

struct Line {
    method: Method,
    path: String,
    content_type: String,
    body: String,
}

impl Script {
    /// Leaves out the job's status, Events and Node claims: those are the controller's own cost.
    pub(super) fn of(recording: &[Exchange]) -> Result<Self> {
        let mut lines: Vec<Line> = Vec::new();
        for request in recording {
            let has_succeeded = request.answer.is_some_and(|code| code < 300);
            if request.method == Method::GET || !has_succeeded {
                continue;
            }
            let mut body: Value = serde_json::from_slice(&request.body)?;
            let mut path = request.path.clone();
            match (&request.method, path.split_once("/pods/")) {
                (&Method::POST, _) if path.ends_with("/pods") => {
                    let name = body["metadata"]["name"].as_str().unwrap_or_default();
                    body["metadata"]["name"] = json!(format!("{NUMBER}-{name}"));
                }
                (_, Some((namespace, pod))) => {
                    path = format!("{namespace}/pods/{NUMBER}-{pod}");
                    // These name the UID of the recorded Pod.
                    if let Some(fields) = body.as_object_mut() {
                        fields.retain(|field, _| field != "metadata" && field != "preconditions");
                    }
                }
                (&Method::PATCH, _) if body["status"]["nodeInfo"].is_object() => {}
                _ => continue,
            }
            // A Pod that has not ended takes two deletes that differ: ours and its kubelet's.
            let body = body.to_string();
            let is_repeat = |line: &Line| {
                line.method == Method::DELETE && line.path == path && line.body == body
            };
            if !lines.iter().any(is_repeat) {
                lines.push(Line {
                    method: request.method.clone(),
                    path,
                    content_type: request.content_type.clone(),
                    body,
                });
            }
        }
        let script = Self(lines);
        ensure!(script.pods() > 0, "the rehearsal created no Pod");
        Ok(script)
    }

    pub(super) fn pods(&self) -> usize {
        self.0.iter().filter(|line| line.method == Method::POST).count()
    }

    pub(super) fn requests(&self) -> usize {
        self.0.len()
    }

    /// Plays it for every node, and gives the seconds that it took. Nodes report `version`.
    /// The Pods stay bound to [`NODE`], which is gone, so no simulated kubelet answers them.
    pub(super) async fn play(&self, site: &Site, version: &str) -> Result<f64> {
        let start = Instant::now();
        site.for_each_node(async |number| {
            let (name, number) = (node_name(number), number.to_string());
            for line in &self.0 {
                let body = line.body.replace(NUMBER, &number).replace(VERSION, version);
                let request = Request::builder()
                    .method(&line.method)
                    .uri(line.path.replace(NUMBER, &number).replace(NODE, &name))
                    .header("content-type", &line.content_type);
                let request = request.body(body.into())?;
                site.client().request_text(request).await?;
            }
            Ok(())
        })
        .await?;
        Ok(start.elapsed().as_secs_f64())
    }
}
