//! What needs no cluster.

use std::fs;

use anyhow::Result;
use nodeward_testkit::documents;
use nodeward_tests::chart;
use nodeward_tests::plugin::Plugin;
use serde_json::{Value, json};

async fn images(flags: &str, input: &[u8]) -> Result<Value> {
    let out = Plugin::without_cluster()
        .feed(&format!("prepull {flags} --dry-run -o yaml"), input)
        .await?
        .succeeded();
    Ok(documents(&out)?[0]["spec"]["imagePrePullTemplate"]["images"].take())
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn a_dry_run_prints_a_job_with_terms_for_a_poor_link() -> Result<()> {
    let flags = "--name web --nodes a,node/b\nnode/a --tolerate 25% --check Memory --secret login -n shop --policy night --always";
    let job =
        Plugin::without_cluster().json(&format!("prepull nginx:1.27 {flags} --dry-run")).await?;
    let annotations = json!({"nodeward.dev/policy": "night", "nodeward.dev/pull-policy": "Always"});
    assert_eq!(job["metadata"], json!({"name": "web", "annotations": annotations}));
    let template = json!({
        "images": ["nginx:1.27"], "nodeNames": ["a", "b"], "checkItems": ["mem"], "imageSecrets": "shop/login",
        "concurrency": 10, "timeoutSeconds": 7200, "retryTimes": 3, "failureTolerate": "0.25",
    });
    assert_eq!(job["spec"]["imagePrePullTemplate"], template);
    Ok(())
}

#[tokio::test]
async fn a_list_reads_the_same_however_it_was_saved() -> Result<()> {
    let list = "\u{feff}# für den Shop\r\nnginx:1.27\r\n\r\n  redis:7  # cache\r\nnginx:1.27";
    for bytes in [list.into(), utf16(list), b"# f\xfcr den Shop\nnginx:1.27\nredis:7\n".to_vec()] {
        assert_eq!(images("--list -", &bytes).await?, json!(["nginx:1.27", "redis:7"]));
    }
    Ok(())
}

#[tokio::test]
async fn manifests_come_from_pipes_files_and_folders() -> Result<()> {
    let manifests = include_str!("workloads.yaml");
    let expected = json!(["migrate:2", "web:2", "proxy:1", "report:3"]);
    for bytes in [manifests.into(), utf16(&format!("\u{feff}{}", manifests.replace('\n', "\r\n")))]
    {
        assert_eq!(images("-f -", &bytes).await?, expected);
    }

    let folder = tempfile::tempdir()?;
    let rendered = chart::render(&json!({"platform": "kubernetes", "image": {"repository": "example.com/nodeward", "tag": "7"}})).await?;
    fs::write(
        folder.path().join("a.json"),
        json!({"kind": "List", "items": rendered}).to_string(),
    )?;
    fs::write(folder.path().join("b.YML"), manifests)?;
    fs::write(folder.path().join("README.md"), "{{ no manifest")?;
    let all = images(&format!("web:2 -f {}", folder.path().display()), b"").await?;
    assert_eq!(all, json!(["web:2", "example.com/nodeward:7", "migrate:2", "proxy:1", "report:3"]));
    Ok(())
}

#[tokio::test]
async fn hashes_binary_data_and_many_aliases_are_yaml_too() -> Result<()> {
    let manifest = format!(
        "commit: &commit 12e4567\nkey: !!binary /w==\nuses: [{}]\ncontainers: [{{image: app}}]",
        "*commit, ".repeat(300)
    );
    assert_eq!(images("-f -", manifest.as_bytes()).await?, json!(["app"]));
    Ok(())
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause() -> Result<()> {
    let too_many = (0..1001).map(|number| format!("app:{number}")).collect::<Vec<_>>().join("\n");
    let cases = [
        (
            "--list -",
            "nginx\nNot An Image\n",
            "standard input: line 2: \"Not An Image\" is not an image",
        ),
        ("--list -", "# nothing\n", "standard input lists no image"),
        ("--list -", too_many.as_str(), "1000"),
        ("--list /nonexistent", "", "cannot read /nonexistent"),
        ("-f -", "", "has no container with an image"),
        ("-f -", "nginx\nredis\n", "something other than Kubernetes objects"),
        ("-f -", "kind: Secret\ndata: {password: hunter2\n", "standard input is not YAML or JSON"),
        ("tests/plugin/workloads.yaml", "", "is a file: give it with"),
        ("--from svc/web", "", "expected KIND/NAME"),
        ("--from deploy/../secrets", "", "is not a name"),
        ("nginx --selector=", "", "it is empty"),
        ("nginx --nodes=,", "", "names no node"),
        ("nginx --nodes a,B_1", "", "\"B_1\" is not a name"),
        ("nginx server", "", "write --dry-run=server"),
        ("nginx --tolerate 1", "", "for all of them, say 100%"),
        ("nginx --tolerate 10", "", "must be a share from 0 to 1"),
        ("nginx --node-timeout 10", "", "is not a duration"),
        ("nginx --timeout 1h", "", "the time for one node is --node-timeout"),
        ("nginx --check gpu", "", "takes only cpu, mem and disk"),
    ];
    for (flags, input, cause) in cases {
        let ended = Plugin::without_cluster()
            .feed(&format!("prepull {flags} --dry-run"), input.as_bytes())
            .await?;
        assert!(!ended.err.contains("hunter2"));
        assert_eq!(ended.failed(cause), "");
    }
    Plugin::without_cluster()
        .run("fleet --kubeconfig /nonexistent")
        .await?
        .failed("no usable kubeconfig");
    Ok(())
}

#[tokio::test]
async fn the_job_crds_are_printed_only_where_they_overwrite_nothing() -> Result<()> {
    let plugin = Plugin::without_cluster();
    let kinds = |crds: &[Value]| {
        crds.iter().map(|crd| crd["spec"]["names"]["kind"].clone()).collect::<Value>()
    };
    assert_eq!(
        kinds(&documents(&plugin.run("crds").await?.succeeded())?),
        json!([
            "NodeRollout",
            "NodeRolloutSlice",
            "RolloutPolicy",
            "RolloutAction",
            "ImageSet",
            "UpgradeProfile",
            "HostRelease"
        ])
    );
    let all = documents(&plugin.run("crds --platform kubernetes").await?.succeeded())?;
    assert_eq!(
        kinds(&all),
        json!([
            "NodeRollout",
            "NodeRolloutSlice",
            "RolloutPolicy",
            "RolloutAction",
            "ImagePrePullJob",
            "ImageSet",
            "NodeUpgradeJob",
            "ConfigUpdateJob",
            "UpgradeProfile",
            "HostRelease"
        ])
    );
    assert_eq!(plugin.json("crds --platform kubernetes").await?["items"], json!(all));
    Ok(())
}

#[tokio::test]
async fn bash_completes_commands_with_the_script() -> Result<()> {
    let script = Plugin::without_cluster().run("completion bash").await?.succeeded();
    let complete = r#"
        COMP_WORDS=(kubectl-nodeward pre) COMP_CWORD=1
        function=$(complete -p kubectl-nodeward | sed 's/.*-F //; s/ .*//')
        $function kubectl-nodeward pre kubectl-nodeward
        echo "${COMPREPLY[@]}"
    "#;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("complete.bash");
    fs::write(&file, script + complete)?;
    let offered = nodeward_testkit::output(tokio::process::Command::new("bash").arg(file)).await?;
    assert_eq!(offered, "prepull\n");
    Ok(())
}
