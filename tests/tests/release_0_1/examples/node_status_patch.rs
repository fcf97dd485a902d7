//! Reads lines of `{"old": Node, "new": Node}` on standard input and prints one patch a line.

use std::io::{Write, stdin, stdout};
use std::process::ExitCode;

use k8s_openapi::api::core::v1::Node;
use nodeward_core::{BoxError, patch::node_status_patch};

#[derive(serde::Deserialize)]
struct Pair {
    old: Node,
    new: Node,
}

fn main() -> ExitCode {
    let mut code = ExitCode::SUCCESS;
    for (line, number) in stdin().lines().zip(1..) {
        if let Err(error) = print_patch(line) {
            eprintln!("line {number}: {error}");
            code = ExitCode::FAILURE;
        }
    }
    code
}

fn print_patch(line: std::io::Result<String>) -> Result<(), BoxError> {
    let line = line?;
    let json = line.trim_start_matches('\u{feff}').trim();
    if !json.is_empty() {
        let Pair { old, new } = serde_json::from_str(json)?;
        writeln!(stdout(), "{}", node_status_patch(&old, &new))?;
    }
    Ok(())
}
