/// Narrows a list or a watch. The texts go to the server as they are, so check what is in them.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
    pub(super) metadata_only: bool,
    pub(super) may_lag: bool,
    pub(super) page_size: Option<u32>,
}

impl Query {
    /// Only objects that match this label selector.
    #[must_use]
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: Some(selector.into()), ..self }
    }

    /// Only objects that match this field selector.
    #[must_use]
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: Some(selector.into()), ..self }
    }

    /// The server sends `metadata` and nothing else.
    #[must_use]
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// A list comes in one piece from the API server's cache, which may lag a little. That cache knows
    /// Pods by node, where etcd would have to read them all.
    #[must_use]
    pub fn from_cache(self) -> Self {
        Self { may_lag: true, ..self }
    }

    /// A list asks for this many items at a time, and at least one, instead of 200. A page is in
    /// memory whole, so give a small number for a kind whose objects can be large.
    #[must_use]
    pub fn page_size(self, items: u32) -> Self {
        // To the server, a limit of 0 means no limit.
        Self { page_size: Some(items.max(1)), ..self }
    }
}
