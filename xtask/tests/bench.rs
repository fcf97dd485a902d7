//! The benchmark runs to its end on a few nodes. Its figures mean nothing here.

#![cfg(target_os = "linux")]

use std::{path::Path, process::Command};

#[test]
fn a_small_benchmark_measures_every_work() {
    let xtask = Path::new(env!("CARGO_BIN_EXE_xtask"));
    let output = Command::new(xtask)
        .args(["bench", "--nodes=30", "--runs=1", "--settled=3", "--launcher"])
        .arg(xtask.with_file_name("nodeward"))
        .output()
        .unwrap();
    let [table, log] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{log}");
    assert!(log.contains("Prepull: the floor has 4 requests a node"), "{log}");
    for row in [
        "| Peak memory with no nodes |",
        "| Takeover after SIGKILL |",
        "| Pre-pull of 3 images on 6 nodes |",
        "| Upgrade of 6 nodes, less the canary's minute |",
        "| Removing a fuse label from 6 nodes |",
        "| Node change to Domain status, 3 Domains, 30 nodes, p99 |",
        "| Writes besides the Lease in 3 s, 30 settled nodes | 0 |",
        "| Peak memory with 2 runtimes, 30 fuses and 120 consumers |",
        "| Writes besides the Lease in 3 s after that | 0 |",
        "| Requests that cover 300 Pods in other namespaces | 0 |",
        "| Time of a pre-pull, from 3 to 30 nodes |",
        "| Peak memory with 12 finished jobs of 1 nodes |",
        "| Peak memory of the plugin's list of them |",
        "| Writes in a start and 3 s, 30 settled nodes under 20 releases and sets | 0 |",
        "| Writes for one new node among 30 |",
        "| Pre-pull of 20 images on 30 nodes, all failing |",
        "| Peak memory in the pre-pull on 300 nodes |",
    ] {
        assert!(table.contains(row), "{row} is missing from\n{table}");
    }
    let lacks_a_browser = log.contains("SKIPPED");
    for row in ["| First view of the page, 30 nodes |", "| A change shows on the page, 300 nodes |"]
    {
        assert!(lacks_a_browser || table.contains(row), "{row} is missing from\n{table}");
    }
}
