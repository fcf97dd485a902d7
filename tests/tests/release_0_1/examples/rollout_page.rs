pub fn main() -> Result<(), impl std::fmt::Debug> {
use nodeward_rollout::Policy;

let policy = Policy::parse(&serde_json::json!({"waves": [1, "10%"], "soak": "15m"}))?;
assert_eq!(policy.wave_ends(200), [1, 20, 200]);
Ok::<(), String>(())
}
