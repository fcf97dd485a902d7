pub fn main() -> Result<(), impl std::fmt::Debug> {
use nodeward_prepull::{Options, PrepullController};

let controller = PrepullController::new(Options::default(), "example.org/nodeward:1")
    .secret_namespaces(["registry-credentials"]);
let mut registry = nodeward_core::Registry::default();
registry.register(controller)?;
Ok::<(), nodeward_core::RegistryError>(())
}
