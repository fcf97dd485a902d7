//! The cluster's policies.

use std::sync::Arc;

use nodeward_api::Wait;
use nodeward_core::{ApiError, Cache, Changes, Context, Query, text};
use serde::Deserialize;
use serde_json::Value;

use crate::{Job, POLICY_ANNOTATION, POLICY_KIND, Policy};

#[derive(Deserialize)]
#[serde(from = "Value")]
struct Stored(Result<Arc<Policy>, String>);

impl From<Value> for Stored {
    fn from(object: Value) -> Self {
        Self(Policy::parse(&object["spec"]).map(Arc::new))
    }
}

/// Every `RolloutPolicy`, kept current. Clones share one watch, and each hears of changes by itself.
pub struct Policies(Option<(Cache<Stored>, Changes<Stored>)>);

impl Clone for Policies {
    fn clone(&self) -> Self {
        Self(self.0.as_ref().map(|(cache, _)| (cache.clone(), cache.subscribe())))
    }
}

impl Policies {
    pub(crate) async fn start(context: &Context) -> Result<Self, ApiError> {
        let Some(endpoint) = context.served(POLICY_KIND) else {
            return Ok(Self(None));
        };
        let cache = Cache::start(endpoint, Query::default()).await?;
        let changes = cache.subscribe();
        Ok(Self(Some((cache, changes))))
    }

    /// The policy that the job goes by. The error says what the job has to wait for.
    pub fn of(&self, job: &Job) -> Result<Arc<Policy>, Wait> {
        let Some(name) = job.annotation(POLICY_ANNOTATION) else {
            return Ok(Arc::new(Policy::none().clone()));
        };
        let problem = match self
            .0
            .as_ref()
            .map(|(cache, _)| cache.read().get(name).map(|stored| stored.0.clone()))
        {
            Some(Some(Ok(policy))) => return Ok(policy),
            Some(Some(Err(error))) => format!("which is invalid: {error}"),
            Some(None) => "which does not exist".to_owned(),
            None => "whose CRD is not installed".to_owned(),
        };
        Err(Wait::Policy { name: text::clip(name, 253), message: problem })
    }

    /// Resolves when a policy has changed since the last call. Safe to cancel.
    pub async fn changed(&mut self) {
        match &mut self.0 {
            Some((_, changes)) => drop(changes.next().await),
            None => std::future::pending().await,
        }
    }
}
