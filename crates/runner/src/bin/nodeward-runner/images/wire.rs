//! The few messages of containerd's gRPC API that we use, with only the fields that we use. Its own
//! client crate would need `protoc` to build. Requests of the same layout share one type.

use std::collections::BTreeMap;

use prost::Message;

pub(super) type Labels = BTreeMap<String, String>;

/// A request for one object by its digest, name or id.
#[derive(Message)]
pub(super) struct ByName {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub(super) struct BlobReply {
    #[prost(message, required, tag = "1")]
    pub info: Blob,
}

#[derive(Message)]
pub(super) struct Blob {
    #[prost(uint64, tag = "2")]
    pub size: u64,
    #[prost(btree_map = "string, string", tag = "5")]
    pub labels: Labels,
}

#[derive(Message)]
pub(super) struct Chunk {
    #[prost(bytes = "vec", tag = "2")]
    pub data: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Ingests {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Ingest>,
}

/// A blob that is being written.
#[derive(Message)]
pub(super) struct Ingest {
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
}

#[derive(Message)]
pub(super) struct Leases {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Lease>,
}

/// Also the request that creates one.
#[derive(Message)]
pub(super) struct Lease {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: Labels,
    #[prost(message, optional, tag = "2")]
    pub created: Option<Time>,
}

#[derive(Message)]
pub(super) struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Message)]
pub(super) struct DeleteLease {
    #[prost(string, tag = "1")]
    pub id: String,
    /// Whether to collect garbage before answering.
    #[prost(bool, tag = "2")]
    pub sync: bool,
}

#[derive(Message)]
pub(super) struct Resources {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Resource>,
}

#[derive(Message)]
pub(super) struct Resource {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub kind: String,
}

#[derive(Message)]
pub(super) struct LeasedResource {
    #[prost(string, tag = "1")]
    pub lease: String,
    #[prost(message, required, tag = "2")]
    pub resource: Resource,
}

#[derive(Message)]
pub(super) struct Images {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Image>,
}

/// One name of an image.
#[derive(Message)]
pub(super) struct Image {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: Labels,
    /// containerd 1.7 crashes on an update that lacks it, even if only labels are to change.
    #[prost(message, required, tag = "3")]
    pub target: Target,
}

#[derive(Message)]
pub(super) struct Target {
    #[prost(string, tag = "2")]
    pub digest: String,
}

#[derive(Message)]
pub(super) struct UpdateImage {
    #[prost(message, required, tag = "1")]
    pub image: Image,
    #[prost(message, required, tag = "2")]
    pub mask: FieldMask,
}

#[derive(Message)]
pub(super) struct FieldMask {
    #[prost(string, repeated, tag = "1")]
    pub paths: Vec<String>,
}

#[derive(Message)]
pub(super) struct SnapshotKey {
    #[prost(string, tag = "1")]
    pub snapshotter: String,
    #[prost(string, tag = "2")]
    pub key: String,
}

#[derive(Message)]
pub(super) struct SnapshotReply {
    #[prost(message, required, tag = "1")]
    pub info: Snapshot,
}

#[derive(Message)]
pub(super) struct Snapshot {
    #[prost(string, tag = "2")]
    pub parent: String,
}

#[derive(Message)]
pub(super) struct Usage {
    #[prost(uint64, tag = "1")]
    pub size: u64,
}
