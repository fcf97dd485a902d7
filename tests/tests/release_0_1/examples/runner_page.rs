pub fn main() -> Result<(), impl std::fmt::Debug> {
use nodeward_runner::{Action, Report, Request, Verdict};

let request = Request::new("0b1c", Action::Settle(Verdict::Commit));
assert_eq!(Request::decode(&request.encode())?, request);
assert_eq!(Report::decode(r#"{"result":"committed"}"#), Some(Report::Committed));
Ok::<(), serde_json::Error>(())
}
