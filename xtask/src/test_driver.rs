//! `cargo xtask test-driver`: the device tests on the Vulkan driver in `test-driver/`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::setup;

/// Runs the device tests, with those that need the driver. `features` go to cargo, and `arguments`
/// to the test harness.
pub fn run(shell: &Shell, features: &[&str], arguments: &[String]) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the test driver forwards to lavapipe, and needs Linux");
    setup::adapters(shell)?;
    let library = build(shell)?;
    let manifest = format!("{library}.json");
    let contents = json!({
        "file_format_version": "1.0.0",
        "ICD": { "library_path": library, "api_version": "1.3.0" },
    });
    shell.write_file(&manifest, contents.to_string())?;
    Ok(cmd!(shell, "cargo test {features...} --test device -- --include-ignored {arguments...}")
        .env("WGPU_BACKEND", "vulkan")
        .env("WGPU_HEAP_TEST_DRIVER", library)
        .env("VK_DRIVER_FILES", &manifest)
        // This is the name that older Vulkan loaders know.
        .env("VK_ICD_FILENAMES", &manifest)
        .run()?)
}

/// Builds the driver's shared library, and returns its path.
fn build(shell: &Shell) -> Result<String> {
    let format = "--message-format=json-render-diagnostics";
    let output = cmd!(shell, "cargo build --package test-driver {format}").read()?;
    let messages: Vec<Value> =
        output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let files = messages.iter().filter_map(|message| message["filenames"].as_array()).flatten();
    let library = files.filter_map(Value::as_str).find(|file| file.ends_with("libtest_driver.so"));
    Ok(library.context("cargo built no shared library")?.to_owned())
}
