//! Building a page of `web/` into a folder of static files.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::setup::{self, WASM};

#[derive(Clone, Copy)]
pub enum Build {
    Dev,
    Release,
    /// A release build that keeps the names of its functions.
    Named,
}

/// Builds a binary of `web/` with its static files, and returns the folder that has it all.
pub fn build(shell: &Shell, name: &str, build: Build) -> Result<PathBuf> {
    setup::wasm(shell)?;
    let (profile, artifacts, suffix, strip) = match build {
        Build::Dev => ("dev", "debug", "-dev", None),
        Build::Release => ("release", "release", "", Some("--remove-name-section")),
        Build::Named => ("release", "release", "-named", None),
    };
    cmd!(shell, "cargo build --package web --bin {name} --target {WASM} --profile {profile}")
        .run()?;
    let metadata = cmd!(shell, "cargo metadata --no-deps --format-version 1").quiet().read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let target = PathBuf::from(metadata["target_directory"].as_str().context("no target folder")?);
    let module = target.join(format!("{WASM}/{artifacts}/{name}.wasm"));
    let site = target.join(format!("web/{name}{suffix}"));
    shell.remove_path(&site)?;
    cmd!(shell, "wasm-bindgen --target web --no-typescript {strip...} --out-dir {site} {module}")
        .run()?;
    for file in shell.read_dir(format!("web/static/{name}"))? {
        shell.copy_file(file, &site)?;
    }
    Ok(site)
}
