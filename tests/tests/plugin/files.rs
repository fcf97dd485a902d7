//! Files as people keep them, given to `prepull -f` and `plan -f`.

use std::fs;

use anyhow::{Result, ensure};
use nodeward_core::{Kind, Rule};
use nodeward_testkit::{ControlPlane, Fleet, NodeSpec, Tool, eventually, output};
use nodeward_tests::Account;
use nodeward_tests::plugin::{Plugin, assert_lines};
use serde_json::{Value, json};

const OURS: &str = "nodeward.dev/v1alpha1";
const JOBS: &str = "operations.kubeedge.io/v1alpha2";

fn manifest(api_version: &str, kind: &str, name: &str, spec: &str) -> String {
    format!(
        "apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

fn pod(name: &str) -> String {
    manifest("v1", "Pod", name, &format!("containers: [{{image: '{name}:1'}}]"))
}

/// The images of the job, and what the user is told beside it.
async fn prepull(flags: &str, input: &str) -> Result<(Value, String)> {
    let command = format!("prepull {flags} --dry-run -o json");
    let ended = Plugin::without_cluster().feed(&command, input.as_bytes()).await?;
    let told = ended.err.clone();
    let mut job: Value = serde_json::from_str(&ended.succeeded())?;
    Ok((job["spec"]["imagePrePullTemplate"]["images"].take(), told))
}

async fn prepull_refuses(flags: &str, input: &str, cause: &str) -> Result<()> {
    let command = format!("prepull {flags} --dry-run");
    assert_eq!(Plugin::without_cluster().feed(&command, input.as_bytes()).await?.failed(cause), "");
    Ok(())
}

#[tokio::test]
async fn an_image_volume_is_pulled() -> Result<()> {
    let spec = "containers: [{image: 'app:1'}], volumes: [{image: {reference: 'weights:2'}}]";
    let found = prepull("-f -", &manifest("v1", "Pod", "app", spec)).await?;
    assert_eq!(found, (json!(["app:1", "weights:2"]), String::new()));
    Ok(())
}

#[tokio::test]
async fn an_operators_image_is_pulled_or_told() -> Result<()> {
    let cache = manifest("example.com/v1", "Cache", "web", "image: 'cache:3', backupImage: dump");
    let (images, told) = prepull("-f -", &cache).await?;
    assert_eq!(images, json!(["cache:3"]));
    assert_lines(
        &told,
        &[
            "Left out: standard input: Cache web: spec.backupImage is dump, which may be an image",
            "Taken for an image: standard input: Cache web: spec.image is cache:3",
        ],
    );
    let (images, told) = prepull("dump -f -", &cache).await?;
    assert_eq!(images, json!(["dump", "cache:3"]));
    assert!(!told.contains("Left out"), "{told}");
    Ok(())
}

#[tokio::test]
async fn istios_placeholder_is_no_image() -> Result<()> {
    let gateway = manifest("v1", "Pod", "edge", "containers: [{image: auto}]");
    let (images, told) = prepull("-f -", &format!("{gateway}---\n{}", pod("app"))).await?;
    assert_eq!(images, json!(["app:1"]));
    assert!(told.contains("Pod edge: spec.containers[0].image is \"auto\""), "{told}");
    prepull_refuses("-f -", &gateway, "which Istio replaces").await
}

#[tokio::test]
async fn a_subfolder_is_read_or_told() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (file, name) in [("app.yaml", "app"), ("db/main/db.yml", "db"), ("notes/old.txt", "old")] {
        let file = folder.path().join(file);
        file.parent().map(fs::create_dir_all).transpose()?;
        fs::write(file, pod(name))?;
    }
    let path = folder.path().display();
    let told = format!("The folder {path}/db is not read. To read it, add -R.\n");
    assert_eq!(prepull(&format!("-f {path}"), "").await?, (json!(["app:1"]), told));
    let all = prepull(&format!("-R -f {path}"), "").await?;
    assert_eq!(all, (json!(["app:1", "db:1"]), String::new()));
    Ok(())
}

#[tokio::test]
async fn files_joined_with_no_separator_are_refused() -> Result<()> {
    let cause = "standard input: Pod b would replace the object before it";
    prepull_refuses("-f -", &(pod("a") + &pod("b")), cause).await?;
    prepull_refuses("-f -", &format!("\u{feff}{}\u{feff}{}", pod("a"), pod("b")), cause).await
}

#[tokio::test]
async fn json_objects_in_a_row_are_read() -> Result<()> {
    let [a, b] =
        ["a:1", "b:1"].map(|it| json!({"kind": "Pod", "spec": {"containers": [{"image": it}]}}));
    for text in [format!("{a:#}\n{b:#}\n"), format!("{a}{b}"), format!("{a}\n---\n{b}")] {
        assert_eq!(prepull("-f -", &text).await?.0, json!(["a:1", "b:1"]));
    }
    prepull_refuses("-f -", &format!("{a}\n{b}\n{{\"kind\""), "at line 3").await
}

#[tokio::test]
async fn line_ends_and_byte_order_marks_make_no_difference() -> Result<()> {
    let clean = include_str!("workloads.yaml");
    let expected = prepull("-f -", clean).await?;
    for text in [clean.replace('\n', "\r"), clean.replace("---\n", "---\n\u{feff}")] {
        assert_eq!(prepull("-f -", &text).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn what_came_along_from_a_web_page_is_named() -> Result<()> {
    for (text, cause) in [
        ("kind: Pod\nmetadata:\u{a0}\n  name: a\nspec: {}", "line 2 has a no-break space"),
        ("spec:\n  template：\n    images: []", "line 2 has a full-width colon"),
        ("```yaml\nkind: Pod\n```", "line 1 is a Markdown fence"),
        ("// web\n{\n\"kind\": \"Pod\"\n}", "line 1 is a comment with //"),
    ] {
        prepull_refuses("-f -", text, cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_tag_that_is_not_ascii_is_refused() -> Result<()> {
    let cause = "'ü' (U+00FC) is not ASCII";
    prepull_refuses("app:grün", "", cause).await?;
    prepull_refuses("--list -", "app:grün", cause).await?;
    prepull_refuses("-f -", "containers: [{image: 'app:grün'}]", cause).await?;
    let upgrade = format!("plan upgrade v1.34.1 --image app:grün@sha256:{}", "0".repeat(64));
    assert_eq!(Plugin::without_cluster().run(&upgrade).await?.failed(cause), "");
    Ok(())
}

const UPGRADE: &str = "version: v1.34.1, image: example.com/kubelet, labelSelector: {}";
const IMAGES: &str = "images: [app], labelSelector: {}";

fn job(name: &str, more: &str) -> String {
    manifest(JOBS, "NodeUpgradeJob", name, &format!("{UPGRADE}, {more}"))
}

fn set(spec: &str) -> String {
    manifest(OURS, "ImageSet", "tills", spec)
}

fn job_with_policy(spec: &str) -> String {
    let job = job("june, annotations: {nodeward.dev/policy: slow}", "");
    format!("{job}---\n{}", manifest(OURS, "RolloutPolicy", "slow", spec))
}

/// The plugin of a user who may only read, beside the administrator's kubectl.
struct Review<'a> {
    cluster: &'a ControlPlane,
    reader: Plugin,
}

impl Review<'_> {
    async fn kubectl_takes(&self, text: &str) -> Result<bool> {
        let file = self.cluster.dir().join("review.yaml");
        fs::write(&file, text)?;
        let arguments = format!("apply --dry-run=server -f {}", file.display());
        let admin = Plugin::on(self.cluster.kubeconfig());
        let mut kubectl = admin.command_for(&Tool::Kubectl.path().await?, &arguments);
        Ok(output(kubectl.env("HOME", self.cluster.dir())).await.is_ok())
    }

    async fn plan(&self, text: &str) -> Result<String> {
        Ok(self.reader.feed("plan -f -", text.as_bytes()).await?.succeeded())
    }

    async fn plan_refuses(&self, text: &str, cause: &str) -> Result<()> {
        let ended = self.reader.feed("plan -f -", text.as_bytes()).await?;
        assert!(ended.err.contains("standard input: "), "{ended:?}");
        assert_eq!(ended.failed(cause), "");
        Ok(())
    }

    async fn both_refuse(&self, cases: &[(String, &str)]) -> Result<()> {
        for (text, cause) in cases {
            assert!(!self.kubectl_takes(text).await?, "{text}");
            self.plan_refuses(text, cause).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_plan_checks_its_files_for_a_user_who_may_only_read() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    super::install_crds(&cluster, &Plugin::on(cluster.kubeconfig())).await?;
    let fleet = Fleet::start(&cluster);
    fleet.add([NodeSpec::new("till").edge()]).await?;
    let reader = Plugin::on(cluster.user("reader").await?.kubeconfig());
    let kinds = [Kind::NODE, nodeward_upgrade::HOST_RELEASE.kind, nodeward_prepull::IMAGE_SET.kind];
    Account::new(&cluster, "reader", &kinds.map(|kind| Rule::new(kind, &["list"]))).await?;
    eventually("the schemas are published", async || {
        let ended = reader.feed("plan -f -", job_with_policy("").as_bytes()).await?;
        ensure!(ended.err.is_empty(), "{ended:?}");
        Ok(())
    })
    .await?;

    let review = Review { cluster: &cluster, reader };
    what_kubectl_takes_is_planned(&review).await?;
    unknown_and_misplaced_fields_are_refused(&review).await?;
    wrong_values_are_refused(&review).await?;
    wrong_kinds_and_names_are_refused(&review).await?;
    what_kubectl_would_drop_is_refused(&review).await?;
    a_profile_must_exist_or_be_given(&review).await
}

async fn what_kubectl_takes_is_planned(review: &Review<'_>) -> Result<()> {
    let other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, labels: {a: b, a: c}}\n---\n";
    for text in [
        job(
            "june, annotations: null",
            "concurrency: 2.0, requireConfirmation: yes, nodeNames: null",
        ),
        job_with_policy("windows: null, waves: [1, '50%']").replace('\n', "\r"),
        format!("{other}{}", set(IMAGES)),
    ] {
        assert!(review.kubectl_takes(&text).await?, "{text}");
        assert_lines(&review.plan(&text).await?, &["WAVE", "1 1"]);
    }
    Ok(())
}

async fn unknown_and_misplaced_fields_are_refused(review: &Review<'_>) -> Result<()> {
    let release = |more| manifest(OURS, "HostRelease", "shops", &format!("{UPGRADE}, {more}"));
    let cases = [
        (
            job("june", "").replace("labelSelector: {}", "labelSelector: {city: oslo}"),
            "NodeUpgradeJob june: unknown field spec.labelSelector.city: the fields there are matchExpressions",
        ),
        (
            job_with_policy("windows: [{start: '01:00', end: '03:00', timezone: Europe/Oslo}]"),
            "RolloutPolicy slow: unknown field spec.windows[0].timezone: write timeZone",
        ),
        (job_with_policy("timeZone: UTC"), "it belongs at spec.windows[].timeZone"),
        (job("june", "") + "annotations: {a: b}", "it belongs at metadata.annotations"),
        (job("june, label: {a: b}", ""), "unknown field metadata.label: write labels"),
        (
            manifest(JOBS, "ImagePrePullJob", "june", IMAGES),
            "it belongs at spec.imagePrePullTemplate.images",
        ),
        (
            release("concurency: 2"),
            "HostRelease shops: unknown field spec.concurency: write concurrency",
        ),
        (
            set(&format!("{IMAGES}, nodeNames: [till]")),
            "ImageSet tills: unknown field spec.nodeNames",
        ),
    ];
    review.both_refuse(&cases).await
}

async fn wrong_values_are_refused(review: &Review<'_>) -> Result<()> {
    let cases = [
        (
            job("june", "failureTolerate: 0.1"),
            "spec.failureTolerate must be text: put it in quotes",
        ),
        (set("images: [app]"), "spec.labelSelector is missing"),
        (set("images: [a/B], labelSelector: {}"), "spec.images[0] is invalid: give one image"),
        (set(&format!("{IMAGES}, concurrency: 0")), "spec.concurrency must be at least 1"),
        (set(&format!("{IMAGES}, pullPolicy: always")), "spec.pullPolicy must be one of"),
        (job_with_policy("soak: 5 min"), "spec.soak must match"),
        (job_with_policy("topology: [{label: site}]"), "needs maxUnavailable"),
        (
            manifest(OURS, "HostRelease", "shops", "image: a, reboot: june, labelSelector: {}"),
            "give the version that the image holds",
        ),
    ];
    review.both_refuse(&cases).await
}

async fn wrong_kinds_and_names_are_refused(review: &Review<'_>) -> Result<()> {
    let policy = job_with_policy("");
    let cases = [
        (
            policy.replace(OURS, "nodeward.io/v1alpha1"),
            "nodeward reads RolloutPolicy in nodeward.dev/v1alpha1",
        ),
        (policy.replace("RolloutPolicy", "Policy"), "no CRD for Policy in nodeward.dev/v1alpha1"),
        (policy.replace("apiVersion", "version"), "apiVersion is missing"),
        (job("June_1", ""), "\"June_1\" is not a name"),
        (job("june, labels: {team: a b}", ""), "is not a valid label"),
    ];
    review.both_refuse(&cases).await
}

/// kubectl takes these, and applies something other than what their author wrote.
async fn what_kubectl_would_drop_is_refused(review: &Review<'_>) -> Result<()> {
    let release =
        manifest(OURS, "HostRelease", "shops", &format!("{UPGRADE}, labelSelector: {{}}"));
    let list = r#"{"kind": "List", "items": [{"apiVersion": "nodeward.dev/v1alpha1", "kind": "ImageSet",
        "metadata": {"name": "tills"}, "spec": {"labelSelector": {}, "images": ["a"], "images": ["b"]}}]}"#;
    for (text, cause) in [
        (job("june", "version: v1.34.2"), "duplicate field spec.version"),
        (job_with_policy("soak: 1h, soak: 1s"), "RolloutPolicy slow: duplicate field spec.soak"),
        (release, "duplicate field spec.labelSelector"),
        (list.to_owned(), "ImageSet tills: duplicate field spec.images"),
        (job_with_policy("").replace("---\n", ""), "put a line with --- between them"),
        (
            set("images: [a], labelSelector: {matchLabels: {site: }}"),
            "matchLabels.site has no value",
        ),
    ] {
        review.plan_refuses(&text, cause).await?;
    }
    Ok(())
}

async fn a_profile_must_exist_or_be_given(review: &Review<'_>) -> Result<()> {
    let admin = Plugin::on(review.cluster.kubeconfig());
    let missing = "the UpgradeProfile \"nope\" does not exist";
    for command in ["plan upgrade v1.34.1", "upgrade v1.34.1 --yes"] {
        assert_eq!(admin.run(&format!("{command} --profile nope")).await?.failed(missing), "");
    }
    let job = job("june, annotations: {nodeward.dev/profile: nope}", "");
    admin.feed("plan -f -", job.as_bytes()).await?.failed(missing);
    assert_lines(&review.plan(&job).await?, &["Unchecked: you may not list UpgradeProfiles"]);

    let spec = "unit: kubelet.service, agent: /opt/kubelet, trial: {args: [--version]}";
    let profile = manifest(OURS, "UpgradeProfile", "nope", spec);
    assert!(!review.plan(&format!("{job}---\n{profile}")).await?.contains("Unchecked:"));
    review.cluster.apply_yaml(&profile).await?;
    assert_lines(&admin.feed("plan -f -", job.as_bytes()).await?.succeeded(), &["Profile: nope"]);
    Ok(())
}
