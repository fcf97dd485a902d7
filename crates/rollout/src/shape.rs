//! A kind of job as the API has it.

use nodeward_core::task::{NodeTask, Stage};
use nodeward_core::{Apis, Kind, Rule, Scope};

/// The kind `RolloutPolicy`.
pub const POLICY_KIND: Kind = own_kind("RolloutPolicy", "rolloutpolicies");
/// The kind `NodeRollout`.
pub const ROLLOUT_KIND: Kind = own_kind("NodeRollout", "noderollouts");
/// The kind `RolloutAction`.
pub const ACTION_KIND: Kind = own_kind("RolloutAction", "rolloutactions");
/// The kind `HostRelease`.
pub const HOST_RELEASE_KIND: Kind = own_kind("HostRelease", "hostreleases");
/// The kind `ImageSet`.
pub const IMAGE_SET_KIND: Kind = own_kind("ImageSet", "imagesets");
/// The objects that hold a record's nodes.
pub const SLICE_KIND: Kind = own_kind("NodeRolloutSlice", "noderolloutslices");

const fn own_kind(name: &'static str, plural: &'static str) -> Kind {
    Kind { group: "nodeward.dev", versions: &["v1alpha1"], name, plural }
}

/// The name of the admission policy, and of its binding, that attest who made a `RolloutAction`.
pub(crate) const ATTESTATION: &str = "nodeward-rollout-actions";
pub(crate) const ADMISSION_POLICY: Kind =
    admission_kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies");
pub(crate) const ADMISSION_BINDING: Kind =
    admission_kind("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings");

const fn admission_kind(name: &'static str, plural: &'static str) -> Kind {
    Kind { group: "admissionregistration.k8s.io", versions: &["v1"], name, plural }
}

/// Where a job keeps its per-node status. All are KubeEdge's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// One list, `nodeStatus`, with each node's versions, as `NodeUpgradeJob` has it.
    Versions,
    /// `nodeStatus` for v1alpha2 and `status` for v1alpha1, with a result for each image, as
    /// `ImagePrePullJob` has it.
    Images,
    /// `nodeStatus` with only phases and actions, as `ConfigUpdateJob` has it.
    Phases,
}

/// A kind of job as the API has it. Jobs are cluster-scoped.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The controller's name, also in task Pods' names, labels and addresses.
    pub name: &'static str,
    /// The job's kind. A version named `v1alpha1` has KubeEdge's older status, any other its newer.
    pub kind: Kind,
    /// The field of `spec` that holds the job's fields, if not `spec` itself.
    pub template: Option<&'static str>,
    /// Where the per-node status is.
    pub layout: Layout,
    /// The stages, as [`NodeTask::stages`] gives them.
    pub stages: &'static [Stage],
}

impl Shape {
    /// The CRDs that the engine uses for this kind.
    pub fn apis(&self) -> Apis {
        with_engine_kinds(Apis::any_of([self.kind]))
    }

    /// The permissions that the engine needs for this kind.
    pub fn rules(&self) -> Vec<Rule> {
        vec![
            Rule::new(self.kind, &["get", "list", "watch", "patch"]),
            Rule::new(self.kind, &["update", "patch"]).subresource("status"),
            Rule::new(ROLLOUT_KIND, &["get", "list", "watch", "create", "delete"]),
            Rule::new(ROLLOUT_KIND, &["update"]).subresource("status"),
            Rule::new(SLICE_KIND, &["get", "list", "create", "update", "delete"]),
            Rule::new(POLICY_KIND, &["list", "watch"]),
            Rule::new(ACTION_KIND, &["list", "watch", "delete"]),
            Rule::new(ADMISSION_POLICY, &["get"]).named(ATTESTATION).optional(),
            Rule::new(ADMISSION_BINDING, &["get"]).named(ATTESTATION).optional(),
            Rule::new(Kind::POD, &["list", "watch", "create", "delete"])
                .within(Scope::OwnNamespace),
        ]
    }
}

pub(crate) fn with_engine_kinds(apis: Apis) -> Apis {
    apis.and_all_of([ROLLOUT_KIND, SLICE_KIND]).and_optionally([POLICY_KIND, ACTION_KIND])
}

/// So that a job whose spec gives no task still has a status with stages.
impl NodeTask for Shape {
    fn stages(&self) -> &'static [Stage] {
        self.stages
    }
}
