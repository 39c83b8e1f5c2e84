//! The check that the library leaves the choice of wgpu's back ends to the program that uses it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

/// A program that depends on wgpu and on the library, each without its default features.
struct Case {
    /// The features that the program asks of wgpu.
    wgpu: &'static [&'static str],
    /// The features that it asks of the library, beside the wgpu major.
    library: &'static [&'static str],
    /// It must get the same wgpu as a program without the library that asks for these.
    expected: &'static [&'static str],
}

const CASES: [Case; 4] = [
    Case { wgpu: &[], library: &[], expected: &["std", "wgsl"] },
    Case { wgpu: &["webgl"], library: &[], expected: &["std", "wgsl", "webgl"] },
    Case { wgpu: &[], library: &["webgpu"], expected: &["std", "wgsl", "webgpu"] },
    Case { wgpu: &[], library: &["backends"], expected: &["default"] },
];

/// Checks the package in the folder `library`, with a new `project` that is never compiled.
pub fn check(shell: &Shell, library: &Path, project: &Path) -> Result<()> {
    shell.write_file(project.join("src/lib.rs"), "")?;
    // JSON's strings are TOML's too, and a Windows path needs their escapes.
    let path = serde_json::to_string(library)?;
    for major in ["30", "31"] {
        let wgpu = |features| dependency("wgpu", &format!("version = \"{major}\""), features);
        let major_feature = format!("wgpu-{major}");
        for case in CASES {
            let features = [case.library, &[&major_feature]].concat();
            let heap = dependency("wgpu-heap", &format!("path = {path}"), &features);
            let dependencies = wgpu(case.wgpu) + &heap;
            let actual = wgpu_features(shell, project, &dependencies)?;
            let expected = wgpu_features(shell, project, &wgpu(case.expected))?;
            ensure!(
                actual == expected,
                "wgpu has the features {actual}, and should have {expected}, with\n{dependencies}"
            );
        }
    }
    Ok(())
}

/// A line of a manifest's `[dependencies]`.
fn dependency(name: &str, source: &str, features: &[&str]) -> String {
    format!("{name} = {{ {source}, default-features = false, features = {features:?} }}\n")
}

/// The features that wgpu gets, on any target, in a project with these dependencies.
fn wgpu_features(shell: &Shell, project: &Path, dependencies: &str) -> Result<String> {
    let manifest = project.join("Cargo.toml");
    let package = "[package]\nname = \"host\"\nedition = \"2024\"\n";
    shell.write_file(&manifest, format!("{package}[dependencies]\n{dependencies}"))?;
    // With the checkout's versions, a new release of wgpu cannot change the result.
    shell.copy_file("Cargo.lock", project)?;
    let format = "{lib} {f}";
    let tree = cmd!(shell, "cargo tree --quiet --manifest-path {manifest} --format {format}")
        .args(["--target=all", "--depth=1", "--prefix=none"])
        .quiet()
        .read()?;
    let features = tree.lines().find_map(|line| line.strip_prefix("wgpu "));
    Ok(features.context("cargo did not list wgpu")?.to_owned())
}
