//! The driver itself. A call goes from `loader` to `device`, which asks `control` what to do.

mod control;
mod device;
mod loader;

pub use control::{DeviceType, Driver, Moment};
