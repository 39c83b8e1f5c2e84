//! The tests that need a device. Each is one async body, which runs natively on the back end that
//! `WGPU_BACKEND` names, and under `cargo xtask test-web` on both WebGPU and WebGL2.
//! `cargo xtask test-driver` runs them on the test driver, with those that need it.

mod cached;
mod crowded;
mod draw_list;
#[cfg(not(target_family = "wasm"))]
mod driver;
mod driver_failures;
mod elements;
mod faults;
mod fixture;
mod flushing;
mod frames;
mod frees;
mod kept_bindings;
mod leftover_bytes;
mod limits;
mod locations;
mod misuse;
mod model;
mod moves;
#[cfg(target_os = "linux")]
mod out_of_memory;
mod readback;
mod resize_in;
mod resizing;
mod rig;
mod tables;
#[cfg(target_family = "wasm")]
mod unconfirmed;
mod upload_routes;
mod uploads;
#[cfg(target_family = "wasm")]
mod uploads_without_staging;

#[cfg(target_family = "wasm")]
wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);
