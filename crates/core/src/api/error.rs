/// A request that failed. It never holds an object's content, which may be secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot {verb} {resource}: {message}")]
#[non_exhaustive]
pub struct ApiError {
    /// What was tried, such as `list`.
    pub verb: &'static str,
    /// The plural of the kind.
    pub resource: &'static str,
    /// The HTTP status, if the server answered with one.
    pub code: Option<u16>,
    /// The server's message, or what went wrong on the way.
    pub message: String,
}

impl ApiError {
    /// The object, or its whole kind, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    /// A precondition failed, or the object to create exists.
    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    /// RBAC or admission said no.
    pub fn is_forbidden(&self) -> bool {
        self.code == Some(403)
    }

    /// The server will not take this request, however fresh its data and however often it is sent.
    pub fn is_refusal(&self) -> bool {
        !self.is_transient() && !self.is_conflict() && !self.is_not_found()
    }

    /// An admission webhook did not answer. That is transient, but may last for days.
    pub fn is_webhook_failure(&self) -> bool {
        self.is_transient() && self.message.contains("failed calling webhook")
    }

    /// The same request may well succeed later.
    pub fn is_transient(&self) -> bool {
        self.code.is_none_or(|code| matches!(code, 401 | 408 | 429 | 500..))
    }
}
