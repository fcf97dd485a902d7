//! Tells a pull error that will pass from one that will last, and says how it is waited out.

use jiff::SignedDuration;
use nodeward_runner::Transfer;

/// How many passing errors in a row are waited out. That takes about two hours.
pub const MOST_WAITS: u32 = 30;
/// So many, which take about a day, if giving up would lose part of a download.
const MOST_WAITS_TO_RESUME: u32 = 300;
const LONGEST_DELAY: SignedDuration = SignedDuration::from_mins(5);

/// What containerd and CRI-O pass on from a registry that is overloaded or away, and from Go's
/// network code. A name that DNS does not know is not among them.
const PASSING: [&str; 19] = [
    "429 too many requests",
    "toomanyrequests",
    "500 internal server error",
    "502 bad gateway",
    "503 service unavailable",
    "504 gateway time",
    "status code 5",
    "status: 5",
    "registryunavailable",
    "i/o timeout",
    "handshake timeout",
    "timed out",
    "deadline exceeded",
    "connection refused",
    "connection reset",
    "unexpected eof",
    "network is unreachable",
    "server misbehaving",
    "temporary failure in name resolution",
];

/// Whether the runtime's message is of an error that is likely to go away by itself.
pub fn is_passing(message: &str) -> bool {
    let message = message.to_ascii_lowercase();
    PASSING.iter().any(|words| message.contains(words))
}

/// Whether the message is of a pull that broke off in the middle of a layer.
pub fn is_broken_download(message: &str) -> bool {
    let of_copy = ["failed to copy", "short read", "failed to read expected number of bytes"];
    is_passing(message) && of_copy.iter().any(|words| message.contains(words))
}

/// How many passing errors in a row are waited out, on a node with this download.
pub fn most_waits(transfer: Option<Transfer>) -> u32 {
    if transfer.is_some_and(|it| it.is_partial()) { MOST_WAITS_TO_RESUME } else { MOST_WAITS }
}

/// How long after its Pod was made the next may be, when so many errors came before.
pub fn delay(waits: u32) -> SignedDuration {
    SignedDuration::from_secs(2 << waits.min(16)).min(LONGEST_DELAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_registry_or_the_link_may_mend_is_passing() {
        let pulling =
            |cause| format!(r#"failed to resolve reference "r.example/app-503:429": {cause}"#);
        for cause in [
            "unexpected status from HEAD request: 503 Service Unavailable",
            "429 Too Many Requests",
            "dial tcp 10.0.0.1:443: i/o timeout",
        ] {
            assert!(is_passing(&pulling(cause)), "{cause}");
        }
        for cause in ["not found", "401 Unauthorized", "lookup r.example: no such host"] {
            assert!(!is_passing(&pulling(cause)), "{cause}");
        }
    }
}
