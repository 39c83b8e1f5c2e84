//! Installing what the commands need.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

pub const WASM: &str = "wasm32-unknown-unknown";

/// The native back ends that tests and benchmarks run on, as `WGPU_BACKEND` names them.
pub const BACKENDS: &[&str] = match std::env::consts::OS.as_bytes() {
    b"macos" => &["metal"],
    b"windows" => &["dx12"],
    _ => &["vulkan", "gl"],
};

pub fn is_root(shell: &Shell) -> bool {
    cmd!(shell, "id -u").quiet().read().is_ok_and(|id| id == "0")
}

/// Installs those of `packages` that are missing, on Debian and Ubuntu. `purpose` is what they are.
pub fn packages(shell: &Shell, purpose: &str, packages: &[&str]) -> Result<()> {
    if which::which("apt-get").is_err() {
        bail!("{purpose} is missing; on Debian, these packages have it: {}", packages.join(" "));
    }
    let is_missing = |package: &&&str| {
        let status = cmd!(shell, "dpkg-query --status {package}").quiet().ignore_stderr().read();
        !status.is_ok_and(|status| status.contains("Status: install ok installed"))
    };
    let missing: Vec<&str> = packages.iter().filter(is_missing).copied().collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("{purpose} is missing, so these will be installed: {}", missing.join(" "));
    let launcher = if is_root(shell) { "env" } else { "sudo" };
    let apt = || cmd!(shell, "{launcher} DEBIAN_FRONTEND=noninteractive apt-get --quiet");
    apt().arg("update").run()?;
    Ok(apt().args(["install", "--yes", "--no-install-recommends"]).args(missing).run()?)
}

/// Sees to it that each of [`BACKENDS`] has an adapter.
pub fn adapters(shell: &Shell) -> Result<()> {
    if shell.var_os("XDG_RUNTIME_DIR").is_none() {
        // Mesa looks for a Wayland display there, and prints errors if it is not set.
        shell.set_var("XDG_RUNTIME_DIR", std::env::temp_dir());
    }
    let has_drivers = |folder| shell.read_dir(folder).is_ok_and(|files| !files.is_empty());
    let libraries = cmd!(shell, "/sbin/ldconfig -p").quiet().read().unwrap_or_default();
    let ready = ["libvulkan.so.1", "libEGL.so.1"].iter().all(|name| libraries.contains(name))
        && ["/usr/share/vulkan/icd.d", "/usr/share/glvnd/egl_vendor.d"]
            .into_iter()
            .all(has_drivers);
    if ready || !cfg!(target_os = "linux") {
        return Ok(());
    }
    let mesa = [
        "mesa-vulkan-drivers",
        "libvulkan1",
        "libegl1",
        "libegl-mesa0",
        "libgl1-mesa-dri",
        "libgles2",
    ];
    packages(shell, "A Vulkan or GL adapter", &mesa)
}

/// Sees to it that the benchmarks can compile VMA, which is C++.
pub fn cpp_compiler(shell: &Shell) -> Result<()> {
    if cfg!(windows) || which::which("c++").is_ok() {
        return Ok(());
    }
    packages(shell, "A C++ compiler", &["g++"])
}

/// Installs the standard library for a target.
pub fn target(shell: &Shell, target: &str) -> Result<()> {
    let folder = cmd!(shell, "rustc --print target-libdir --target {target}").quiet().read()?;
    if !Path::new(&folder).exists() {
        let install = cmd!(shell, "rustup target add {target}").run();
        install.with_context(|| format!("Rust's {target} target is missing"))?;
    }
    Ok(())
}

/// Installs the wasm target, and wasm-bindgen's tools at the version that `Cargo.lock` has.
///
/// They go under `target/`, so that another project's version stays installed, and onto `shell`'s
/// `PATH`.
pub fn wasm(shell: &Shell) -> Result<()> {
    target(shell, WASM)?;
    let id = cmd!(shell, "cargo pkgid wasm-bindgen").quiet().read()?;
    let version = id.rsplit('@').next().context("cargo printed no package id")?;
    let root = shell.current_dir().join("target/tools");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::iter::once(root.join("bin")).chain(std::env::split_paths(&path));
    shell.set_var("PATH", std::env::join_paths(folders)?);
    let installed = cmd!(shell, "wasm-bindgen --version").quiet().read();
    if !installed.is_ok_and(|installed| installed.ends_with(version)) {
        cmd!(shell, "cargo install --debug --locked --root {root} wasm-bindgen-cli@{version}")
            .run()?;
    }
    Ok(())
}

/// Chromium and its WebDriver server.
pub struct Browser {
    pub program: PathBuf,
    pub driver: PathBuf,
    /// The flags for WebGPU and WebGL2 with no GPU and no display.
    pub flags: Vec<&'static str>,
}

/// Finds the browser in `CHROME` and `CHROMEDRIVER` or on `PATH`, or installs it.
pub fn browser(shell: &Shell) -> Result<Browser> {
    let find = |variable, names: &[&str]| {
        let set = std::env::var_os(variable).map(PathBuf::from);
        set.or_else(|| names.iter().find_map(|name| which::which(name).ok()))
    };
    let find_both = || {
        let program = find("CHROME", &["chromium", "chromium-browser", "google-chrome"]);
        program.zip(find("CHROMEDRIVER", &["chromedriver"]))
    };
    if find_both().is_none() {
        packages(shell, "Chromium or its driver", &["chromium", "chromium-driver"])?;
    }
    let (program, driver) = find_both().context("set CHROME and CHROMEDRIVER to their paths")?;
    let mut flags = vec![
        "--headless=new",
        "--enable-unsafe-webgpu",
        "--enable-unsafe-swiftshader",
        "--enable-features=Vulkan",
        "--use-vulkan=swiftshader",
        "--use-angle=swiftshader",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ];
    // Chromium refuses to start its sandbox as root. Everyone else keeps its protection.
    flags.extend(is_root(shell).then_some("--no-sandbox"));
    Ok(Browser { program, driver, flags })
}
