pub fn main() {
use nodeward_core::{BoxError, Context, Metrics, Registry, Settings};
use nodeward_fuse_label::{CleanupMode, FuseLabel};

async fn run() -> Result<(), BoxError> {
let metrics = Metrics::default();
let client = nodeward_core::connect(kube::Config::infer().await?, &metrics)?;

// Look once,
for fuses in nodeward_fuse_label::fuses(&client, None).await? {
    println!("{}: {} on {:?}", fuses.name, fuses.health, fuses.addresses);
}

// or keep watch.
let mut registry = Registry::default();
registry.register(FuseLabel::default().cleanup(CleanupMode::Report))?;
registry.run(Context::new(client, Settings::default(), metrics)).await;
Ok(())
}
}
