//! A policy's `gates`, checked.

use nodeward_api::policy as spec;
use nodeward_core::text;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Gates {
    pub(crate) workloads: bool,
    pub(crate) remote: Vec<RemoteGate>,
}

/// A gate that a server answers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RemoteGate {
    /// For messages. It never holds a URL's path, which may be a secret.
    pub(crate) name: String,
    pub(crate) url: String,
    /// `None` for a webhook.
    pub(crate) query: Option<Threshold>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Threshold {
    pub(crate) query: String,
    pub(crate) min: Option<f64>,
    pub(crate) max: Option<f64>,
}

impl TryFrom<spec::Gates> for Gates {
    type Error = String;

    fn try_from(spec: spec::Gates) -> Result<Self, String> {
        let queries = spec.prometheus.into_iter().map(prometheus);
        let remote = queries.chain(spec.webhook.into_iter().map(webhook));
        Ok(Self {
            workloads: spec.workloads.unwrap_or(true),
            remote: remote.collect::<Result<_, _>>()?,
        })
    }
}

fn prometheus(gate: spec::PrometheusGate) -> Result<RemoteGate, String> {
    let spec::PrometheusGate { name, url, query, min, max } = gate;
    let name = format!("the Prometheus gate {:?}", name.unwrap_or_else(|| text::clip(&query, 120)));
    match (min, max) {
        (None, None) => Err(format!("gates: {name} needs min or max")),
        (Some(min), Some(max)) if min > max => {
            Err(format!("gates: {name} has a min above its max"))
        }
        _ => Ok(RemoteGate {
            name,
            url: url.trim().to_owned(),
            query: Some(Threshold { query, min, max }),
        }),
    }
}

fn webhook(spec::WebhookGate { name, url }: spec::WebhookGate) -> Result<RemoteGate, String> {
    let uri = url.trim().parse::<http::Uri>().ok();
    let host = uri.as_ref().and_then(http::Uri::host).ok_or("gates.webhook: url is not a URL")?;
    let name = format!("the webhook {:?}", name.as_deref().unwrap_or(host));
    Ok(RemoteGate { name, url: url.trim().to_owned(), query: None })
}
