//! The live demo of wgpu-heap. `scene` is the part to read for how a renderer uses the heap.

pub mod map;
#[cfg(target_family = "wasm")]
pub mod page;
pub mod scene;
#[cfg(target_family = "wasm")]
pub mod uploads;
