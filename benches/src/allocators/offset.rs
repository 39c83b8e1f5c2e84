//! offset-allocator.

use super::interface::{Allocator, PAIRS_PER_FRAME};

/// It knows no alignment, so it counts in units that are aligned, as Bevy has it do.
pub struct OffsetAllocator {
    inner: offset_allocator::Allocator,
    unit: u64,
}

impl OffsetAllocator {
    pub const NAME: &str = "offset-allocator";

    /// Has the nodes for `live` allocations, a frame of waiting frees, and a hole beside each.
    pub fn new(unit: u64, live: usize) -> Self {
        let nodes = 2 * (live + PAIRS_PER_FRAME) + 4;
        Self { inner: offset_allocator::Allocator::with_max_allocs(u32::MAX, nodes as u32), unit }
    }
}

impl Allocator for OffsetAllocator {
    type Handle = offset_allocator::Allocation;

    fn units(&self, size: u64) -> u64 {
        size.div_ceil(self.unit).clamp(1, u32::MAX.into())
    }

    #[inline(always)]
    fn allocate(&mut self, units: u64, _: u64) -> Self::Handle {
        self.inner.allocate(units as u32).expect("offset-allocator has room")
    }

    #[inline(always)]
    fn free(&mut self, handle: Self::Handle) {
        self.inner.free(handle);
    }
}
