//! Takes credentials out of text that others wrote, before it reaches a status, an Event or a log.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const HIDDEN: &str = "***";
/// Hiding a shorter password would garble ordinary words.
const SHORTEST_SECRET: usize = 4;

/// Each has what to keep and then what to hide. No hidden part holds a quote or a backslash, so
/// JSON stays JSON.
static PATTERNS: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    let word = r#"[^ \t\r\n"'\\]"#;
    let value = r#"[^ \t\r\n"'\\&,;}]+"#;
    let key = r"(?i-u:passw(?:or)?d|secret|token|api[_-]?key|signature|credential|auth)";
    [
        r#"(://)([^ \t\r\n"'\\/]+)@"#.to_owned(),
        // A registry redirects to a URL whose query is the permission to download.
        format!(r"(https?://{word}+?\?)({word}+)"),
        r"((?i-u:\b(?:basic|bearer)) )([A-Za-z0-9+/=._~-]{8,})".to_owned(),
        format!(r#"({key}(?:\\*["'] ?:|=) ?\\*["'])([^"'\\,}}][^"'\\]*)"#),
        format!(r"({key}=|(?i-u:password): ?)({value})"),
        // As Go prints a struct. An image's name has no capital.
        format!(r"((?:Secret|Token|Auth):)({value})"),
        r"()(eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*)".to_owned(),
    ]
    .map(|pattern| Regex::new(&pattern).expect("the patterns are valid"))
});

/// The text without whatever has the form of a credential: a login or a query in a URL, an
/// `Authorization` value, a password or token under its name, or a JSON Web Token.
///
/// ```
/// let error = "cannot reach https://shop:hunter2@proxy.example";
/// assert_eq!(nodeward_core::redact(error), "cannot reach https://***@proxy.example");
/// ```
pub fn redact(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let hide = |found: &Captures| {
        let (whole, [kept, secret]) = found.extract();
        // As in "basic authentication".
        if is_scheme(kept) && secret.bytes().all(|byte| byte.is_ascii_lowercase()) {
            return whole.to_owned();
        }
        format!("{kept}{HIDDEN}{}", &whole[kept.len() + secret.len()..])
    };
    PATTERNS.iter().fold(text.to_owned(), |text, form| form.replace_all(&text, hide).into_owned())
}

fn is_scheme(kept: &str) -> bool {
    ["basic ", "bearer "].iter().any(|scheme| kept.eq_ignore_ascii_case(scheme))
}

/// The text without these known secrets, in whatever context they stand.
pub fn redact_known(text: &str, secrets: &[String]) -> String {
    let secrets = secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET);
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUOTING: [&str; 10] = [
        "proxyconnect tcp: http://shop:S3c@ret99@proxy.example:3128: refused",
        r#"Get "https://blobs.example/a?X-Amz-Signature=S3cret99&b=1": timeout"#,
        "rejected Authorization: Basic S3cret99==",
        "header bearer S3cret99.x is expired",
        r#"bad config {"username":"shop","password":"S3cret99 and more"}"#,
        r#"bad config {"auth": "S3cret99"}"#,
        "edgecore --token=S3cret99 exited",
        "password: S3cret99",
        "&AuthConfig{Username:shop,Password:S3cret99,IdentityToken:S3cret99,}",
        "cannot parse eyJS3cret99abc.def.ghi",
    ];

    #[test]
    fn a_credential_is_hidden_in_plain_text_and_inside_json() {
        for text in QUOTING.into_iter().chain(["ends with password="]) {
            assert!(!redact(text).contains("ret99"), "{}", redact(text));
            let report = redact(&serde_json::json!({"reason": text, "step": "x"}).to_string());
            let report: serde_json::Value = report.parse().unwrap();
            assert_eq!((&report["reason"], &report["step"]), (&redact(text).into(), &"x".into()));
        }
    }

    #[test]
    fn the_words_of_ordinary_errors_stay() {
        for text in [
            "failed to fetch oauth token: unexpected status: 401 Unauthorized",
            "pull access denied: no basic auth credentials; basic authentication is off",
            r#"failed to resolve "a.example/auth:1.2@sha256:0a": https://a.example/v2/: not found"#,
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
