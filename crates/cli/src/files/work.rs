//! The objects that `plan -f` is given, checked as the API server would check them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Context, Result, bail, ensure};
use nodeward_core::{Kind, text};
use nodeward_rollout::{POLICY_KIND, Policy};
use nodeward_upgrade::CustomProfiles;
use serde_json::Value;

use super::Object;
use super::schema::OpenApi;
use crate::cluster::{Cluster, object_name};
use crate::job::{Plan, WorkKind, refusal};

/// One release, set or job, and what would be applied with it.
pub(crate) struct WorkFiles {
    pub(crate) kind: WorkKind,
    pub(crate) work: Object,
    pub(crate) policies: BTreeMap<String, Policy>,
    pub(crate) profiles: Vec<Value>,
}

impl WorkFiles {
    /// Of two policies or profiles with one name, the last counts, as it would in the cluster.
    pub(crate) async fn check(cluster: &Cluster, mut objects: Vec<Object>) -> Result<Self> {
        let (mut apis, mut faults) = (BTreeMap::new(), Vec::new());
        for object in objects.iter_mut().filter(|object| may_be_ours(object)) {
            let api = match apis.entry(api_version(object).to_owned()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(open_api(cluster, api_version(object)).await?),
            };
            let found = faults_of(object, api);
            faults.extend(found.iter().map(|fault| format!("{object}: {fault}")));
        }
        ensure!(faults.is_empty(), "{}", faults.join("\n"));

        let (mut work, mut policies, mut profiles) = (Vec::new(), BTreeMap::new(), Vec::new());
        for object in objects {
            let is = |kind: Kind| object.kind() == kind.name && group(&object) == kind.group;
            if is(POLICY_KIND) {
                let policy = Plan::parse_policy(&object.value).context(object.origin.clone())?;
                policies.insert(object.name().to_owned(), policy);
            } else if is(CustomProfiles::KIND) {
                profiles.push(object.value);
            } else if let Some(kind) = WorkKind::named(object.kind()).filter(|it| is(it.api())) {
                work.push((kind, object));
            }
        }
        match <[_; 1]>::try_from(work) {
            Ok([(kind, work)]) => Ok(Self { kind, work, policies, profiles }),
            Err(all) => {
                let kinds = text::some_of(WorkKind::ALL.map(|it| it.api().name), usize::MAX);
                let given = text::some_of(all.iter().map(|(_, object)| object), 5);
                let given = if all.is_empty() { "none" } else { &given };
                bail!("-f must give one release, set or job ({kinds}), and gives {given}")
            }
        }
    }
}

fn api_version(object: &Object) -> &str {
    object.value["apiVersion"].as_str().unwrap_or_default()
}

fn group(object: &Object) -> &str {
    api_version(object).split('/').next().unwrap_or_default()
}

fn our_kinds() -> impl Iterator<Item = Kind> {
    WorkKind::ALL.into_iter().map(WorkKind::api).chain([POLICY_KIND, CustomProfiles::KIND])
}

/// Either its kind or its group may be mistyped, and it would then pass for somebody else's.
fn may_be_ours(object: &Object) -> bool {
    object.kind().is_empty()
        || our_kinds()
            .any(|it| it.name.eq_ignore_ascii_case(object.kind()) || it.group == group(object))
}

/// Empty if the cluster does not serve this version. Every user may read it.
async fn open_api(cluster: &Cluster, api_version: &str) -> Result<OpenApi> {
    let parts: Vec<_> = api_version.split('/').collect();
    if parts.len() != 2 || !parts.into_iter().all(text::is_object_name) {
        return Ok(OpenApi::default());
    }
    let request = http::Request::get(format!("/openapi/v3/apis/{api_version}")).body(Vec::new())?;
    match cluster.client.request(request).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(OpenApi::default()),
        answer => answer
            .map_err(refusal)
            .with_context(|| format!("asking {} for the schemas of {api_version}", cluster.server)),
    }
}

fn faults_of(object: &mut Object, api: &OpenApi) -> Vec<String> {
    let Some(mut faults) = api.check(&mut object.value) else {
        return vec![why_unknown(object)];
    };
    faults.extend(object.repeats.iter().map(|it| format!("duplicate field {}: keep one", it.path)));
    faults.extend(metadata_faults(object));
    faults
}

fn why_unknown(object: &Object) -> String {
    let (kind, version) = (object.kind(), api_version(object));
    let known = our_kinds().find(|it| it.name.eq_ignore_ascii_case(kind));
    let fault = match (kind, version) {
        ("", _) => return "an object has no kind".to_owned(),
        (_, "") => "apiVersion is missing".to_owned(),
        _ => format!("the cluster has no CRD for {kind} in {version}"),
    };
    match known {
        Some(Kind { name, group, versions, .. }) => {
            format!("{fault}; nodeward reads {name} in {group}/{}", versions.join(" or "))
        }
        None => fault,
    }
}

/// The rules for names and labels are the server's own, and in no schema.
fn metadata_faults(object: &Object) -> Vec<String> {
    let mut faults = Vec::from_iter(match object.name() {
        "" => Some("metadata.name is missing".to_owned()),
        name if text::is_object_name(name) => None,
        name => object_name(name).err().or(Some("metadata.name has a space in it".to_owned())),
    });
    let entries = |field: &str| object.value["metadata"][field].as_object().into_iter().flatten();
    for (key, value) in entries("labels") {
        if !text::is_label_key(key) || !value.as_str().is_none_or(text::is_label_value) {
            faults.push(format!("metadata.labels: {key:?}: {value} is not a valid label"));
        }
    }
    for (key, _) in entries("annotations") {
        if !text::is_label_key(&key.to_lowercase()) {
            faults.push(format!("metadata.annotations: {key:?} is not a valid key"));
        }
    }
    faults
}
