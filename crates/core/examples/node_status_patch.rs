//! Reads lines of `{"old": Node, "new": Node}` on standard input and prints one patch a line.

use std::io::{Read, Write, stdin, stdout};
use std::process::ExitCode;

use k8s_openapi::api::core::v1::Node;
use nodeward_core::{BoxError, patch::node_status_patch};

#[derive(serde::Deserialize)]
struct Pair {
    old: Node,
    new: Node,
}

fn main() -> Result<ExitCode, BoxError> {
    let mut bytes = Vec::new();
    stdin().read_to_end(&mut bytes)?;
    let mut code = ExitCode::SUCCESS;
    for (line, number) in encoding_rs::UTF_8.decode(&bytes).0.lines().zip(1..) {
        if let Err(error) = print_patch(line.trim()) {
            eprintln!("line {number}: {error}");
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

fn print_patch(json: &str) -> Result<(), BoxError> {
    if !json.is_empty() {
        let Pair { old, new } = serde_json::from_str(json)?;
        writeln!(stdout(), "{}", node_status_patch(&old, &new))?;
    }
    Ok(())
}
