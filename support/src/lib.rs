//! What the tests, examples, fuzz targets and benchmarks of wgpu-heap share.

pub mod counting;
#[cfg(feature = "headless")]
pub mod headless;
#[cfg(feature = "model")]
pub mod load;
pub mod logging;
#[cfg(feature = "model")]
pub mod model;
pub mod pattern;
pub mod trace;
