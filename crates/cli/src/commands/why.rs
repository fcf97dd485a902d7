use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use nodeward_core::{Kind, text};

use crate::cluster::{Connection, node_name};
use crate::explain;
use crate::live::{Live, SiteFlag};
use crate::row;
use crate::show::{Page, Stream, Tone, View, ViewFlag};

#[derive(Debug, clap::Args)]
pub(crate) struct Why {
    /// The node's name
    #[arg(value_parser = node_name)]
    node: String,

    #[command(flatten)]
    site: SiteFlag,

    #[command(flatten)]
    view: ViewFlag,
}

impl Why {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let (cluster, name) = (connection.open().await?, &self.node);
        let live = Live::start(&cluster, self.site);
        live.loaded().await;
        let snapshot = live.snapshot().await;
        let gaps = snapshot.gaps.sentences();
        if snapshot.gaps.lacks(Kind::NODE) {
            bail!(gaps.join("\n"));
        }
        let flags = connection.as_flags();
        let why = explain::Why::of(&snapshot, name, &flags, Timestamp::now());
        let why = why.with_context(|| {
            let alike =
                snapshot.fleet.values().map(|node| &node.name).filter(|it| it.contains(name));
            match text::some_of(alike, 5) {
                none if none.is_empty() => {
                    format!("there is no node {name}; `kubectl get nodes` lists them")
                }
                alike => format!("there is no node {name}; did you mean {alike}?"),
            }
        })?;
        for gap in gaps {
            Stream::Err.say(Tone::Doubtful.on(gap))?;
        }
        self.view.print(&why)
    }
}

impl View for explain::Why {
    fn draw(&self, page: &mut Page, _: usize) {
        let tone = if self.is_ready { Tone::Good } else { Tone::Bad };
        let mut facts = vec![row!["Node:", &self.node], row!["State:", tone.on(&self.readiness)]];
        facts.extend(self.agent.iter().map(|agent| row!["Agent:", agent]));
        facts.extend(self.site.iter().map(|site| row!["Site:", site]));
        facts.extend(self.warnings.iter().map(|it| row!["Warning:", Tone::Doubtful.on(it)]));
        page.table(facts);

        for account in &self.rollouts {
            page.line("");
            page.line(Tone::Strong.on(format!("{}: {}", account.name, account.work)));
            let state = account.state.tone().on(account.state.word());
            let log = account
                .last_lines
                .iter()
                .map(|line| row!["", "", Tone::Faint.on(format!("| {line}"))]);
            page.table([row!["", state, account.reasons.join("\n")]].into_iter().chain(log));
        }
        page.line("");
        if self.rollouts.is_empty() {
            page.line("No release, set or job has this node.");
        }
        page.line(format!("{}:", self.next.purpose));
        page.line(Tone::Verbatim.on(format!("  {}", self.next.command)));
    }
}
