//! `cargo xtask soak`: long runs of `VirtualHeap`, of its memory policy, and of `Heap` on each native back end.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::setup;

const LAYER_MANIFEST: &str = "/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json";

pub fn run(shell: &Shell) -> Result<()> {
    setup::adapters(shell)?;
    if cfg!(target_os = "linux") && !shell.path_exists(LAYER_MANIFEST) {
        setup::packages(shell, "Vulkan's validation layer", &["vulkan-validationlayers"])?;
    }
    let soak = || cmd!(shell, "cargo run --release --example soak --");
    soak().args(["layout", "100000000"]).run()?;
    soak().args(["programs", "100000"]).run()?;
    for backend in setup::BACKENDS {
        // Without its debug flag, wgpu does not listen to the layer's messages.
        let settings = [("WGPU_BACKEND", *backend), ("WGPU_VALIDATION", "1"), ("WGPU_DEBUG", "1")];
        // Version 1.3.239 of the layer grows with each frame, so a much longer run would fail.
        soak().args(["device", "1000000"]).envs(settings).run()?;
    }
    Ok(())
}
