//! `cargo xtask test`: every check, the quick ones first.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup::{self, WASM};
use crate::{bench, eframe, package, test_driver, test_web, web};

pub const WGPU_31: &[&str] = &[];
pub const WGPU_30: &[&str] = &["--no-default-features", "--features", "wgpu-30,backends"];
const NO_WGPU: &[&str] = &["--no-default-features"];

pub fn run(shell: &Shell) -> Result<()> {
    setup::adapters(shell)?;
    setup::cpp_compiler(shell)?;
    setup::target(shell, WASM)?;
    lint(shell)?;
    other_systems(shell)?;
    without_a_device(shell)?;
    with_a_device(shell)?;
    bench::run(shell, &["--smoke".to_owned()])?;
    package::run(shell)?;
    test_web::run(shell, None)?;
    web::test(shell)?;
    eframe::check(shell)
}

fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo fmt --manifest-path fuzz/Cargo.toml --check").run()?;
    let clippy =
        |arguments: &[&str]| cmd!(shell, "cargo clippy {arguments...} -- --deny warnings").run();
    clippy(&["--workspace", "--all-targets"])?;
    for features in [WGPU_30, NO_WGPU] {
        clippy(&[features, &["--all-targets"]].concat())?;
    }
    // Test builds enable `serde`, so the library is also checked as users get it.
    for features in [WGPU_31, NO_WGPU, &["--features", "wgpu-30,serde"]] {
        clippy(features)?;
    }
    clippy(&["--target", WASM, "--lib", "--test", "device", "--test", "layout"])?;
    clippy(&[WGPU_30, &["--target", WASM]].concat())?;
    // A program for WebGL2 alone builds the library without its WebGPU code.
    clippy(&["--target", WASM, "--no-default-features", "--features", "wgpu-31"])?;
    clippy(&["--target", WASM, "--package", "web", "--all-features", "--lib"])?;
    clippy(&["--package", "web", "--all-features", "--all-targets"])?;
    clippy(&["--manifest-path", "fuzz/Cargo.toml", "--target-dir", "target"])?;
    for features in [WGPU_31, NO_WGPU] {
        cmd!(shell, "cargo doc --no-deps {features...}")
            .env("RUSTDOCFLAGS", "--deny warnings")
            .run()?;
    }
    Ok(())
}

/// Checks that the library compiles for Windows and macOS, where their targets can be installed.
fn other_systems(shell: &Shell) -> Result<()> {
    for target in ["x86_64-pc-windows-gnu", "aarch64-apple-darwin"] {
        match setup::target(shell, target) {
            Ok(()) => cmd!(shell, "cargo check --target {target}").run()?,
            Err(error) => eprintln!("not checked: {error:#}"),
        }
    }
    Ok(())
}

fn without_a_device(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo test {NO_WGPU...}").run()?;
    // Overflow wraps in a release build instead of panicking.
    cmd!(shell, "cargo test {NO_WGPU...} --release --test layout edges").run()?;
    Ok(cmd!(shell, "cargo test --workspace --exclude wgpu-heap --exclude web").run()?)
}

fn with_a_device(shell: &Shell) -> Result<()> {
    for backend in setup::BACKENDS {
        let _backend = shell.push_env("WGPU_BACKEND", backend);
        cmd!(shell, "cargo test --lib --example replay").run()?;
        cmd!(shell, "cargo test --doc").run()?;
        for features in [WGPU_31, WGPU_30] {
            cmd!(shell, "cargo test {features...} --test device").run()?;
            for example in ["demo", "gpu_driven", "tensors"] {
                cmd!(shell, "cargo run {features...} --example {example}").run()?;
            }
        }
    }
    if cfg!(target_os = "linux") {
        for features in [WGPU_31, WGPU_30] {
            test_driver::run(shell, features, &[])?;
        }
    }
    Ok(())
}
