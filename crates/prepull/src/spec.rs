//! `ImagePrePullJob` and `ImageSet` as the API has them.

use std::net::Ipv6Addr;

use bytesize::ByteSize;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use nodeward_core::task::Stage;
use nodeward_core::{Key, Kind, text};
use nodeward_rollout::{
    ALLOW_LOW_DISK_ANNOTATION, CheckItem, DesiredShape, Fields, IMAGE_SET_KIND,
    IMAGES_SIZE_ANNOTATION, Job, Layout, Shape, SizeHint, crd, parse_fields, tidy_list,
};
use oci_spec::distribution::Reference;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::HOLD_ANNOTATION;

/// `Always` or `IfNotPresent`. Without it, Kubernetes' default applies: `Always` only for `latest`.
pub const PULL_POLICY_ANNOTATION: &str = "nodeward.dev/pull-policy";
const MOST_IMAGES: usize = 1000;
const LONGEST_IMAGE: usize = 512;

pub(crate) const CHECK: Stage = Stage { action: "Check", event: "Check", state: "Checking" };
pub(crate) const PULL: Stage = Stage { action: "Pull", event: "Pull", state: "Pulling" };

/// `ImagePrePullJob`, in KubeEdge's two versions.
pub const SHAPE: Shape = Shape {
    name: "prepull",
    kind: Kind {
        group: "operations.kubeedge.io",
        versions: &["v1alpha2", "v1alpha1"],
        name: "ImagePrePullJob",
        plural: "imageprepulljobs",
    },
    template: Some("imagePrePullTemplate"),
    layout: Layout::Images,
    stages: &[CHECK, PULL],
};

/// `ImageSet`.
pub const IMAGE_SET: DesiredShape = DesiredShape {
    kind: IMAGE_SET_KIND,
    fields: &["images", "imageSecrets"],
    annotations: &[("pullPolicy", PULL_POLICY_ANNOTATION)],
    switches: &[("hold", HOLD_ANNOTATION)],
    allow: &[("LowDisk", ALLOW_LOW_DISK_ANNOTATION)],
    concurrency: 10,
    timeout_seconds: 7200,
    failure_tolerate: "1",
    tunable: &["verifyInterval"],
    takes_standing: true,
};

/// The CRDs of `ImagePrePullJob`, for clusters without KubeEdge's, and of `ImageSet`.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        crd::job::<Wire>(&SHAPE, "Pulls images onto a set of nodes."),
        nodeward_api::crd::image_set(),
    ]
}

/// Says why this is no image reference. A job does not check: there the runtime decides, image by image.
pub fn check_image(image: &str) -> Result<(), String> {
    let refuse =
        |why: &str| format!("{:?} is not an image reference: {why}", text::clip(image, 120));
    // The parser differs from the kubelet's in three ways: it takes any letter in a tag, takes an
    // image's ID for a name, and knows no registry by its IPv6 address.
    if let Some(odd) = image.chars().find(|it| !it.is_ascii()) {
        return Err(refuse(&format!("{odd:?} (U+{:04X}) is not ASCII", u32::from(odd))));
    }
    if image.len() == 64 && image.bytes().all(|it| it.is_ascii_hexdigit()) {
        return Err(refuse("it is an image's ID, which no registry knows"));
    }
    let by_name = match image.strip_prefix('[').and_then(|it| it.split_once(']')) {
        Some((address, rest))
            if address.parse::<Ipv6Addr>().is_ok()
                && rest.starts_with([':', '/'])
                && rest.contains('/') =>
        {
            format!("registry.invalid{rest}")
        }
        _ => image.to_owned(),
    };
    by_name.parse::<Reference>().map(drop).map_err(|error| refuse(&error.to_string()))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Wire {
    /// The images to pull, at most 1,000.
    #[serde(default)]
    images: Vec<String>,
    /// Any of cpu, mem and disk. A node fails its check if more than 80% of one is in use.
    #[serde(default)]
    check_items: Vec<String>,
    /// How often a failed pull is tried again; never if absent.
    #[serde(default)]
    #[schemars(range(min = 0))]
    retry_times: i32,
    /// One Secret with registry credentials, as namespace/name.
    #[serde(default)]
    image_secrets: String,
}

/// The fields that only a pre-pull has, checked.
#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub(crate) images: Vec<String>,
    pub(crate) checks: Vec<CheckItem>,
    pub(crate) retries: u32,
    pub(crate) secret: Option<Key>,
}

impl Spec {
    /// The error names each field that is wrong.
    pub(crate) fn parse(fields: &Fields) -> Result<Self, String> {
        let wire: Wire = parse_fields(fields)?;
        let retries = u32::try_from(wire.retry_times)
            .map_err(|_| format!("retryTimes is {}, and must not be negative", wire.retry_times));
        match (
            images(&wire.images),
            CheckItem::parse_all(&wire.check_items),
            retries,
            secret(wire.image_secrets.trim()),
        ) {
            (Ok(images), Ok(checks), Ok(retries), Ok(secret)) => {
                Ok(Self { images, checks, retries, secret })
            }
            (images, checks, retries, secret) => {
                let errors = [images.err(), checks.err(), retries.err(), secret.err()];
                Err(errors.into_iter().flatten().collect::<Vec<_>>().join("; "))
            }
        }
    }
}

