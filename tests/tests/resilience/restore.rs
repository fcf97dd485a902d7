//! A cache that lives through a restore of etcd.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_core::{Cache, Endpoint, Query};
use nodeward_testkit::proxy::{Exchange, Proxy};
use nodeward_testkit::{ControlPlane, eventually, eventually_within};
use serde_json::{Value, json};

use crate::{CONFIG_MAP, connect};

#[tokio::test]
async fn caches_follow_a_restore_with_a_bumped_revision() -> Result<()> {
    caches_follow_a_restore(true).await
}

#[tokio::test]
async fn caches_follow_a_restore_that_turns_the_revision_back() -> Result<()> {
    caches_follow_a_restore(false).await
}

async fn caches_follow_a_restore(bump: bool) -> Result<()> {
    let mut cluster = ControlPlane::start().await?;
    for name in ["changed", "deleted", "same"] {
        set(&cluster, name, "old").await?;
    }
    let snapshot = cluster.snapshot().await?;
    // More revisions than the API server's own start will use up.
    for count in 0..100 {
        set(&cluster, "changed", &count.to_string()).await?;
    }
    set(&cluster, "changed", "new").await?;
    set(&cluster, "added", "new").await?;
    cluster.object("v1", "ConfigMap", "deleted").delete().await?;

    let (ending, stalling) = (Proxy::start(&cluster).await?, Proxy::start(&cluster).await?);
    let start = async |kubeconfig| {
        let maps = Endpoint::new(&connect(kubeconfig).await?, CONFIG_MAP).within("default");
        anyhow::Ok(Cache::<Value>::start(maps, Query::default()).await?)
    };
    let kubeconfig = cluster.kubeconfig().to_owned();
    let caches = [
        ("whose watch broke", start(kubeconfig.as_path()).await?),
        ("whose watch ended with no error", start(ending.kubeconfig()).await?),
        ("whose watch is silent", start(stalling.kubeconfig()).await?),
    ];
    set(&cluster, "added", "newer").await?;
    hold(&caches, "added=newer changed=new same=old").await?;
    ensure!(stalling.exchanges().iter().any(Exchange::is_watch));
    stalling.stall_watches();
    // Its next request arrives when the server is back, so it never meets an error.
    ending.set_cut(true);
    tokio::join!(ending.next_requests(1, |_| true), async { ending.end_watches() });

    cluster.restore_snapshot(&snapshot, bump).await?;
    ending.set_cut(false);
    eventually("a list succeeds", async || Ok(caches[2].1.refresh().await?)).await?;
    hold(&caches, "changed=old deleted=old same=old").await?;
    set(&cluster, "changed", "restored").await?;
    hold(&caches, "changed=restored deleted=old same=old").await
}

async fn set(cluster: &ControlPlane, name: &str, value: &str) -> Result<()> {
    let (metadata, data) = (json!({"name": name}), json!({"value": value}));
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    cluster.apply(&map).await.map(drop)
}

async fn hold(caches: &[(&str, Cache<Value>)], wanted: &str) -> Result<()> {
    let describe = |map: &Value| format!("{}={}", map["metadata"]["name"], map["data"]["value"]);
    eventually_within(Duration::from_secs(45), &format!("all hold {wanted}"), async || {
        let mut wrong = Vec::new();
        for (which, cache) in caches {
            let held: Vec<_> = cache.read().values().map(|map| describe(map)).collect();
            let held = held.join(" ").replace('"', "");
            if held != wanted {
                wrong.push(format!("the cache {which} holds {held}"));
            }
        }
        ensure!(wrong.is_empty(), wrong.join("; "));
        Ok(())
    })
    .await
}
