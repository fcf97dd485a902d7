//! The login for the runner's image. A kubelet tries a Pod's Secrets for all its images, so a Pod
//! that also has a job's images gets a copy that is filed under the runner's repository alone.

use k8s_openapi::api::core::v1::Secret;
use nodeward_core::{ApiError, Context, Key};

use super::scope::Repository;
use super::{Copies, Logins};
use crate::{Job, Options, Problem, Shape};

/// A kubelet reads these as one key and tries each login, as it does while one is being replaced.
const SPELLINGS: [&str; 3] = ["", "https://", "http://"];

/// Keeps each job's copy of [`Options::runner_pull_secrets`].
#[derive(Clone)]
pub struct RunnerLogin {
    copies: Copies,
    namespace: String,
    sources: Vec<String>,
    image: String,
    /// Whether every task Pod has other logins, which may serve the runner's image.
    has_pod_logins: bool,
}

impl RunnerLogin {
    /// For the jobs of one kind, whose Pods take the runner from `image`.
    pub fn new(context: &Context, shape: Shape, options: &Options, image: &str) -> Self {
        Self {
            copies: Copies::new(context, shape),
            namespace: context.settings().namespace.clone(),
            sources: options.runner_pull_secrets.clone(),
            image: image.to_owned(),
            has_pod_logins: options.pods.has_pull_secrets(),
        }
    }

    /// The Secret that a job's Pods name, if the runner's image needs a login.
    pub fn copy_name(&self, job_uid: &str) -> Option<String> {
        (!self.sources.is_empty()).then(|| format!("runner-{job_uid}"))
    }

    /// The operator's own Secrets, for a Pod that has no other image and outlives its job.
    pub fn sources(&self) -> &[String] {
        &self.sources
    }

    /// Makes the copy for a job whose Pods also have these images, or replaces it if a login has changed.
    pub async fn copy(&self, job: &Job, images: &[String]) -> Result<(), Problem> {
        let Some(name) = self.copy_name(&job.meta.uid) else {
            return Ok(());
        };
        let mut secrets = Vec::new();
        for source in &self.sources {
            let secret = self.copies.secrets.get::<Secret>(source).await.map_err(|error| {
                let source = Key { namespace: self.namespace.clone(), name: source.clone() };
                Problem::Hold(format!(
                    "cannot read the Secret {source} of --runner-pull-secrets: {error}"
                ))
            })?;
            secrets.extend(secret);
        }
        let logins = match confine(&secrets, &self.image, images) {
            Err(image) if !self.has_pod_logins => {
                return Err(Problem::Hold(format!(
                    "a kubelet would also use the login for {} for {image}, whose name starts alike: \
                     if it may, list that Secret in the chart's taskPods.imagePullSecrets",
                    self.image
                )));
            }
            confined => confined.unwrap_or_default(),
        };
        let copied = self.copies.keep_current(job, &name, &logins).await;
        copied.map_err(|error| Problem::Hold(error.to_string()))
    }

    /// Deletes a job's copy.
    pub async fn delete_copy(&self, job: &Job) -> Result<(), ApiError> {
        match self.copy_name(&job.meta.uid) {
            Some(name) => self.copies.delete(&name).await,
            None => Ok(()),
        }
    }
}

/// As a kubelet does, passes over a Secret that it cannot use. The error is an image that the login
/// would serve as well.
fn confine<'a>(
    secrets: &[Secret],
    runner_image: &str,
    images: &'a [String],
) -> Result<Logins, &'a str> {
    let Some(ours) = Repository::of(runner_image) else {
        return Ok(Logins::default());
    };
    let all: Vec<_> = secrets.iter().filter_map(|secret| Logins::of(secret).ok()).collect();
    let logins = all.iter().flat_map(|logins| ours.logins_among(&logins.auths));
    let filed = SPELLINGS.iter().zip(logins);
    let auths = filed.map(|(scheme, (_, login))| (format!("{scheme}{ours}"), login.clone()));
    let logins = Logins { auths: auths.collect() };
    // A key is a prefix, so none covers `nodeward` without also covering `nodeward-private`.
    let is_covered = |image: &&String| {
        Repository::of(image)
            .is_some_and(|other| other != ours && other.is_under(&ours.to_string()))
    };
    match images.iter().find(is_covered) {
        Some(image) if !logins.auths.is_empty() => Err(image),
        _ => Ok(logins),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::secret;
    use super::*;

    #[test]
    fn the_login_serves_no_image_but_ours() {
        let config =
            json!({"auths": {"a.example": {"auth": "eDp5"}, "b.example": {"auth": "eTp4"}}});
        let beside = |image: &str| {
            let secrets = [secret(config.to_string(), "")];
            json!(confine(&secrets, "a.example/nodeward:1", &[image.to_owned()]).ok())["auths"]
                .take()
        };
        for image in ["a.example/payroll:1", "b.example/app", "a.example/nodeward:2"] {
            assert_eq!(beside(image), json!({"a.example/nodeward": {"auth": "eDp5"}}));
        }
        assert_eq!(beside("a.example/nodeward-private:1"), json!(null));
    }
}
