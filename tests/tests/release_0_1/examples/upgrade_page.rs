pub fn main() -> Result<(), impl std::fmt::Debug> {
use nodeward_upgrade::{Options, PayloadRules, UpgradeController};

let mut rules = PayloadRules::default();
rules.require_digest = true;
let options = Options::default();
let controller = UpgradeController::new(options, "registry.example.com/nodeward:0.1.0");
let mut registry = nodeward_core::Registry::default();
registry.register(controller.payloads(rules))?;
Ok::<(), nodeward_core::RegistryError>(())
}
