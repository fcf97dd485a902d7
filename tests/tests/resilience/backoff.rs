//! A server that closes watches at once, or asks us to wait.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, api::WatchParams};
use nodeward_core::{Cache, Endpoint, Kind, Query};
use nodeward_testkit::proxy::{Exchange, Proxy, RetryAfter};
use nodeward_testkit::{ControlPlane, eventually};
use serde_json::{Value, json};

use crate::{CONFIG_MAP, connect};

/// Longer than any request takes on a busy machine, and shorter than the longest wait.
const NOT_HELD: Duration = Duration::from_secs(8);

async fn through_proxy(cluster: &ControlPlane) -> Result<(Proxy, Client)> {
    let proxy = Proxy::start(cluster).await?;
    let client = connect(proxy.kubeconfig()).await?;
    Ok((proxy, client))
}

/// The time from the first to the last of the requests that are `wanted`.
fn span(proxy: &Proxy, wanted: impl Fn(&Exchange) -> bool) -> Duration {
    let mut requests = proxy.exchanges();
    requests.retain(wanted);
    requests[requests.len() - 1].arrived - requests[0].arrived
}

#[tokio::test]
async fn a_watch_that_closes_at_once_is_reopened_slowly() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (of_cache, of_others) = tokio::join!(by_a_cache(&cluster), by_any_loop(&cluster));
    of_cache.and(of_others)
}

async fn by_a_cache(cluster: &ControlPlane) -> Result<()> {
    let (proxy, client) = through_proxy(cluster).await?;
    proxy.set_closing_watches(true);
    let maps = Endpoint::new(&client, CONFIG_MAP).within("default");
    let cache = Cache::<Value>::start(maps, Query::default()).await?;
    proxy.next_requests(6, Exchange::is_watch).await;
    let took = span(&proxy, Exchange::is_watch);
    ensure!(took > Duration::from_secs(3), "a cache opened six watches in {took:?}");

    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "new"}}))
        .await?;
    eventually("the cache learns from lists", async || {
        ensure!(cache.read().get_in("default", "new").is_some());
        Ok(())
    })
    .await
}

/// kube-runtime's watcher is such a loop: it backs off only after an error.
async fn by_any_loop(cluster: &ControlPlane) -> Result<()> {
    let (proxy, client) = through_proxy(cluster).await?;
    proxy.set_closing_watches(true);
    let namespaces = Api::<Namespace>::all(client);
    for version in ["1", "2", "3", "4", "5", "6"] {
        namespaces.watch(&WatchParams::default(), version).await?.try_collect::<Vec<_>>().await?;
    }
    let took = span(&proxy, Exchange::is_watch);
    ensure!(took > Duration::from_secs(2), "a loop opened six watches in {took:?}");
    Ok(())
}

#[tokio::test]
async fn retry_after_holds_back_like_requests_and_no_others() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    tokio::try_join!(
        is_obeyed(&cluster, RetryAfter::Header(2)),
        is_obeyed(&cluster, RetryAfter::Details(2)),
        // The next request would fail at its deadline, if the wait had no bound.
        is_obeyed(&cluster, RetryAfter::Header(86_400)),
        spares_the_others(&cluster),
    )
    .map(drop)
}

async fn is_obeyed(cluster: &ControlPlane, retry_after: RetryAfter) -> Result<()> {
    let (proxy, client) = through_proxy(cluster).await?;
    let maps = Endpoint::new(&client, CONFIG_MAP).within("default");
    proxy.throttle_next("/one", retry_after);
    ensure!(maps.get::<Value>("one").await.is_err_and(|error| error.code == Some(429)));
    maps.get::<Value>("other").await?;
    let waited = span(&proxy, |_| true);
    ensure!(waited >= Duration::from_secs(2), "after {retry_after:?} it waited {waited:?}");
    Ok(())
}

async fn spares_the_others(cluster: &ControlPlane) -> Result<()> {
    let (proxy, client) = through_proxy(cluster).await?;
    let [maps, leases, pods] = [CONFIG_MAP, Kind::LEASE, Kind::POD]
        .map(|kind| Endpoint::new(&client, kind).within("default"));
    for path in ["/configmaps/one", "/leases/one", "/one/eviction"] {
        proxy.throttle_next(path, RetryAfter::Header(60));
    }
    let began = Instant::now();
    ensure!(maps.get::<Value>("one").await.is_err());
    ensure!(leases.get::<Value>("one").await.is_err());
    ensure!(pods.evict("one", "uid").await.is_err());

    leases.get::<Value>("one").await?;
    pods.evict("other", "uid").await?;
    ensure!(pods.create::<Value>(&json!({})).await.is_err_and(|error| error.is_refusal()));
    ensure!(began.elapsed() < NOT_HELD, "they took {:?}", began.elapsed());
    Ok(())
}
