//! Keeps other web sites and other users away from the user's credentials.

use axum::extract::{ConnectInfo, Request};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName};
use http::uri::Authority;
use subtle::ConstantTimeEq;

use super::peer::Peer;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // With `no-referrer`, a form would be sent with the Origin `null`.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// What a write must carry. Only the terminal shows it: no response holds it, and it reaches the
/// browser in a link's fragment.
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn new() -> Result<Self, getrandom::Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        Ok(Self(hex::encode(bytes)))
    }

    pub(crate) fn as_fragment(&self) -> String {
        format!("#secret={}", self.0)
    }

    /// Takes the whole link too, which is easier to copy.
    pub(super) fn is(&self, given: &str) -> bool {
        let given = given.rsplit('=').next().unwrap_or_default().trim();
        given.as_bytes().ct_eq(self.0.as_bytes()).into()
    }
}

pub(super) async fn admit(
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let other_user = peer.is_other_user.then_some(
        "This page belongs to another user of this machine. Run `kubectl nodeward ui --port 0` yourself.",
    );
    match other_user.or_else(|| refusal(request.headers())) {
        Some(cause) => (StatusCode::FORBIDDEN, HEADERS, cause).into_response(),
        None => (HEADERS, next.run(request).await).into_response(),
    }
}

/// A site can make its own name resolve to loopback, so the name counts. The port may be a tunnel's.
fn refusal(headers: &HeaderMap) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_loopback = |it: Authority| ["127.0.0.1", "localhost", "[::1]"].contains(&it.host());
    if host.contains('@') || !host.parse().is_ok_and(is_loopback) {
        return Some("Refused: the Host is foreign. Open the page as 127.0.0.1 or localhost.");
    }
    let is_foreign =
        headers.get_all(header::ORIGIN).iter().any(|it| *it != format!("http://{host}"));
    is_foreign.then_some("Refused: the request comes from another Origin.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(host: &str, origin: Option<&str>) -> bool {
        let given = [(header::HOST, Some(host)), (header::ORIGIN, origin)];
        let given = given.into_iter().filter_map(|(name, it)| Some((name, it?.parse().unwrap())));
        refusal(&given.collect()).is_none()
    }

    #[test]
    fn only_loopback_by_its_own_names_is_admitted() {
        for host in ["127.0.0.1:8470", "localhost:9000", "[::1]:8470"] {
            assert!(admits(host, None) && admits(host, Some(&format!("http://{host}"))), "{host}");
        }
        for host in ["", "shop.example", "localhost.shop.example:8470", "shop.example@localhost"] {
            assert!(!admits(host, None), "{host}");
        }
        for origin in
            ["null", "http://shop.example", "http://127.0.0.1:9", "https://127.0.0.1:8470"]
        {
            assert!(!admits("127.0.0.1:8470", Some(origin)), "{origin}");
        }
    }
}
