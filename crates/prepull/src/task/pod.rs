//! The Pod that pulls. It passes the `restricted` Pod Security level.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, EmptyDirVolumeSource, LocalObjectReference, PodSecurityContext,
    PodSpec, SeccompProfile, SecurityContext, Volume, VolumeMount,
};
use nodeward_rollout::{AtNode, CheckItem, NewPod, no_resources};

use super::Prepull;
use super::attempt::Attempt;
use super::containers::{CHECK_CONTAINER, MEASURE_CONTAINER, NEVER_RUNS, container_name};
use crate::secret;

pub(super) const STAGE: &str = "pull";
/// Numeric, or the kubelet would judge the user that the image names.
const USER: i64 = 65532;
const SCRATCH: &str = "scratch";

impl Prepull {
    pub(super) fn pod(&self, at: &AtNode, number: u32, attempt: &Attempt) -> NewPod {
        let usual_policy = self.is_look(at).then_some("IfNotPresent").or(self.pull_policy);
        // No image can hold this path: the UID is younger than any of them.
        let command = vec![format!("{NEVER_RUNS}-{}", self.job_uid)];
        let pull = |index| {
            let policy = attempt.asked_again.contains(&index).then_some("Always").or(usual_policy);
            Container {
                resources: Some(no_resources()),
                image_pull_policy: policy.map(str::to_owned),
                ..confined(container_name(index), &self.spec.images[index], command.clone())
            }
        };
        let measure = attempt
            .room
            .filter(|_| attempt.is_last_batch())
            .map(|_| self.runner(MEASURE_CONTAINER, ["--room=0".to_owned()]));
        let has_runner = measure.is_some() || !attempt.is_checked;
        let secrets = [
            self.spec.secret.as_ref().map(|_| secret::copy_name(&self.job_uid)),
            self.runner_login.clone().filter(|_| has_runner),
        ];
        let secrets = secrets.into_iter().flatten().map(|name| LocalObjectReference { name });
        let checks_disk = !attempt.is_checked && self.spec.checks.contains(&CheckItem::Disk);
        let scratch = || Volume {
            name: SCRATCH.to_owned(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Volume::default()
        };
        let spec = PodSpec {
            containers: attempt.batch().map(pull).chain(measure).collect(),
            init_containers: (!attempt.is_checked)
                .then(|| vec![self.check(attempt.room, checks_disk)]),
            volumes: checks_disk.then(|| vec![scratch()]),
            image_pull_secrets: Some(secrets.collect()),
            security_context: Some(PodSecurityContext {
                run_as_non_root: Some(true),
                run_as_user: Some(USER),
                seccomp_profile: Some(SeccompProfile {
                    type_: "RuntimeDefault".to_owned(),
                    localhost_profile: None,
                }),
                ..PodSecurityContext::default()
            }),
            ..PodSpec::default()
        };
        let mut pod = NewPod::new(STAGE, number, spec);
        pod.memo = attempt.memo(number);
        pod
    }

    /// `/proc` shows the node's load, and an `emptyDir` its disk, so no host path is mounted.
    fn check(&self, room: Option<u64>, checks_disk: bool) -> Container {
        let path = format!("/{SCRATCH}");
        let options = [
            checks_disk.then(|| format!("--disk-path={path}")),
            room.map(|room| format!("--room={room}")),
        ];
        let items = self.spec.checks.iter().map(|item| item.name().to_owned());
        let container = self.runner(CHECK_CONTAINER, options.into_iter().flatten().chain(items));
        let mount =
            VolumeMount { name: SCRATCH.to_owned(), mount_path: path, ..VolumeMount::default() };
        Container { volume_mounts: checks_disk.then(|| vec![mount]), ..container }
    }

    fn runner(&self, name: &str, arguments: impl IntoIterator<Item = String>) -> Container {
        let command = ["/nodeward-runner", "check"].map(str::to_owned).into_iter().chain(arguments);
        Container {
            image_pull_policy: Some("IfNotPresent".to_owned()),
            ..confined(name.to_owned(), &self.runner_image, command.collect())
        }
    }
}

fn confined(name: String, image: &str, command: Vec<String>) -> Container {
    let security = SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
        ..SecurityContext::default()
    };
    Container {
        name,
        image: Some(image.to_owned()),
        command: Some(command),
        security_context: Some(security),
        ..Container::default()
    }
}
