//! A portable defragmenting allocator for wgpu buffers.
#![cfg_attr(feature = "gpu", doc = "")]
#![cfg_attr(feature = "gpu", doc = include_str!("../README.md"))]
#![deny(missing_docs, missing_debug_implementations, unsafe_code)]

#[allow(unsafe_code)]
mod arena;
mod backing;
mod core;
mod descriptor;
mod error;
#[cfg(feature = "gpu")]
mod gpu;
mod handle;
#[cfg(feature = "gpu")]
mod heap;
mod layout;
mod planner;
mod policy;
mod report;
mod snapshot;
mod span;
mod statistics;
#[cfg(feature = "gpu")]
mod util;
#[cfg(feature = "gpu")]
mod version;
mod virtual_heap;

pub use arena::MemoryArena;
pub use descriptor::{
    AllocationDescriptor, DefragmentationDescriptor, DefragmentationStrategy, HeapDescriptor,
    PoolDescriptor, Rebinding, Reuse,
};
pub(crate) use error::Result;
pub use error::{Error, Remedy};
#[cfg(feature = "gpu")]
pub use gpu::{Fence, Readback};
#[cfg(feature = "gpu")]
pub use handle::Table;
pub use handle::{Allocation, PageId, Pool};
#[cfg(feature = "gpu")]
pub use heap::{Cached, DefragmentationPass, Heap, Location, Lookup, OwnedAllocation};
pub use report::{DefragmentationReport, FrameReport, Leftover, LeftoverReason, Move, MoveReport};
pub use snapshot::{AllocationSnapshot, PageSnapshot, PoolSnapshot, Snapshot};
pub use statistics::{DetailedStatistics, Occupancy, PoolOccupancy, Statistics};
#[cfg(feature = "gpu")]
pub use util::{DrawList, DrawListDescriptor, MeshId};
#[cfg(feature = "gpu")]
pub use version::wgpu;
pub use virtual_heap::{VirtualHeap, VirtualLocation};

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/engines.md")]
struct Engines;

#[cfg(all(doctest, feature = "gpu"))]
#[doc = include_str!("../docs/browser.md")]
struct Browser;
