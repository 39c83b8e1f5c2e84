//! Every allocator that is measured, behind one interface.

mod interface;
mod offset;
mod ours;
mod vulkan;

pub use interface::{Allocator, Deferred, PAIRS_PER_FRAME, free_all};
pub use offset::OffsetAllocator;
pub use ours::Ours;
pub use vulkan::{GpuAllocator, Vma, VmaVirtual, Vulkan};
