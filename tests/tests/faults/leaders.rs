//! Two replicas, of which the leader is stopped, killed, frozen or cut off in mid-job.

use anyhow::{Result, ensure};
use nodeward_testkit::proxy::Exchange;
use nodeward_testkit::{Signal, eventually};
use rand::RngExt;

use crate::round::Round;
use crate::world::{Replica, World, is_work};

/// A standby reads the cluster's Lease once a second. Its reads are counted rather than seconds, so that a
/// busy machine cannot fail the test; `cargo xtask bench` has the times.
const READS_AFTER_A_LOSS: usize = 18;
const READS_AFTER_SIGTERM: usize = 2;

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_carries_on_and_a_deposed_leader_does_no_harm() -> Result<()> {
    let (mut one, mut other) = tokio::try_join!(World::start(), World::start())?;
    // Mostly a wait for Leases to expire, so two clusters wait together.
    let ending = async {
        Box::pin(terminated(&mut one)).await?;
        Box::pin(killed(&mut one)).await?;
        Box::pin(frozen(&mut one)).await
    };
    tokio::try_join!(ending, Box::pin(cut_off(&mut other))).map(drop)
}

struct Pair {
    leader: Replica,
    standby: Replica,
    round: Round,
}

impl Pair {
    async fn in_mid_job(world: &mut World, name: &str) -> Result<Self> {
        let leader = world.replica(&[]).await?;
        leader.watches_jobs().await?;
        let standby = world.replica(&[]).await?;
        let round = Round::start(world, name).await?;
        leader.work(world.random.random_range(20..60)).await?;
        ensure!(writes(&standby) == 0, "the standby is at work");
        Ok(Self { leader, standby, round })
    }

    async fn hand_over(&self, most_reads: usize) -> Result<()> {
        let before = self.standby.proxy.exchanges().len();
        self.round.ensure_under_way().await?;
        leads(&self.standby, true).await?;
        let since = self.standby.proxy.exchanges().split_off(before);
        let is_read = |request: &&Exchange| request.method == "GET";
        let reads = since.iter().take_while(is_read).filter(|read| is_lease(read)).count();
        ensure!(reads <= most_reads, "it read the Lease {reads} times");
        Ok(())
    }

    /// Frees the Lease for the next story.
    async fn finish(mut self, world: &World) -> Result<()> {
        self.round.verify(world).await?;
        drop(self.leader);
        self.standby.launcher.terminate().await.map(drop)
    }

    /// Checks that the old leader, back in touch, starts nothing.
    async fn stays_deposed(&self) -> Result<()> {
        leads(&self.leader, false).await?;
        // A write that was on its way may reach the proxy after the first read, but not a second later.
        self.leader.proxy.next_requests(2, is_lease).await;
        let before = writes(&self.leader);
        self.leader.proxy.next_requests(2, is_lease).await;
        ensure!(writes(&self.leader) == before, "the old leader works on");
        leads(&self.standby, true).await
    }
}

async fn terminated(world: &mut World) -> Result<()> {
    let mut pair = Pair::in_mid_job(world, "terminated").await?;
    let status = pair.leader.launcher.terminate().await?;
    ensure!(status.success(), "it ended with {status}");
    pair.hand_over(READS_AFTER_SIGTERM).await?;
    pair.finish(world).await
}

async fn killed(world: &mut World) -> Result<()> {
    let mut pair = Pair::in_mid_job(world, "killed").await?;
    pair.leader.launcher.kill();
    pair.hand_over(READS_AFTER_A_LOSS).await?;
    pair.finish(world).await
}

async fn frozen(world: &mut World) -> Result<()> {
    let mut pair = Pair::in_mid_job(world, "frozen").await?;
    pair.leader.launcher.signal(Signal::STOP)?;
    pair.hand_over(READS_AFTER_A_LOSS).await?;
    pair.standby.work(world.random.random_range(20..60)).await?;
    pair.leader.launcher.signal(Signal::CONT)?;
    pair.stays_deposed().await?;
    // A create that was half sent may land after its Pod has come and gone.
    pair.round.pulls_once = false;
    pair.finish(world).await
}

/// The old leader's last writes arrive in mid-job in one round, and after the jobs' end in another.
async fn cut_off(world: &mut World) -> Result<()> {
    for (name, arrive_last) in [("cut", false), ("late", true)] {
        let mut pair = Pair::in_mid_job(world, name).await?;
        pair.leader.proxy.set_cut(true);
        pair.hand_over(READS_AFTER_A_LOSS).await?;
        leads(&pair.leader, false).await?;
        if arrive_last {
            pair.round.verify(world).await?;
        } else {
            pair.standby.work(world.random.random_range(20..60)).await?;
        }
        pair.leader.proxy.set_cut(false);
        eventually("the late writes are answered", async || {
            let mut late = pair.leader.proxy.exchanges();
            late.retain(|request| is_work(request) && request.answer.is_none());
            ensure!(late.is_empty(), "{late:?}");
            Ok(())
        })
        .await?;
        pair.stays_deposed().await?;
        pair.round.pulls_once = false;
        pair.finish(world).await?;
    }
    Ok(())
}

async fn leads(replica: &Replica, wanted: bool) -> Result<()> {
    let launcher = &replica.launcher;
    launcher.wait_for_metric("nodeward_leader", Some(wanted.into())).await
}

fn is_lease(request: &Exchange) -> bool {
    request.path.ends_with("/leases/nodeward-controllers")
}

fn writes(replica: &Replica) -> usize {
    let all = replica.proxy.exchanges();
    all.iter().filter(|request| is_work(request)).count()
}
