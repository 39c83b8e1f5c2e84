//! The eframe example, which is a workspace of its own and needs a window.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

/// Lints the example, and runs its self-check on each back end. On Linux the window is Xvfb's.
pub fn check(shell: &Shell) -> Result<()> {
    setup::adapters(shell)?;
    let _target = shell.push_env("CARGO_TARGET_DIR", shell.current_dir().join("target"));
    let _folder = shell.push_dir("examples/eframe");
    cmd!(shell, "cargo fmt --check").run()?;
    cmd!(shell, "cargo clippy -- --deny warnings").run()?;

    let mut words = vec!["cargo", "run", "--", "--check"];
    if cfg!(target_os = "linux") {
        // winit loads these libraries when it starts.
        let packages =
            ["xvfb", "xauth", "libx11-xcb1", "libxcursor1", "libxi6", "libxkbcommon-x11-0"];
        setup::packages(shell, "A virtual X display", &packages)?;
        words.splice(..0, ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 800x600x24"]);
    }
    let (program, arguments) = (words[0], &words[1..]);
    for backend in setup::BACKENDS {
        cmd!(shell, "{program} {arguments...}").env("WGPU_BACKEND", backend).run()?;
    }
    Ok(())
}
