//! A client for the part of containerd that holds the kubelet's images.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::uri::PathAndQuery;
use jiff::Timestamp;
use nodeward_runner::Socket;
use prost::Message;
use tokio::net::UnixStream;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::wire::{
    Blob, BlobReply, ByName, Chunk, DeleteLease, FieldMask, Image, Images, Ingest, Ingests, Labels,
    Lease, LeasedResource, Leases, Resource, Resources, SnapshotKey, SnapshotReply, Target,
    UpdateImage, Usage,
};

const TIMEOUT: Duration = Duration::from_secs(60);
/// As much as containerd sends.
const LONGEST_MESSAGE: usize = 16 << 20;

pub(super) struct Containerd {
    channel: Channel,
    path: String,
}

impl Containerd {
    /// Connects to the first of the socket's paths at which the kubelet's images are.
    pub(super) async fn find(socket: &Socket) -> Result<Self> {
        let mut errors = Vec::new();
        for path in socket.paths() {
            match Self::connect(path).await {
                Ok(containerd) => return Ok(containerd),
                Err(error) => errors.push(format!("{path}: {}", error.root_cause())),
            }
        }
        bail!("found no containerd at --runtime-socket ({})", errors.join(", "))
    }

    async fn connect(path: &str) -> Result<Self> {
        let channel =
            Endpoint::try_from(format!("unix://{path}"))?.timeout(TIMEOUT).connect().await?;
        let containerd = Self { channel, path: path.to_owned() };
        // The right one has at least the image that we run from.
        ensure!(!containerd.images().await?.is_empty(), "it has none of the kubelet's images");
        Ok(containerd)
    }

    /// When this run of containerd began, unless the clock has since been set back to before that.
    pub(super) fn started(&self) -> Option<Timestamp> {
        let modified = std::fs::metadata(&self.path).ok()?.modified().ok()?;
        Timestamp::try_from(modified).ok().filter(|time| *time <= Timestamp::now())
    }

    pub(super) async fn process_id(&self) -> Result<i32> {
        let peer = UnixStream::connect(&self.path).await?.peer_cred()?;
        peer.pid().context("containerd's process is unknown")
    }

    pub(super) async fn blob(&self, digest: &str) -> Result<Option<Blob>> {
        let reply = found::<BlobReply>(self.call("content.v1.Content/Info", named(digest)).await)?;
        Ok(reply.map(|reply| reply.info))
    }

    pub(super) async fn read(&self, digest: &str) -> Result<Option<Vec<u8>>> {
        found(self.stream("content.v1.Content/Read", named(digest)).await).map(
            |chunks: Option<Vec<Chunk>>| Some(chunks?.into_iter().flat_map(|it| it.data).collect()),
        )
    }

    pub(super) async fn ingests(&self) -> Result<Vec<Ingest>> {
        Ok(self.call::<Ingests>("content.v1.Content/ListStatuses", ()).await?.all)
    }

    pub(super) async fn abort(&self, ingest: &str) -> Result<()> {
        found::<()>(self.call("content.v1.Content/Abort", named(ingest)).await).map(drop)
    }

    pub(super) async fn leases(&self) -> Result<Vec<Lease>> {
        Ok(self.call::<Leases>("leases.v1.Leases/List", ()).await?.all)
    }

    pub(super) async fn create_lease(&self, lease: Lease) -> Result<()> {
        Ok(self.call("leases.v1.Leases/Create", lease).await?)
    }

    /// What only this lease has kept is gone when it returns.
    pub(super) async fn delete_lease(&self, id: &str) -> Result<()> {
        let request = DeleteLease { id: id.to_owned(), sync: true };
        found::<()>(self.call("leases.v1.Leases/Delete", request).await).map(drop)
    }

    /// Empty for a lease that has gone.
    pub(super) async fn resources(&self, lease: &str) -> Result<Vec<Resource>> {
        let reply =
            found::<Resources>(self.call("leases.v1.Leases/ListResources", named(lease)).await);
        Ok(reply?.unwrap_or_default().all)
    }

    /// The resource need not exist yet.
    pub(super) async fn add_resource(&self, lease: &str, resource: Resource) -> Result<()> {
        let request = LeasedResource { lease: lease.to_owned(), resource };
        Ok(self.call("leases.v1.Leases/AddResource", request).await?)
    }

    pub(super) async fn remove_resource(&self, lease: &str, resource: Resource) -> Result<()> {
        let request = LeasedResource { lease: lease.to_owned(), resource };
        Ok(self.call("leases.v1.Leases/DeleteResource", request).await?)
    }

    pub(super) async fn images(&self) -> Result<Vec<Image>> {
        Ok(self.call::<Images>("images.v1.Images/List", ()).await?.all)
    }

    pub(super) async fn has_image(&self, name: &str) -> Result<bool> {
        Ok(found::<()>(self.call("images.v1.Images/Get", named(name)).await)?.is_some())
    }

    /// Sets these labels at once, and removes those with no value. Returns whether the image exists.
    pub(super) async fn label(&self, name: &str, labels: Labels) -> Result<bool> {
        let mask = FieldMask { paths: labels.keys().map(|key| format!("labels.{key}")).collect() };
        let image = Image { name: name.to_owned(), labels, target: Target::default() };
        let reply = self.call("images.v1.Images/Update", UpdateImage { image, mask }).await;
        Ok(found::<()>(reply)?.is_some())
    }

    /// The size of one unpacked layer, and the key of the one below it.
    pub(super) async fn snapshot(
        &self,
        snapshotter: &str,
        key: &str,
    ) -> Result<Option<(u64, String)>> {
        let key = || SnapshotKey { snapshotter: snapshotter.to_owned(), key: key.to_owned() };
        let usage = found::<Usage>(self.call("snapshots.v1.Snapshots/Usage", key()).await)?;
        let stat = found::<SnapshotReply>(self.call("snapshots.v1.Snapshots/Stat", key()).await)?;
        Ok(usage.zip(stat).map(|(usage, stat)| (usage.size, stat.info.parent)))
    }

    async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &str,
        message: impl Message + 'static,
    ) -> Result<Reply, Status> {
        let reply = self.stream(method, message).await?.pop();
        reply.ok_or_else(|| Status::internal("containerd gave no answer"))
    }

    async fn stream<Reply: Message + Default + 'static>(
        &self,
        method: &str,
        message: impl Message + 'static,
    ) -> Result<Vec<Reply>, Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(LONGEST_MESSAGE);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let path = PathAndQuery::try_from(format!("/containerd.services.{method}"))
            .map_err(|error| Status::from_error(error.into()))?;
        let mut request = Request::new(message);
        request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static("k8s.io"));
        let mut stream =
            grpc.server_streaming(request, path, ProstCodec::default()).await?.into_inner();
        let mut replies = Vec::new();
        while let Some(reply) = stream.message().await? {
            replies.push(reply);
        }
        Ok(replies)
    }
}

fn named(name: &str) -> ByName {
    ByName { name: name.to_owned() }
}

fn found<T>(reply: Result<T, Status>) -> Result<Option<T>> {
    match reply {
        Err(status) if status.code() == Code::NotFound => Ok(None),
        reply => Ok(Some(reply?)),
    }
}
