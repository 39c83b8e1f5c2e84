//! The memory map: a snapshot as a picture. Nothing here needs a browser.

pub mod file;
mod layout;
mod paint;
mod region;
mod slots;
#[cfg(test)]
mod tests;

pub use layout::{Layout, Metrics, Strip};
pub use paint::paint;
pub use region::{Contents, Region, region_at};
pub use slots::{Address, Map};
