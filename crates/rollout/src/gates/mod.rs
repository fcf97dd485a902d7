//! What the gates read: a node's Pods, and the answers of Prometheus and of webhooks. The planner
//! says when, and what follows.

mod endpoints;
mod prometheus;
mod workloads;

use futures::future::join_all;
use http::{Request, StatusCode, header};
use nodeward_api::Owner;
use nodeward_core::task::{JobStatus, Outcome};
use nodeward_core::text;
use serde_json::{Value, json};

use crate::policy::RemoteGate;
pub use endpoints::GateEndpoints;
use endpoints::Reply;
pub(crate) use workloads::{WorkloadState, list_workloads};

const LONGEST_QUOTE: usize = 300;
const MOST_NODES_NAMED: usize = 1000;

/// What a gate says. Each text names the gate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Answer {
    Passed,
    /// It has measured nothing, so the rollout waits.
    Unknown(String),
    Failed(String),
}

/// What a webhook is told of the wave that soaks.
pub(crate) fn about(job: &Owner, rollout: &str, wave: usize, status: &JobStatus) -> Value {
    let changed = status.nodes().iter().filter(|node| {
        node.outcome() == Some(Outcome::Succeeded)
            && node.wave.is_some_and(|it| it as usize >= wave)
    });
    let names: Vec<_> = changed.clone().map(|node| &node.name).take(MOST_NODES_NAMED).collect();
    json!({
        "kind": job.kind, "name": job.name, "rollout": rollout, "wave": wave,
        "nodeCount": changed.count(), "nodes": names,
    })
}

/// The worst of the gates' answers. Webhooks are sent `about`.
pub(crate) async fn ask(endpoints: &GateEndpoints, gates: &[RemoteGate], about: &Value) -> Answer {
    let ask_one = async |gate: &RemoteGate| {
        let answer = match &gate.query {
            Some(threshold) => {
                let reply = endpoints.send(&gate.url, prometheus::request(&gate.url, threshold));
                reply.await.map(|reply| prometheus::judge(&reply, threshold))
            }
            None => endpoints
                .send(&gate.url, webhook_request(&gate.url, about))
                .await
                .map(judge_webhook),
        };
        match answer.unwrap_or_else(Answer::Unknown) {
            Answer::Passed => Answer::Passed,
            Answer::Unknown(why) => Answer::Unknown(format!("{}, which {why}", gate.name)),
            Answer::Failed(why) => Answer::Failed(format!("{} failed: it {why}", gate.name)),
        }
    };
    join_all(gates.iter().map(ask_one)).await.into_iter().max().unwrap_or(Answer::Passed)
}

fn webhook_request(url: &str, about: &Value) -> http::Result<Request<Vec<u8>>> {
    let request = Request::post(url).header(header::CONTENT_TYPE, "application/json");
    request.body(about.to_string().into_bytes())
}

/// Only an answer about the rollout fails it. One about the server or the request says nothing.
fn judge_webhook(reply: Reply) -> Answer {
    const NO_VERDICT: [StatusCode; 7] = [
        StatusCode::UNAUTHORIZED,
        StatusCode::FORBIDDEN,
        StatusCode::NOT_FOUND,
        StatusCode::METHOD_NOT_ALLOWED,
        StatusCode::REQUEST_TIMEOUT,
        StatusCode::TOO_EARLY,
        StatusCode::TOO_MANY_REQUESTS,
    ];
    let Reply { status, body } = reply;
    match status {
        _ if status.is_success() => Answer::Passed,
        _ if status.is_client_error() && !NO_VERDICT.contains(&status) => {
            Answer::Failed(answered(status, &body))
        }
        _ => Answer::Unknown(answered(status, &body)),
    }
}

fn answered(status: StatusCode, details: &str) -> String {
    match details.trim() {
        _ if status.is_redirection() => format!("answers {status}, and redirects are not followed"),
        "" => format!("answers {status}"),
        details => format!("answers {status}: {:?}", text::clip(details, LONGEST_QUOTE)),
    }
}
