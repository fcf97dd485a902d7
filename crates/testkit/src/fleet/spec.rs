//! The Node object of a simulated node.

use std::{collections::BTreeMap, net::Ipv4Addr};

use serde_json::{Value, json};

use super::{Behavior, disk::Disk, status::now};
use crate::image::digest;

/// A simulated node to be: by default a healthy amd64 Linux node with kubelet 1.33.4.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeSpec {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) behavior: Behavior,
    pub(super) disk: Disk,
    labels: BTreeMap<String, String>,
    architecture: String,
    os: String,
    padded: bool,
}

impl NodeSpec {
    /// A node with this name.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            version: "v1.33.4".into(),
            behavior: Behavior::Healthy,
            disk: Disk::default(),
            labels: BTreeMap::new(),
            architecture: "amd64".into(),
            os: "linux".into(),
            padded: false,
        }
    }

    /// Adds a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds the label by which KubeEdge marks edge nodes.
    pub fn edge(self) -> Self {
        self.label("node-role.kubernetes.io/edge", "")
    }

    /// Sets the version that the agent reports, such as `v1.32.10-kubeedge-v1.22.0`.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = version.into();
        self
    }

    /// Sets the architecture, as Go names it.
    pub fn architecture(mut self, architecture: impl Into<String>) -> Self {
        self.architecture = architecture.into();
        self
    }

    /// Sets the operating system, as Go names it.
    pub fn os(mut self, os: impl Into<String>) -> Self {
        self.os = os.into();
        self
    }

    /// Sets how the node behaves at first.
    pub fn behavior(mut self, behavior: Behavior) -> Self {
        self.behavior = behavior;
        self
    }

    /// Sets the size of its disk in bytes, and how full that is. The default has 200 GiB free.
    pub fn disk(mut self, capacity: u64, used_percent: u64) -> Self {
        let available = capacity / 100 * (100 - used_percent);
        self.disk.space = nodeward_runner::Space { capacity, available };
        self
    }

    /// Has it report disk pressure once a pull has filled its disk beyond this, in place of 85%.
    pub fn evicts_above(mut self, used_percent: u64) -> Self {
        self.disk.eviction_percent = used_percent;
        self
    }

    /// Lists images in the status, which makes the Node about 11 KB, as one in use is.
    pub fn padded(mut self) -> Self {
        self.padded = true;
        self
    }

    /// The Node. `index` gives it an address of its own.
    pub(super) fn manifest(&self, index: usize) -> Value {
        let mut labels = json!(self.labels);
        labels["kubernetes.io/hostname"] =
            json!(self.name[..self.name.len().min(63)].trim_end_matches(['-', '.']));
        labels["kubernetes.io/arch"] = json!(self.architecture);
        labels["kubernetes.io/os"] = json!(self.os);
        let address = Ipv4Addr::from(0x0a00_0000 + u32::try_from(index).unwrap_or_default());
        let resources =
            json!({"cpu": "4", "memory": "8Gi", "ephemeral-storage": "64Gi", "pods": "110"});
        let images: Value = (0..if self.padded { 40 } else { 0 }).map(listed_image).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": labels},
            "status": {
                "addresses": [
                    {"type": "InternalIP", "address": address},
                    {"type": "Hostname", "address": self.name},
                ],
                "capacity": resources,
                "allocatable": resources,
                "conditions": [
                    ready_condition(&self.behavior),
                    condition("MemoryPressure", "False", "KubeletHasSufficientMemory"),
                    condition("DiskPressure", "False", "KubeletHasNoDiskPressure"),
                    condition("PIDPressure", "False", "KubeletHasSufficientPID"),
                ],
                "images": images,
                "nodeInfo": {
                    "architecture": self.architecture,
                    "operatingSystem": self.os,
                    "kubeletVersion": self.version,
                    "bootID": format!("{:032x}", rand::random::<u128>()),
                    "containerRuntimeVersion": "containerd://1.7.27",
                    "osImage": "simulated",
                },
            },
        })
    }
}

pub(super) fn ready_condition(behavior: &Behavior) -> Value {
    if *behavior == Behavior::Offline {
        condition("Ready", "Unknown", "NodeStatusUnknown")
    } else {
        condition("Ready", "True", "KubeletReady")
    }
}

pub(super) fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "lastHeartbeatTime": now(),
        "lastTransitionTime": now(),
    })
}

fn listed_image(index: u32) -> Value {
    let repository = format!("registry.example.com/platform/services/workload-{index}");
    json!({
        "names": [format!("{repository}@{}", digest(&repository)), format!("{repository}:v1.{index}.0")],
        "sizeBytes": 50_000_000 + index,
    })
}
