//! `cargo xtask test`: every check, the quick ones first.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

pub fn run(shell: &Shell) -> Result<()> {
    setup::adapters(shell)?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --workspace --all-targets -- --deny warnings").run()?;
    for backend in setup::BACKENDS {
        cmd!(shell, "cargo test").env("WGPU_BACKEND", backend).run()?;
    }
    Ok(())
}
