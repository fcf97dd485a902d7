//! A release's `reboot`.

use std::cell::Cell;

use anyhow::{Result, ensure};
use nodeward_testkit::eventually;
use nodeward_testkit::real::{Machine, busybox};
use serde_json::json;

use super::{CONFIG, read};
use crate::host;
use crate::site::Site;

#[tokio::test]
async fn each_node_boots_once_for_each_value() -> Result<()> {
    let site = Site::for_changes("changes-reboots", &[Machine::default(); 3]).await?;
    let (counters, late) = (<[Cell<u32>; 3]>::default(), &site.nodes()[2]);
    let boots = || counters.each_ref().map(Cell::get);
    let work = async {
        late.run(&["systemctl", "stop", "kubelet"]).await?;
        late.object().delete().await?;
        site.registry().push("till:1", &busybox()?).await?;
        let container = json!({"name": "till", "image": site.registry().reference("till:1"), "command": ["/bin/busybox", "sleep", "1d"]});
        let labels = json!({"app": "till"});
        // As process 1 of a Pod, `sleep` would ignore SIGTERM and hold each shutdown up for 90 seconds.
        let template = json!({"metadata": {"labels": labels}, "spec": {"hostPID": true, "containers": [container]}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        let tills = site.apply(&json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "till"}, "spec": spec})).await?;
        // The workloads gate must take their restarts for the boot's.
        tills.wait_until("it runs", |it| it["status"]["numberReady"] == 2).await?;
        let release =
            site.release("boots", None, json!({"reboot": "may", "concurrency": 2})).await?;
        eventually("a node has shut down", async || {
            ensure!(boots() != [0; 3]);
            Ok(())
        })
        .await?;
        site.kill_controller();
        let first = boots().iter().position(|count| *count > 0).unwrap_or_default();
        eventually("it is back", async || {
            site.nodes()[first].run(&["systemctl", "is-active", "kubelet"]).await
        })
        .await?;
        site.allow_changes()?;
        late.run(&["systemctl", "start", "kubelet"]).await?;
        release.is("Ready", "3 of 3 nodes").await?;
        assert_eq!(boots(), [1, 1, 0]);

        release.edit(json!({"reboot": "june", "concurrency": 3})).await?;
        release.is("Ready", "3 of 3 nodes").await?;
        release.edit(json!({"reboot": "may"})).await?;
        release.is("Ready", "3 of 3 nodes").await?;
        assert_eq!(boots(), [2, 2, 1]);

        // The kubelet reads this value only after the point at which a rehearsal ends.
        let sound = read(late, CONFIG)?;
        let spec = json!({"reboot": "july", "config": {"cpuManagerPolicy": "wrong"}});
        let failing = site.release("failing", Some(late), spec).await?;
        failing.is("Stalled", "rolled back to v1.33.4").await?;
        failing.says(late.name(), "step health: the agent").await?;
        assert_eq!((boots(), read(late, CONFIG)?), ([2, 2, 3], sound));
        for node in site.nodes() {
            node.wait_until_ready().await?;
            host::has_no_trace(node).await?;
        }
        Ok(())
    };
    site.with_firmware(&counters, work).await
}
