//! The tests that need a device. Each is one async body, which runs natively on the back end that
//! `WGPU_BACKEND` names, and under `cargo xtask test-web` on both WebGPU and WebGL2.

mod model;
mod rig;

#[cfg(target_family = "wasm")]
wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);
