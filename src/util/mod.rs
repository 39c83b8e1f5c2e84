//! Types that are built on the public API alone, as a user of the crate could build them.

mod draw_list;

pub use draw_list::{DrawList, DrawListDescriptor, MeshId};
