//! The API server's version, which limits that of a kubelet.

use std::time::Duration;

use nodeward_core::{Cache, text};
use nodeward_rollout::DesiredObject;
use tokio::sync::watch;

use crate::version::Minor;

/// How often the API server is asked for its version, while there is a release.
const VERSION_CHECK: Duration = Duration::from_secs(30);

/// A release outlasts an upgrade of the control plane, which changes what its kubelets may be.
pub(crate) async fn follow(
    client: &kube::Client,
    releases: Cache<DesiredObject>,
    known: &watch::Sender<Minor>,
) {
    loop {
        tokio::time::sleep(VERSION_CHECK).await;
        if !releases.read().is_empty()
            && let Ok(minor) = version(client).await
        {
            known.send_replace(minor);
        }
    }
}

pub(crate) async fn version(client: &kube::Client) -> Result<Minor, String> {
    let failed =
        |cause: &str| format!("cannot read the API server's version: {}", text::clip(cause, 300));
    let answer = tokio::time::timeout(Duration::from_secs(30), client.apiserver_version()).await;
    let info =
        answer.map_err(|_| failed("no answer"))?.map_err(|error| failed(&error.to_string()))?;
    Minor::parse(&info.git_version).ok_or_else(|| failed(&info.git_version))
}
