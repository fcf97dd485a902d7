//! The Secrets that hold a job's logins: a Pod can name only those of its own namespace.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use nodeward_api::JOB_UID_LABEL;
use nodeward_core::{ApiError, Context, Endpoint, Kind, Rule, Scope, lock, redact_known};
use serde::de::IgnoredAny;

use super::{CONFIG_KEY, Logins};
use crate::{Job, Shape};

/// Makes and deletes the pull Secrets of task Pods. Give each a name with the job's UID in it,
/// because edgecore keeps a Secret that it has once fetched.
#[derive(Clone)]
pub struct Copies {
    pub(super) secrets: Endpoint,
    shape: Shape,
    /// What each copy holds, by name. We may not read Secrets that we make.
    copied: Arc<Mutex<HashMap<String, String>>>,
}

impl Copies {
    /// Secrets.
    pub const KIND: Kind = Kind::core("Secret", "secrets");

    /// For the jobs of one kind.
    pub fn new(context: &Context, shape: Shape) -> Self {
        let secrets = context.endpoint(Self::KIND).within(&context.settings().namespace);
        Self { secrets, shape, copied: Arc::default() }
    }

    /// The permission that this needs.
    pub fn rule() -> Rule {
        Rule::new(Self::KIND, &["create", "delete"]).within(Scope::OwnNamespace).optional()
    }

    /// Makes a copy, or replaces it if its logins have changed or are not known.
    pub async fn keep_current(
        &self,
        job: &Job,
        name: &str,
        logins: &Logins,
    ) -> Result<(), ApiError> {
        let config = logins.docker_config();
        let is_current = lock(&self.copied).get(name) == Some(&config);
        // A copy from an earlier process is better than none.
        if !is_current && !logins.auths.is_empty() {
            self.delete(name).await?;
        }
        self.create(job, name, logins).await?;
        lock(&self.copied).insert(name.to_owned(), config);
        Ok(())
    }

    /// Makes a copy, unless there is one.
    pub async fn create(&self, job: &Job, name: &str, logins: &Logins) -> Result<(), ApiError> {
        let config = ByteString(logins.docker_config().into_bytes());
        let copy = Secret {
            metadata: ObjectMeta {
                name: Some(name.to_owned()),
                labels: Some(BTreeMap::from([(JOB_UID_LABEL.to_owned(), job.meta.uid.clone())])),
                // For a job that is deleted while no controller runs.
                owner_references: Some(vec![job.as_owner(&self.shape)]),
                ..ObjectMeta::default()
            },
            type_: Some("kubernetes.io/dockerconfigjson".to_owned()),
            data: Some(BTreeMap::from([(CONFIG_KEY.to_owned(), config)])),
            immutable: Some(true),
            string_data: None,
        };
        match self.secrets.create::<IgnoredAny>(&copy).await {
            Err(error) if error.is_conflict() && error.message.contains("already exists") => Ok(()),
            Err(mut error) => {
                // An admission rule may quote what it refuses.
                error.message = redact_known(&error.message, &logins.secrets());
                Err(error)
            }
            Ok(_) => Ok(()),
        }
    }

    /// Deletes a copy, if there is one.
    pub async fn delete(&self, name: &str) -> Result<(), ApiError> {
        lock(&self.copied).remove(name);
        self.secrets.delete(name, None).await
    }
}
