//! What `nodeward-runner images` is told about the runtime's socket, and what it answers.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Space, is_file_path};

/// Where containerd listens on the nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    /// At one of the usual paths.
    Auto,
    /// At this absolute path.
    Path(String),
}

impl Socket {
    /// The paths to try, in order. A k3s or RKE2 host may also run Docker's containerd.
    pub fn paths(&self) -> Vec<&str> {
        match self {
            Self::Auto => {
                vec!["/run/k3s/containerd/containerd.sock", "/run/containerd/containerd.sock"]
            }
            Self::Path(path) => vec![path],
        }
    }
}

impl FromStr for Socket {
    type Err = &'static str;

    /// Also takes the `unix://` form of a kubelet's `containerRuntimeEndpoint`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        match text.strip_prefix("unix://").unwrap_or(text) {
            "auto" => Ok(Self::Auto),
            path if is_file_path(path) => Ok(Self::Path(path.to_owned())),
            _ => Err("give off, auto, or the absolute path of containerd's socket on the nodes"),
        }
    }
}

impl fmt::Display for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Path(path) => path,
        })
    }
}

/// How far a job's downloads on one node have come. Sizes are those of the layers that the node
/// lacked, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transfer {
    /// What has arrived.
    pub received: u64,
    /// What the manifests so far ask for. It grows as the kubelet comes to further images.
    pub total: u64,
    /// The recent rate, in bytes a second.
    pub rate: u64,
    /// For how many seconds nothing has arrived, if that is longer than the rate explains.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled_for: Option<u32>,
    /// Set once a pull was stopped for want of room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortage: Option<Shortage>,
}

impl Transfer {
    /// Whether a download has begun and not ended, so that giving up would lose bytes.
    pub fn is_partial(&self) -> bool {
        (1..self.total).contains(&self.received)
    }
}

/// An image that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    /// What it would still write, in bytes.
    pub needed: u64,
    /// The disk.
    pub space: Space,
}

/// What has become of the images that one owner wants held on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    /// The places in the list of the images that the node lacks, at most [`Self::MOST_MISSING`].
    pub missing: Vec<usize>,
    /// How many images are not held because they do not fit under the limit.
    pub over_limit: usize,
    /// How many are not held because the kubelet is short of disk already.
    pub without_room: usize,
    /// What all held images would take with these, in bytes.
    pub needed: u64,
    /// What they may take, in bytes.
    pub limit: u64,
    /// Why containerd could not be reached, if so. Nothing was changed then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_socket: Option<String>,
}

impl Holding {
    /// So many fit in a termination message.
    pub const MOST_MISSING: usize = 500;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_read_as_people_type_it() {
        let path = Ok(Socket::Path("/run/k0s/containerd.sock".to_owned()));
        assert_eq!(" unix:///run/k0s/containerd.sock\n".parse(), path);
        assert_eq!("auto".parse(), Ok(Socket::Auto));
        for wrong in ["containerd.sock", "tcp://10.0.0.1:1", "/run/../x", ""] {
            assert!(wrong.parse::<Socket>().is_err(), "{wrong}");
        }
    }
}
