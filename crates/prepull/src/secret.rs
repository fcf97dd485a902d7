//! A job's `imageSecrets`: which of its logins the nodes get, and what an error must not quote.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use nodeward_core::{ApiError, Context, Endpoint, Key, Rule, Scope, lock};
use nodeward_rollout::{Copies, Job, Logins, Problem, UnusableLogins};
use oci_spec::distribution::Reference;

use crate::SHAPE;

/// `kubectl apply` of a folder may create the job just before its Secret.
const TIME_TO_APPEAR: SignedDuration = SignedDuration::from_secs(3);

/// All the passwords that a job has had, once its Secret has been read.
pub(crate) type Passwords = Arc<Mutex<Option<Arc<[String]>>>>;

pub(crate) fn rules() -> [Rule; 2] {
    [Rule::new(Copies::KIND, &["get"]).within(Scope::SecretNamespaces), Copies::rule()]
}

pub(crate) fn copy_name(job_uid: &str) -> String {
    format!("prepull-{job_uid}")
}

/// The logins that nodes need for `images`. The error is the job's reason.
pub(crate) fn logins_for(
    secret: &Secret,
    source: &Key,
    images: &[String],
) -> Result<Logins, String> {
    match Logins::of(secret) {
        Ok(logins) => Ok(logins.for_images(images)),
        Err(problem @ UnusableLogins::NoRegistry) => {
            let named = images.iter().filter_map(|image| image.parse::<Reference>().ok());
            let likeliest = named.min_by_key(|image| image.registry() == "docker.io");
            let registry = likeliest.as_ref().map_or("REGISTRY", Reference::registry);
            Err(format!(
                "imageSecrets: the Secret {source} {problem}. If it is for {registry}, run `kubectl \
                 annotate secret -n {} {} {}={registry}`",
                source.namespace,
                source.name,
                Logins::REGISTRY_ANNOTATION
            ))
        }
        Err(problem) => Err(format!("imageSecrets: the Secret {source} {problem}")),
    }
}

pub(crate) struct Secrets {
    anywhere: Endpoint,
    copies: Copies,
    allowed: Vec<String>,
    /// By job UID.
    passwords: Mutex<HashMap<String, Passwords>>,
}

impl Secrets {
    pub(crate) fn new(context: &Context, allowed: Vec<String>) -> Self {
        Self {
            anywhere: context.endpoint(Copies::KIND),
            copies: Copies::new(context, SHAPE),
            allowed,
            passwords: Mutex::default(),
        }
    }

    pub(crate) fn passwords_of(&self, job: &Job) -> Passwords {
        let mut all = self.passwords();
        // Those of jobs that were read once more after their clean-up.
        all.retain(|_, known| lock(known).is_some() || Arc::strong_count(known) > 1);
        all.entry(job.meta.uid.clone()).or_default().clone()
    }

    pub(crate) async fn copy(
        &self,
        job: &Job,
        source: &Key,
        images: &[String],
    ) -> Result<(), Problem> {
        let read = self.read(job, source).await;
        if !matches!(read, Err(Problem::Hold(_))) {
            let logins = read.iter().flatten().filter_map(|secret| Logins::of(secret).ok());
            let passwords = self.passwords_of(job);
            let mut known = lock(&passwords);
            let earlier = known.iter().flat_map(|known| known.iter().cloned());
            let all: BTreeSet<_> = earlier.chain(logins.flat_map(|all| all.secrets())).collect();
            *known = Some(all.into_iter().collect());
        }
        let Some(secret) = read? else {
            return Ok(());
        };
        // A job that has begun has results to keep, and goes on once its Secret is mended.
        let problem = if job.is_accepted() { Problem::Hold } else { Problem::Invalid };
        let logins = logins_for(&secret, source, images).map_err(problem)?;
        let created = self.copies.keep_current(job, &copy_name(&job.meta.uid), &logins).await;
        created.map_err(|error| refusal(source, &error))
    }

    /// `None` if the Secret has gone, and the job has its copy, without which it does not begin.
    async fn read(&self, job: &Job, source: &Key) -> Result<Option<Secret>, Problem> {
        if !self.allowed.contains(&source.namespace) {
            return Err(invalid(
                source,
                "is in a namespace that --secret-namespaces (the chart's secretNamespaces) does not list",
            ));
        }
        let secrets = self.anywhere.within(&source.namespace);
        let secret = secrets.get(&source.name).await.map_err(|error| refusal(source, &error))?;
        let created = job.meta.creation_timestamp;
        if secret.is_some() || job.is_accepted() {
            Ok(secret)
        } else if created.is_some_and(|created| Timestamp::now() < created + TIME_TO_APPEAR) {
            Err(Problem::Hold(format!("waiting for the Secret {source}")))
        } else {
            Err(invalid(source, "does not exist"))
        }
    }

    pub(crate) async fn delete_copy(&self, job: &Job) -> Result<(), ApiError> {
        self.passwords().remove(&job.meta.uid);
        self.copies.delete(&copy_name(&job.meta.uid)).await
    }

    fn passwords(&self) -> MutexGuard<'_, HashMap<String, Passwords>> {
        lock(&self.passwords)
    }
}

fn invalid(source: &Key, what: &str) -> Problem {
    Problem::Invalid(format!("imageSecrets: the Secret {source} {what}"))
}

fn refusal(source: &Key, error: &ApiError) -> Problem {
    if error.is_transient() || error.is_conflict() {
        Problem::Hold(error.to_string())
    } else {
        invalid(source, &format!("could not be copied: {error}"))
    }
}
