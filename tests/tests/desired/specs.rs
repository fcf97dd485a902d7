//! The CRDs refuse a bad spec, with the field and the remedy.

use anyhow::Result;
use nodeward_testkit::ControlPlane;
use nodeward_tests::{DesiredState, repository};
use serde_json::json;

#[tokio::test]
async fn a_bad_spec_is_refused_when_it_is_applied() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    cluster.apply_path(repository("charts/nodeward/files/crds")).await?;
    let digest = format!("sha256:{}", "a".repeat(64));
    let apply = async |kind, more| {
        let mut spec = match kind {
            "HostRelease" => json!({"labelSelector": {}, "version": "v1.34.3"}),
            _ => json!({"labelSelector": {}, "images": ["app"]}),
        };
        json_patch::merge(&mut spec, &more);
        let created = DesiredState::create(&cluster, kind, "spec", spec).await?;
        created.delete().await
    };
    for (kind, more) in [
        (
            "HostRelease",
            json!({"version": "1.22.0", "failureTolerate": "12.5%", "minCurrent": "90%"}),
        ),
        (
            "HostRelease",
            json!({"version": "v1.33.4+k3s2", "image": format!("a.example:5000/b/c@{digest}")}),
        ),
        (
            "HostRelease",
            json!({"version": "v1.33.5-eks-abc123", "minCurrent": 3, "failureTolerate": "0.1"}),
        ),
        (
            "ImageSet",
            json!({"images": ["nginx", "localhost:5000/a_b/c:V1.2-x", format!("a:1@{digest}")]}),
        ),
    ] {
        apply(kind, more).await?;
    }
    let exists = json!({"matchExpressions": [{"key": "a", "operator": "Exists", "values": ["b"]}]});
    for (kind, more, field, remedy) in [
        ("HostRelease", json!({"version": "1.34"}), "spec.version", "give a whole version"),
        ("HostRelease", json!({"labelSelector": null}), "spec.labelSelector", "Required"),
        (
            "HostRelease",
            json!({"labelSelector": exists}),
            "matchExpressions[0]",
            "none with Exists",
        ),
        ("HostRelease", json!({"image": "a.example/b:v1"}), "spec.image", "the version is the tag"),
        ("HostRelease", json!({"allow": ["undrained"]}), "spec.allow[0]", "\"Undrained\""),
        ("HostRelease", json!({"failureTolerate": "3"}), "spec.failureTolerate", "give a share"),
        ("HostRelease", json!({"minCurrent": "101%"}), "spec.minCurrent", "100"),
        (
            "HostRelease",
            json!({"concurrency": 0}),
            "spec.concurrency",
            "greater than or equal to 1",
        ),
        ("HostRelease", json!({"policy": "Careful!"}), "spec.policy", "name of a RolloutPolicy"),
        ("HostRelease", json!({"nodeNames": ["a"]}), "spec.nodeNames", "unknown field"),
        ("ImageSet", json!({"images": []}), "spec.images", "at least 1"),
        ("ImageSet", json!({"images": ["a", "a, b"]}), "spec.images[1]", "give one image"),
        ("ImageSet", json!({"images": vec!["a"; 1001]}), "spec.images", "at most 1000"),
        ("ImageSet", json!({"imageSecrets": "login"}), "spec.imageSecrets", "namespace/name"),
        ("ImageSet", json!({"allow": ["Downgrade"]}), "spec.allow[0]", "\"LowDisk\""),
    ] {
        let error = apply(kind, more).await.expect_err(field);
        let error = format!("{error:#}").replace('\\', "");
        assert!(error.contains(field) && error.contains(remedy), "{error}");
    }
    Ok(())
}
