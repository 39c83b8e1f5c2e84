//! `cargo xtask bench`: the benchmarks, side by side with the peers.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    setup::adapters(shell)?;
    setup::cpp_compiler(shell)?;
    // A smoke run measures nothing, so it can share the tests' build.
    let is_smoke = arguments.iter().any(|argument| argument == "--smoke");
    let profile = if is_smoke { "dev" } else { "release" };
    let backends = shell.var("WGPU_BACKEND").unwrap_or_else(|_| setup::BACKENDS.join(","));
    // Paths among the arguments are relative to where the user is.
    let manifest = shell.current_dir().join("benches/Cargo.toml");
    let _folder = shell.push_dir(std::env::current_dir()?);
    let command =
        cmd!(shell, "cargo run --profile {profile} --manifest-path {manifest} -- {arguments...}");
    // An error of our own would follow the last line, which names the targets that fell short.
    let status = std::process::Command::from(command.env("WGPU_BACKEND", backends)).status()?;
    if !status.success() {
        std::process::exit(status.code().unwrap_or(1));
    }
    Ok(())
}
