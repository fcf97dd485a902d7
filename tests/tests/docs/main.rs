//! The README and the manual: their manifests apply, their chart values render, their links lead somewhere,
//! and the tutorial runs.

mod page;
mod transcript;
mod tutorial;

use anyhow::{Context, Result};
use nodeward_testkit::{ControlPlane, documents, upstream_dir};
use nodeward_tests::chart;
use page::Page;
use serde_json::{Value, json};

/// The first line of a block that holds values for the chart.
const VALUES: &str = "# values.yaml";

/// Each manifest in the pages, with the place where it stands.
fn manifests() -> Result<Vec<(String, Value)>> {
    let mut manifests = Vec::new();
    for block in Page::all()?.into_iter().flat_map(Page::yaml) {
        for document in documents(&block.text).context(block.place.clone())? {
            if document.get("kind").is_some() {
                manifests.push((block.place.clone(), document));
            }
        }
    }
    Ok(manifests)
}

async fn apply_each(cluster: &ControlPlane, manifests: &[(String, Value)]) -> Result<()> {
    assert!(!manifests.is_empty());
    for (place, manifest) in manifests {
        if let Some(namespace) = manifest["metadata"]["namespace"].as_str() {
            cluster.create_namespace(namespace).await?;
        }
        let object = cluster.apply(manifest).await.context(place.clone())?;
        // Or the next manifest of this name would be merged into it.
        if object.kind() != "Namespace" {
            object.delete().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_manifest_is_accepted_by_the_api_server() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    cluster.apply_path(nodeward_tests::repository("charts/nodeward/files/crds")).await?;
    for crd in [nodeward_fuse_label::crds(), nodeward_domain_status::crds()].concat() {
        cluster.apply(&json!(crd)).await?;
    }
    apply_each(&cluster, &manifests()?).await
}

#[tokio::test]
async fn every_job_also_fits_kubeedges_own_crds() -> Result<()> {
    let Some(upstream) = upstream_dir() else {
        return Ok(());
    };
    let cluster = ControlPlane::start().await?;
    cluster.apply_path(upstream.join("kubeedge/crds/head-16cd8548")).await?;
    cluster.apply_path(upstream.join("kubeedge/config-update-crds/head-16cd8548")).await?;
    let mut jobs = manifests()?;
    jobs.retain(|(_, manifest)| {
        manifest["apiVersion"].to_string().contains("operations.kubeedge.io/")
    });
    apply_each(&cluster, &jobs).await
}

#[tokio::test]
async fn every_set_of_values_is_accepted_by_the_chart() -> Result<()> {
    if !chart::has_helm().await? {
        return Ok(());
    }
    let blocks = Page::all()?.into_iter().flat_map(Page::yaml);
    let blocks: Vec<_> = blocks.filter(|block| block.text.starts_with(VALUES)).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let mut values = json!({"image": {"repository": "registry.example/nodeward"}});
        json_patch::merge(&mut values, &documents(&block.text)?[0]);
        chart::render(&values).await.context(block.place)?;
    }
    Ok(())
}

#[test]
fn every_link_into_the_repository_leads_to_a_file_and_a_heading() -> Result<()> {
    let mut broken = Vec::new();
    for page in Page::all()? {
        for link in page.links.iter().filter(|link| !link.text.contains("://")) {
            let (file, anchor) = link.text.split_once('#').unwrap_or((&link.text, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || Page::read(target)?.has_anchor(anchor)) {
                broken.push(format!("{}: {}", link.place, link.text));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}
