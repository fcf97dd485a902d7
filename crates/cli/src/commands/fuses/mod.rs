mod restart;
mod view;

use anyhow::{Context, Result};
use nodeward_fuse_label::{fuses, fuses_of};

use crate::cluster::{Connection, object_name};
use crate::show::{Stream, Tone, ViewFlag};
use restart::Restart;
pub(crate) use view::{Runtimes, Scope, consumer_table, is_troubled};

pub(super) const EXAMPLES: &str = "Examples:
  kubectl nodeward fuses -A
  kubectl nodeward fuses imagenet -n ml
  kubectl nodeward fuses imagenet -n ml --restart-consumers";

#[derive(Debug, clap::Args)]
pub(crate) struct Fuses {
    /// Only this runtime, with each of its nodes and consumers
    #[arg(value_parser = object_name)]
    name: Option<String>,

    /// The runtimes of every namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,

    #[command(flatten)]
    view: ViewFlag,

    #[command(flatten)]
    restart: Restart,
}

impl Fuses {
    pub(super) async fn run(self, connection: &Connection) -> Result<()> {
        let cluster = connection.open().await?;
        let (client, namespace) = (&cluster.client, cluster.namespace.as_str());
        let (list, scope) = match &self.name {
            Some(name) => {
                let found = fuses_of(client, namespace, name).await?.with_context(|| {
                    format!("the namespace {namespace} has no runtime {name} with fuses of its own")
                })?;
                (vec![found], Scope::Runtime)
            }
            None if self.all_namespaces => (fuses(client, None).await?, Scope::Cluster),
            None => (fuses(client, Some(namespace)).await?, Scope::Namespace(namespace)),
        };
        for omission in list.first().into_iter().flat_map(|runtime| &runtime.omissions) {
            let note = format!("Some consumers may be missing: {omission}");
            Stream::Err.say(Tone::Doubtful.on(note))?;
        }
        if self.restart.is_asked {
            return self.restart.run(&cluster, &list).await;
        }
        self.view.print(&Runtimes { list: &list, scope })
    }
}
