//! `cargo xtask package`: a new project runs the README's example, as a new user's would.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{features, setup};

pub fn run(shell: &Shell) -> Result<()> {
    setup::adapters(shell)?;
    let target = target_directory(shell)?;
    let outside = shell.create_temp_dir()?;

    let unpacked = unpack_archive(shell, &target, outside.path())?;
    features::check(shell, &unpacked, &outside.path().join("features"))?;
    let readme = shell.read_file(unpacked.join("README.md"))?;
    let example = first_example(&readme).context("the README has no ```rust block")?;
    let url = commit_checkout(shell, &target)?;

    let sources = [("--path", unpacked.as_os_str()), ("--git", url.as_ref())];
    for (kind, source) in sources {
        let project = outside.path().join(format!("readme-from-{}", kind.trim_start_matches('-')));
        cmd!(shell, "cargo new --quiet --vcs none {project}").run()?;
        shell.write_file(project.join("src/main.rs"), &example)?;
        // With the checkout's versions, profile and target directory, wgpu is not built again.
        shell.copy_file("Cargo.lock", &project)?;
        let profile = "profile.dev.package.'*'.debug=false";
        let _inside = shell.push_dir(&project);
        shell.write_file("Cargo.toml", shell.read_file("Cargo.toml")? + "pollster = \"1\"\n")?;
        cmd!(shell, "cargo add --quiet wgpu-heap {kind} {source}").run()?;
        cmd!(shell, "cargo run --config {profile} --target-dir {target}").run()?;
    }
    Ok(())
}

fn target_directory(shell: &Shell) -> Result<PathBuf> {
    let chosen = shell.var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    Ok(shell.current_dir().join(chosen))
}

/// Packages the library, and returns the folder under `outside` that the archive unpacks to.
fn unpack_archive(shell: &Shell, target: &Path, outside: &Path) -> Result<PathBuf> {
    // The new project builds the archive, which is all that cargo's own verification would do.
    cmd!(shell, "cargo package --quiet --allow-dirty --no-verify --target-dir {target}").run()?;
    let id = cmd!(shell, "cargo pkgid wgpu-heap").quiet().read()?;
    let version = id.rsplit(['#', '@']).next().context("cargo printed no package id")?;
    let archive = target.join(format!("package/wgpu-heap-{version}.crate"));
    // `-m` drops the archive's fixed dates, with which an earlier run's build would look fresh.
    cmd!(shell, "tar -xzmf {archive} -C {outside}").run()?;
    Ok(outside.join(format!("wgpu-heap-{version}")))
}

/// Commits the files as they are now to a scratch repository, and returns its URL. The checkout's
/// own repository may be shallow, or lack the changes under test.
fn commit_checkout(shell: &Shell, target: &Path) -> Result<String> {
    let repository = target.join("package/wgpu-heap.git");
    shell.remove_path(&repository)?;
    cmd!(shell, "git init --quiet --bare {repository}").run()?;
    let settings = ["user.name=xtask", "user.email=", "commit.gpgsign=false"];
    let git = || {
        let command = cmd!(shell, "git --git-dir {repository} --work-tree .");
        command.args(settings.iter().flat_map(|setting| ["-c", setting]))
    };
    git().args(["add", "--all"]).run()?;
    git().args(["commit", "--quiet", "--message", "The checkout"]).run()?;
    Ok(format!("file://{}", repository.display()))
}

fn first_example(readme: &str) -> Option<String> {
    let mut lines = readme.lines();
    lines.find(|line| line.starts_with("```rust"))?;
    Some(lines.take_while(|line| !line.starts_with("```")).flat_map(|line| [line, "\n"]).collect())
}
