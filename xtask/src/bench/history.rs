//! What finished jobs cost the launcher and the plugin.

use std::{path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use nodeward_rollout::record_name;
use nodeward_testkit::Process;
use serde_json::Value;

use super::jobs::Kind;
use super::launcher::peak_mebibytes;
use super::site::Site;
use super::table::Table;

/// So many of the jobs have 20 images. With that many in all, the jobs would take gigabytes of etcd.
const ONE_IN: usize = 50;
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// One job is run for each number of images, and copied into etcd with its record.
pub(super) async fn measure(
    site: &Site,
    jobs: usize,
    plugin: &Path,
    table: &mut Table,
) -> Result<()> {
    let (large, mut copies) = (jobs / ONE_IN, 0..jobs);
    for (images, count) in [(20, large), (3, jobs - large)] {
        let mut launcher = site.launch().await?;
        let job = Kind::Prepull.complete(site, images).await?;
        launcher.terminate().await?;
        let original = job.get().await?;
        eprintln!("History: a job of {images} images has {} bytes", original.to_string().len());
        let uid = original["metadata"]["uid"].as_str().context("the job has no UID")?.to_owned();
        let mut objects = vec![original];
        for kind in ["NodeRollout", "NodeRolloutSlice"] {
            let selector = format!("nodeward.dev/job-uid={uid}");
            objects.extend(site.list("nodeward.dev/v1alpha1", kind, &selector).await?);
        }
        let copy = async |number| copy(site, &objects, &uid, number).await;
        stream::iter(copies.by_ref().take(count))
            .map(copy)
            .buffer_unordered(4)
            .try_collect::<()>()
            .await?;
        job.delete().await?;
    }

    let launcher = site.launch().await?;
    let work = format!("Peak memory with {jobs} finished jobs of {} nodes", site.size);
    let detail = format!("{large} with 20 images, and the others with 3");
    table.add(&work, (peak_mebibytes(&launcher)?, 60.0), " MiB", &detail);

    let mut list = Command::new(plugin);
    let mut list =
        Process::spawn(list.env_clear().env("KUBECONFIG", site.kubeconfig()).arg("status"))?;
    let mut peak = 0.0;
    // The figure goes with the process.
    while let Ok(mebibytes) = peak_mebibytes(&list) {
        peak = mebibytes;
        tokio::time::sleep(LOOK_EVERY).await;
    }
    ensure!(list.wait().await?.success(), "{}", list.log_tail());
    let listed = list.log().lines().filter(|line| line.contains("Completed")).count();
    ensure!(listed == jobs, "the plugin lists {listed} completed jobs");
    table.add("Peak memory of the plugin's list of them", (peak, 50.0), " MiB", "");
    Ok(())
}

async fn copy(site: &Site, objects: &[Value], uid: &str, number: usize) -> Result<()> {
    let (name, new_uid) = (format!("old-{number:04}"), format!("{number:08}{}", &uid[8..]));
    let records =
        [("bench", uid), (&name, &new_uid)].map(|(job, uid)| record_name("prepull", job, uid));
    for object in objects {
        let text = object.to_string().replace(&records[0], &records[1]).replace(uid, &new_uid);
        let mut copy: Value = text.replace("\"bench\"", &format!("\"{name}\"")).parse()?;
        copy["metadata"]["resourceVersion"] = Value::Null;
        let api = copy["apiVersion"].as_str().and_then(|api| api.split('/').next());
        let kind = copy["kind"].as_str().map(str::to_lowercase);
        let (group, kind) = api.zip(kind).context("the object has no kind")?;
        site.restore(&format!("{group}/{kind}s"), &copy).await?;
    }
    Ok(())
}
