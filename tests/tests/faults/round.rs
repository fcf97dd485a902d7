//! Fresh nodes with three jobs on them, whose right results are known beforehand.

use std::time::Duration;

use anyhow::{Result, ensure};
use nodeward_testkit::{Behavior, NodeSpec, Pull};
use rand::RngExt;
use serde_json::{Value, json};

use crate::job::Job;
use crate::world::{BAD_VERSION, POLICY, SECRET, SITE_LABEL, World};

pub(crate) const OLD_VERSION: &str = "v1.33.4";
pub(crate) const GOOD_VERSION: &str = "v1.34.3";
pub(crate) const PAYLOAD: &str = "registry.example.com/agents/kubelet";
pub(crate) const CHECK_FAILURE: &str = "the disk is 97% full";
pub(crate) const CONCURRENCY: usize = 3;
const PRIVATE_IMAGE: &str = "registry.example.com/private:1";
const NODES: usize = 16;
const SITES: usize = 2;

pub(crate) struct Member {
    pub name: String,
    pub site: String,
    pub behavior: Behavior,
    /// Whether it is in the job whose release crashes.
    pub gets_bad_release: bool,
    /// Set by a story that removes the node, after which any final phase is right.
    pub is_removed: bool,
}

impl Member {
    pub(crate) fn spec(&self) -> NodeSpec {
        NodeSpec::new(&self.name)
            .edge()
            .label(SITE_LABEL, &self.site)
            .version(OLD_VERSION)
            .behavior(self.behavior.clone())
    }
}

/// A pre-pull of all nodes, an upgrade of most, and for the rest an upgrade that rolls back.
pub(crate) struct Round {
    pub nodes: Vec<Member>,
    pub prepull: Job,
    pub good: Job,
    pub bad: Job,
    /// Cleared by a story in which a Pod is rightly made a second time.
    pub pulls_once: bool,
    /// Cleared by a story in which nodes drop out, and so finish a pull or a check with no slot.
    pub keeps_slots: bool,
}

impl Round {
    pub(crate) async fn start(world: &mut World, name: &str) -> Result<Self> {
        Self::with_timeout(world, name, Duration::from_secs(300)).await
    }

    pub(crate) async fn with_timeout(
        world: &mut World,
        name: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let member = |number: usize| Member {
            name: format!("{name}-{number:02}"),
            site: format!("{name}-{}", number % SITES),
            behavior: match world.random.random_range(0..4) {
                0 => Behavior::FailingCheck(CHECK_FAILURE.into()),
                1 => Behavior::Healthy,
                _ => Behavior::Slow(Duration::from_millis(world.random.random_range(10..150))),
            },
            gets_bad_release: number.is_multiple_of(5),
            is_removed: false,
        };
        let nodes: Vec<_> = (0..NODES).map(member).collect();
        world.fleet.add(nodes.iter().map(Member::spec)).await?;
        world.fleet.set_pull(PRIVATE_IMAGE, Pull::NeedsSecret);

        let spec = |is_in: &dyn Fn(&Member) -> bool, mut own: Value| {
            let names = nodes.iter().filter(|node| is_in(node));
            own["nodeNames"] = names.map(|node| node.name.as_str()).collect();
            own["concurrency"] = json!(CONCURRENCY);
            own["failureTolerate"] = json!("1");
            own["timeoutSeconds"] = json!(timeout.as_secs());
            own
        };
        let pull = json!({
            "images": ["registry.example.com/public:1", PRIVATE_IMAGE],
            "imageSecrets": SECRET,
            "checkItems": ["disk"],
        });
        let upgrade = async |version: &str| {
            let name = format!("{name}-{version}");
            let metadata = json!({"name": name, "annotations": {"nodeward.dev/policy": POLICY}});
            let is_in = |node: &Member| node.gets_bad_release == (version == BAD_VERSION);
            let spec = spec(&is_in, json!({"version": version, "image": PAYLOAD}));
            Job::upgrade(world, &metadata, &spec).await
        };
        let pull = spec(&|_| true, pull);
        let (prepull, good, bad) = tokio::try_join!(
            Job::prepull(world, name, &pull),
            upgrade(GOOD_VERSION),
            upgrade(BAD_VERSION),
        )?;
        Ok(Self { nodes, prepull, good, bad, pulls_once: true, keeps_slots: true })
    }

    pub(crate) fn jobs(&self) -> [&Job; 3] {
        [&self.prepull, &self.good, &self.bad]
    }

    pub(crate) async fn has_ended(&self) -> Result<bool> {
        for job in self.jobs() {
            if !job.has_ended().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A fault that strikes after the jobs have ended proves nothing.
    pub(crate) async fn ensure_under_way(&self) -> Result<()> {
        ensure!(!self.has_ended().await?, "the jobs ended before the fault");
        Ok(())
    }
}
