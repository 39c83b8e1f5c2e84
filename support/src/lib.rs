//! What the tests, examples and benchmarks share, as far as it needs no device.
//!
//! Opening a device is in `headless.rs`, beside this crate: each user includes that file as a
//! module, so that it compiles against whichever wgpu major the library was built with.

pub mod logging;
pub mod pattern;
pub mod trace;
