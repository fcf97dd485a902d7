//! Programs that were written for release 0.1 still compile.
//!
//! The modules are that release's `crates/*/examples`, byte for byte, and the code on each library's
//! first page, inside the `main` that rustdoc gives it. The page of domain-status is `embedded`.
//! Never edit them: if one does not compile, neither does a user's program.
#![allow(warnings, reason = "the copies cannot follow new lints")]

#[rustfmt::skip]
mod core_page;
#[rustfmt::skip]
mod embedded;
#[rustfmt::skip]
mod fuse_label_page;
#[rustfmt::skip]
mod node_probe;
#[rustfmt::skip]
mod node_status_patch;
#[rustfmt::skip]
mod prepull_page;
#[rustfmt::skip]
mod rollout_page;
#[rustfmt::skip]
mod runner_page;
#[rustfmt::skip]
mod testkit_page;
#[rustfmt::skip]
mod upgrade_page;

/// The others need a cluster or standard input.
#[test]
fn its_examples_compile_and_those_that_rustdoc_ran_still_pass() {
    prepull_page::main().unwrap();
    rollout_page::main().unwrap();
    runner_page::main().unwrap();
    upgrade_page::main().unwrap();
}
