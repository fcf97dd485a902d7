//! Requests to one collection of the API server, decoded into the caller's own slim types.

mod error;
mod kind;
mod query;

use std::time::Duration;

use futures::{AsyncBufReadExt, Stream, TryStreamExt};
use kube::api::{
    DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions, WatchParams,
};
use kube::{Client, core::Request};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

pub use error::ApiError;
pub use kind::Kind;
pub(crate) use kind::discover_all;
pub use query::Query;

/// The name under which the API server records the fields that we write.
pub const FIELD_MANAGER: &str = "nodeward";
const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
/// A page of Nodes is 11 kB an item, and is in memory whole while it is decoded.
const PAGE_SIZE: u32 = 200;
/// All that the API server says, with status 422, of a JSON patch that does not fit the object.
const PATCH_DOES_NOT_APPLY: &str = "the server rejected our request due to an error in our request";

/// One kind at one version, across the cluster or in one namespace.
///
/// Every call has a deadline and none is retried: the caller knows whether it still wants the write.
#[derive(Clone)]
pub struct Endpoint {
    client: Client,
    kind: Kind,
    version: &'static str,
    namespace: Option<String>,
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl Endpoint {
    /// The kind at its preferred version. For a CRD, see [`Kind::discover`].
    pub fn new(client: &Client, kind: Kind) -> Self {
        Self { client: client.clone(), kind, version: kind.versions[0], namespace: None }
    }

    /// The same kind in one namespace, whose name the caller has checked.
    #[must_use]
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    /// The kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The version that requests use.
    pub fn version(&self) -> &'static str {
        self.version
    }

    /// What an object's `apiVersion` field holds.
    pub fn api_version(&self) -> String {
        match self.kind.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// Reads one object, bypassing every cache.
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        match self.call("get", self.request().get(name, &GetParams::default())).await {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    /// Lists, bypassing every cache. An item that is no `T` fails the list; see [`crate::Lenient`].
    pub async fn list<T: DeserializeOwned>(&self, query: &Query) -> Result<Vec<T>, ApiError> {
        let mut items = Vec::new();
        self.for_each(query, |item| items.push(item)).await?;
        Ok(items)
    }

    /// As [`list`](Self::list), but hands over each item as it is decoded, and holds no more than
    /// [one page](Query::page_size). If it fails, `each` may have had some of the items.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        query: &Query,
        mut each: impl FnMut(T),
    ) -> Result<(), ApiError> {
        self.list_raw(query, |item| self.decode("list", item).map(&mut each)).await.map(drop)
    }

    /// Creates an object.
    pub async fn create<T: DeserializeOwned>(
        &self,
        object: &impl Serialize,
    ) -> Result<T, ApiError> {
        let body = self.encode("create", object)?;
        self.call("create", self.request().create(&post_params(), body)).await
    }

    /// Evicts the Pod of this name and UID. One that is gone already is no error. A disruption
    /// budget refuses with status 429.
    pub async fn evict(&self, name: &str, uid: &str) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let body = self.encode("create", &eviction)?;
        let request = self.request().create_subresource("eviction", name, &post_params(), body);
        match self.send("create", request).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Replaces an object.
    pub async fn replace<T: DeserializeOwned>(
        &self,
        name: &str,
        object: &impl Serialize,
    ) -> Result<T, ApiError> {
        let body = self.encode("update", object)?;
        self.call("update", self.request().replace(name, &post_params(), body)).await
    }

    /// Replaces an object's status.
    pub async fn replace_status<T: DeserializeOwned>(
        &self,
        name: &str,
        object: &impl Serialize,
    ) -> Result<T, ApiError> {
        let body = self.encode("update", object)?;
        self.call(
            "update",
            self.request().replace_subresource("status", name, &post_params(), body),
        )
        .await
    }

    /// Patches an object.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        name: &str,
        patch: &Patch<Value>,
    ) -> Result<T, ApiError> {
        self.call("patch", self.request().patch(name, &patch_params(), patch)).await
    }

    /// Patches an object's status.
    pub async fn patch_status<T: DeserializeOwned>(
        &self,
        name: &str,
        patch: &Patch<Value>,
    ) -> Result<T, ApiError> {
        self.patch_subresource(name, "status", patch).await
    }

    /// Patches a subresource, such as a Deployment's `scale`.
    pub async fn patch_subresource<T: DeserializeOwned>(
        &self,
        name: &str,
        subresource: &str,
        patch: &Patch<Value>,
    ) -> Result<T, ApiError> {
        let request = self.request().patch_subresource(subresource, name, &patch_params(), patch);
        self.call("patch", request).await
    }

