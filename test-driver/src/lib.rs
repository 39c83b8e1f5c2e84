//! A Vulkan driver for tests. It forwards to lavapipe, reports a discrete GPU, counts calls, and
//! returns a real driver's errors on demand.
//!
//! 1. Run the tests with `cargo xtask test-driver`, which builds this crate's shared library and
//!    makes it the only driver that the Vulkan loader sees.
//! 2. Call `Driver::for_next_device`, and then request an adapter and a device on the same thread.
//! 3. Use the `Driver` to lose that device or hold its work back, and its [`Monitor`] to count
//!    calls and to make buffers fail.
//!
//! Each device has its own state, so tests can run in parallel. [`Monitor`] knows nothing of
//! Vulkan, and the browser tests feed one from wrappers around WebGPU's methods.
#![deny(missing_docs)]

mod monitor;
#[cfg(not(target_family = "wasm"))]
mod vulkan;

pub use monitor::{BufferKind, Counts, Monitor, Pause};
#[cfg(not(target_family = "wasm"))]
pub use vulkan::{DeviceType, Driver, Moment};
