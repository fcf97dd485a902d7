pub fn main() {
use nodeward_core::{BoxError, Context, Controller, Metrics, Registry, Settings};

struct NodeCounter;

#[nodeward_core::async_trait]
impl Controller for NodeCounter {
    fn name(&self) -> &'static str {
        "node-counter"
    }

    async fn run(&self, context: Context) -> Result<(), BoxError> {
        let nodes = context.nodes().await?;
        let mut changes = nodes.subscribe();
        loop {
            changes.next().await;
            println!("{} nodes", nodes.read().len());
        }
    }
}

async fn run() -> Result<(), BoxError> {
let metrics = Metrics::default();
let client = nodeward_core::connect(kube::Config::infer().await?, &metrics)?;
let mut registry = Registry::default();
registry.register(NodeCounter)?;
registry.run(Context::new(client, Settings::default(), metrics)).await;
Ok(())
}
}