    /// Deletes an object, if `uid` is absent or its own. One that is gone already is no error.
    pub async fn delete(&self, name: &str, uid: Option<&str>) -> Result<(), ApiError> {
        let preconditions =
            uid.map(|uid| Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        let params = DeleteParams { preconditions, ..DeleteParams::default() };
        match self.send("delete", self.request().delete(name, &params)).await {
            // Another object has its name. After any other conflict, it is still there.
            Err(error) if error.is_conflict() && error.message.contains("UID in") => Ok(()),
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Hands over each item's JSON, a page at a time, and returns the list's resourceVersion.
    pub(crate) async fn list_raw(
        &self,
        query: &Query,
        mut each: impl FnMut(&str) -> Result<(), ApiError>,
    ) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut params = ListParams {
            label_selector: query.labels.clone(),
            field_selector: query.fields.clone(),
            limit: (!query.may_lag).then_some(query.page_size.unwrap_or(PAGE_SIZE)),
            resource_version: query.may_lag.then(|| "0".to_owned()),
            ..ListParams::default()
        };
        loop {
            let request = self.request();
            let built = if query.metadata_only {
                request.list_metadata(&params)
            } else {
                request.list(&params)
            };
            let text = self.send("list", built).await?;
            let page: Page = self.decode("list", &text)?;
            page.items.iter().flatten().try_for_each(|item| each(item.get()))?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// The lines of a watch that the server ends after `seconds`.
    pub(crate) async fn watch_raw(
        &self,
        query: &Query,
        from_version: &str,
        seconds: u32,
    ) -> Result<impl Stream<Item = Result<String, ApiError>>, ApiError> {
        let params = WatchParams {
            label_selector: query.labels.clone(),
            field_selector: query.fields.clone(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let built = if query.metadata_only {
            self.request().watch_metadata(&params, from_version)
        } else {
            self.request().watch(&params, from_version)
        };
        let request = built.map_err(|error| self.error("watch", None, error.to_string()))?;
        let body = self
            .client
            .request_stream(request)
            .await
            .map_err(|error| self.failure("watch", error))?;
        Ok(body.lines().map_err(|error| self.error("watch", None, error.to_string())))
    }

    pub(crate) fn error(&self, verb: &'static str, code: Option<u16>, message: String) -> ApiError {
        // An admission webhook may quote the request. Nobody quotes one for an object that is absent.
        let message = if code == Some(404) { message } else { crate::redact(&message) };
        ApiError { verb, resource: self.kind.plural, code, message }
    }

    /// Decodes without quoting the input, as serde's own messages do.
    pub(crate) fn decode<'a, T: Deserialize<'a>>(
        &self,
        verb: &'static str,
        text: &'a str,
    ) -> Result<T, ApiError> {
        serde_json::from_str(text)
            .map_err(|_| self.error(verb, None, crate::meta::explain_mismatch::<T>(text)))
    }

    fn root(&self) -> String {
        let prefix = if self.kind.group.is_empty() { "api" } else { "apis" };
        format!("/{prefix}/{}", self.api_version())
    }

    fn request(&self) -> Request {
        let (root, plural) = (self.root(), self.kind.plural);
        Request::new(match &self.namespace {
            Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}"),
            None => format!("{root}/{plural}"),
        })
    }

    fn encode(&self, verb: &'static str, object: &impl Serialize) -> Result<Vec<u8>, ApiError> {
        serde_json::to_vec(object).map_err(|error| self.error(verb, None, error.to_string()))
    }

    async fn call<T: DeserializeOwned>(
        &self,
        verb: &'static str,
        request: Built,
    ) -> Result<T, ApiError> {
        self.decode(verb, &self.send(verb, request).await?)
    }

    async fn send(&self, verb: &'static str, request: Built) -> Result<String, ApiError> {
        let request = request.map_err(|error| self.error(verb, None, error.to_string()))?;
        match tokio::time::timeout(REQUEST_DEADLINE, self.client.request_text(request)).await {
            Ok(answer) => answer.map_err(|error| self.failure(verb, error)),
            Err(_) => Err(self.error(verb, None, format!("no answer in {REQUEST_DEADLINE:?}"))),
        }
    }

    fn failure(&self, verb: &'static str, error: kube::Error) -> ApiError {
        match error {
            kube::Error::Api(status)
                if verb == "patch" && status.message == PATCH_DOES_NOT_APPLY =>
            {
                self.error(verb, Some(409), "the object has changed since it was read".to_owned())
            }
            kube::Error::Api(status) => self.error(verb, Some(status.code), status.message),
            other => self.error(verb, None, crate::text::root_cause(&other)),
        }
    }
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}
