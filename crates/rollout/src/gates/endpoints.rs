//! The URLs that a policy may name. Whoever writes a policy must not be able to make the controller
//! call anything else, nor to have a token sent anywhere but to its own URL.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Request, StatusCode, Uri, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use nodeward_core::{BoxError, redact_known, text};
use serde::Deserialize;

use crate::Policy;

const LONGEST_REPLY: usize = 1 << 20;
const TIME_TO_REPLY: Duration = Duration::from_secs(10);

/// The servers that gates may ask. It parses from a JSON list of objects with `url`, and optionally
/// `caFile` and `tokenFile`. The default has none.
#[derive(Clone, Debug, Default)]
pub struct GateEndpoints(Arc<[Endpoint]>);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Endpoint {
    url: String,
    ca_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
}

/// A server's answer, with any token taken out of it.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) body: String,
}

impl FromStr for GateEndpoints {
    type Err = String;

    fn from_str(json: &str) -> Result<Self, String> {
        let endpoints: Vec<Endpoint> = serde_json::from_str(json).map_err(|it| it.to_string())?;
        let is_valid = |endpoint: &Endpoint| {
            endpoint.url.parse::<Uri>().is_ok_and(|uri| {
                matches!(uri.scheme_str(), Some("http" | "https"))
                    && uri.authority().is_some_and(|host| !host.as_str().contains('@'))
            })
        };
        match endpoints.iter().position(|endpoint| !is_valid(endpoint)) {
            Some(index) => Err(format!(
                "the url of entry {} must begin with http:// or https://, and hold no login",
                index + 1
            )),
            None => Ok(Self(endpoints.into())),
        }
    }
}

impl GateEndpoints {
    fn find(&self, url: &str) -> Option<&Endpoint> {
        self.0.iter().find(|it| it.url.trim_end_matches('/') == url.trim_end_matches('/'))
    }

    /// Why the policy cannot be used, if it names another URL. That completes a sentence about it.
    pub(crate) fn objection_to(&self, policy: &Policy) -> Option<String> {
        let gate = policy.gates.remote.iter().find(|gate| self.find(&gate.url).is_none())?;
        Some(format!(
            "in which {} has a URL that --gate-endpoints (the chart's gateEndpoints) does not list",
            gate.name
        ))
    }

    /// The error completes a sentence about the gate.
    pub(super) async fn send(
        &self,
        url: &str,
        request: http::Result<Request<Vec<u8>>>,
    ) -> Result<Reply, String> {
        let endpoint = self.find(url).ok_or("is not among --gate-endpoints")?;
        // Read for each request, since the kubelet renews a mounted Secret.
        let token = endpoint.token_file.as_ref().map(std::fs::read_to_string).transpose();
        let token = token.map_err(|error| format!("has a token that cannot be read: {error}"))?;
        let token = token.map(|text| text.trim().to_owned());
        let exchange = async { endpoint.exchange(request?, token.as_deref()).await };
        let hide = |text: &str| redact_known(text, token.as_slice());
        match tokio::time::timeout(TIME_TO_REPLY, exchange).await {
            Ok(Ok((status, body))) => Ok(Reply { status, body: hide(&body) }),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                Err("answers with more than 1 MiB".to_owned())
            }
            Ok(Err(error)) => Err(format!("cannot be asked: {}", hide(&text::root_cause(&*error)))),
            Err(_) => Err(format!("gives no answer within {TIME_TO_REPLY:?}")),
        }
    }
}

impl Endpoint {
    /// kube's client brings the TLS that the process has anyway, and follows no redirect.
    async fn exchange(
        &self,
        request: Request<Vec<u8>>,
        token: Option<&str>,
    ) -> Result<(StatusCode, String), BoxError> {
        let (mut head, body) = request.into_parts();
        let mut server = std::mem::take(&mut head.uri).into_parts();
        head.uri = server.path_and_query.replace("/".parse()?).map(Uri::from).unwrap_or_default();
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
            value.set_sensitive(true);
            head.headers.insert(header::AUTHORIZATION, value);
        }
        let mut config = kube::Config::new(Uri::from_parts(server)?);
        config.default_retry = false;
        config.root_cert_file.clone_from(&self.ca_file);
        // Or it would look for the system's roots, which our image lacks.
        config.root_cert = (self.ca_file.is_some() || self.url.starts_with("http:")).then(Vec::new);
        let request = Request::from_parts(head, body.into());
        let (head, body) = kube::Client::try_from(config)?.send(request).await?.into_parts();
        let body = Limited::new(body, LONGEST_REPLY).collect().await?.to_bytes();
        Ok((head.status, String::from_utf8_lossy(&body).into_owned()))
    }
}