pub(crate) fn pull_policy(job: &Job) -> Result<Option<&'static str>, String> {
    let known = |given: &str| {
        let policy = ["Always", "IfNotPresent"]
            .into_iter()
            .find(|policy| policy.eq_ignore_ascii_case(given));
        policy.ok_or_else(|| format!("the annotation {PULL_POLICY_ANNOTATION} is {:?}, and must be Always or IfNotPresent", text::clip(given, 40)))
    };
    job.annotation(PULL_POLICY_ANNOTATION).map(known).transpose()
}

pub(crate) fn size_hint(job: &Job) -> Result<Option<SizeHint>, String> {
    // A bare number is more likely meant in some larger unit than in bytes.
    let size = |text: &str| {
        let size = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
        size.map(|size| size.as_u64())
    };
    let parse = |given: &str| {
        let guard = match given.strip_suffix('+') {
            Some(least) => size(least).map(SizeHint::LeastSize),
            None => size(given).map(SizeHint::KnownSize),
        };
        guard.ok_or_else(|| {
            let given = text::clip(given, 40);
            format!("the annotation {IMAGES_SIZE_ANNOTATION} is {given:?}, and must be a size such as 1200Mi")
        })
    };
    let guard = job.annotation(IMAGES_SIZE_ANNOTATION).map_or(Ok(SizeHint::LeastSize(0)), parse)?;
    Ok((!job.switch(ALLOW_LOW_DISK_ANNOTATION)?).then_some(guard))
}

fn images(entries: &[String]) -> Result<Vec<String>, String> {
    let images = tidy_list(entries);
    match (images.len(), images.iter().find(|image| image.len() > LONGEST_IMAGE)) {
        (0, _) => Err("images is empty: list at least one".to_owned()),
        (count, _) if count > MOST_IMAGES => {
            Err(format!("the job has {count} images, and the limit is {MOST_IMAGES}: split it"))
        }
        (_, Some(image)) => {
            Err(format!("images: {:?} is longer than {LONGEST_IMAGE} bytes", text::clip(image, 40)))
        }
        (_, None) => Ok(images),
    }
}

fn secret(given: &str) -> Result<Option<Key>, String> {
    match given.split_once('/').map(|(namespace, name)| (namespace.trim(), name.trim())) {
        None if given.is_empty() => Ok(None),
        Some((namespace, name))
            if text::is_object_name(namespace) && text::is_object_name(name) =>
        {
            Ok(Some(Key { namespace: namespace.to_owned(), name: name.to_owned() }))
        }
        // Not quoted: people do paste the credential itself here.
        _ => Err("imageSecrets must name one Secret, as namespace/name".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(fields: &Value) -> Result<Spec, String> {
        Spec::parse(fields.as_object().unwrap())
    }

    #[test]
    fn fields_are_read_as_people_type_them() {
        let spec = parse(&json!({"images": [" a:1", "", "b\r\n", "a:1"], "checkItems": ["CPU", "memory", "mem"], "imageSecrets": " ns / name "})).unwrap();
        assert_eq!(spec.images, ["a:1", "b"]);
        assert_eq!(spec.checks, [CheckItem::Cpu, CheckItem::Memory]);
        assert_eq!(spec.secret.unwrap().to_string(), "ns/name");
    }

    #[test]
    fn a_reference_has_the_kubelets_grammar() {
        for image in ["app", "example.com:5000/a/b:V_1.2-x", "[fd00::1]:5000/app:1"] {
            assert_eq!(check_image(image), Ok(()));
        }
        for image in ["app:größe", "app:１", "app:1\u{200d}", "[fd00::1]:5000", &"a".repeat(64)]
        {
            assert!(check_image(image).is_err(), "{image}");
        }
    }

    #[test]
    fn every_wrong_field_is_named() {
        let error = parse(&json!({"images": [" "], "checkItems": ["gpu"], "retryTimes": -1, "imageSecrets": "hunter2"})).unwrap_err();
        for part in ["images is empty", "\"gpu\"", "retryTimes is -1", "namespace/name"] {
            assert!(error.contains(part), "{error}");
        }
        assert!(!error.contains("hunter2"));
        assert!(parse(&json!({"images": ["a"], "imageSecrets": "ns/../../nodes"})).is_err());
    }

    #[test]
    fn the_limit_counts_distinct_images() {
        let images =
            |count| (0..count).map(|index| format!("app:{}", index % 1001)).collect::<Vec<_>>();
        assert_eq!(
            parse(&json!({"images": ([images(1000), images(1000)].concat())}))
                .unwrap()
                .images
                .len(),
            1000
        );
        assert!(parse(&json!({"images": images(1001)})).unwrap_err().contains("the limit is 1000"));
    }
}
