//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::anyhow;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::{Router, routing::get};
use nodeward_core::{ControllerState, Health, Metrics};

use crate::lead::Leadership;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(
    address: SocketAddr,
    health: Health,
    leadership: Leadership,
    metrics: Metrics,
) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await.map_err(|cause| {
        anyhow!("cannot listen on {address} ({cause}): choose another --admin-addr")
    })?;
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async move || readiness(&health, &leadership)))
        .route("/metrics", get(async move || ([(CONTENT_TYPE, OPEN_METRICS)], metrics.render())));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// A replica that stands by is ready, or a rolling update would wait for ever for it to lead.
fn readiness(health: &Health, leadership: &Leadership) -> (StatusCode, String) {
    let is_leading = leadership.is_leading();
    let states = if is_leading { health.states() } else { BTreeMap::new() };
    let is_well =
        |state| matches!(state, &ControllerState::Running | &ControllerState::WaitingForCrd(_));
    let ready = !is_leading || !states.is_empty() && states.values().all(is_well);

    let mut lines = BTreeMap::new();
    lines.extend(
        leadership.standbys().into_iter().map(|(name, by)| (name, format!("{name}: {by}\n"))),
    );
    lines.extend(states.into_iter().map(|(name, state)| (name, format!("{name}: {state}\n"))));
    if !is_leading && lines.is_empty() {
        return (StatusCode::OK, "standing by for the Lease\n".to_owned());
    }
    (
        if ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        lines.into_values().collect(),
    )
}
