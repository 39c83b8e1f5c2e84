//! The heap keeps its promises when the driver fails, runs out of memory or is slow.

#[cfg(not(target_family = "wasm"))]
mod lost_device;
#[cfg(not(target_family = "wasm"))]
mod no_memory;
mod shader;
#[cfg(not(target_family = "wasm"))]
mod waiting;
