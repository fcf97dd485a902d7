//! Lists that hold one small page at a time.

use anyhow::Result;
use nodeward_core::{Endpoint, Query};
use nodeward_testkit::{ControlPlane, proxy::Proxy};
use serde_json::{Value, json};

use crate::{CONFIG_MAP, connect};

#[tokio::test]
async fn items_are_handed_over_before_the_next_page_is_read() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    for name in ["a", "b", "c", "d", "e"] {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        cluster.apply(&map).await?;
    }
    let proxy = Proxy::start(&cluster).await?;
    let maps = Endpoint::new(&connect(proxy.kubeconfig()).await?, CONFIG_MAP).within("default");
    let pages = || proxy.exchanges().len();

    for (size, expected) in [(2, [1, 1, 2, 2, 3]), (0, [1, 2, 3, 4, 5])] {
        let (before, mut read) = (pages(), Vec::new());
        let query = Query::default().page_size(size);
        maps.for_each(&query, |_: Value| read.push(pages() - before)).await?;
        assert_eq!(read, expected);
    }

    let before = pages();
    assert!(maps.for_each(&Query::default().page_size(2), |_: u32| {}).await.is_err());
    assert_eq!(pages() - before, 1, "an item of another type ends the list");
    Ok(())
}
