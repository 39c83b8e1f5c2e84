//! `VirtualHeap` and `Heap`.

use anyhow::{Result, ensure};
use wgpu_heap::{
    Allocation, AllocationDescriptor, Heap, PageId, Pool, PoolDescriptor, VirtualHeap,
};

use super::interface::Allocator;
use crate::device::Gpu;

/// A heap of either kind with one pool.
pub struct Ours<H> {
    pub heap: H,
    pub pool: Pool,
}

impl Ours<VirtualHeap> {
    pub fn on_offsets(descriptor: &PoolDescriptor) -> Result<Self> {
        let mut heap = VirtualHeap::new(&Default::default());
        Ok(Self { pool: heap.create_pool(descriptor)?, heap })
    }
}

impl Ours<Heap> {
    pub fn on_device(gpu: &Gpu, descriptor: &PoolDescriptor) -> Result<Self> {
        let mut heap = gpu.heap();
        Ok(Self { pool: heap.create_pool(descriptor)?, heap })
    }
}

/// The two heaps have the same calls, but no trait in common.
macro_rules! implement_allocator {
    ($heap:ty) => {
        impl Allocator for Ours<$heap> {
            type Handle = Allocation;

            #[inline(always)]
            fn allocate(&mut self, size: u64, alignment: u64) -> Allocation {
                let descriptor = AllocationDescriptor { size, alignment, ..Default::default() };
                self.heap.allocate_with(self.pool, &descriptor).expect("the heap has room")
            }

            #[inline(always)]
            fn free(&mut self, allocation: Allocation) {
                self.heap.free(allocation).expect("the handle is live");
            }

            fn end_frame(&mut self) {
                self.heap.end_frame();
            }

            fn verify(&self, live: &[Allocation]) -> Result<()> {
                let counted = self.heap.statistics().allocation_count;
                ensure!(counted == live.len() as u64, "{counted} are live, not {}", live.len());
                let place = |&allocation| {
                    self.heap.locate(allocation).map(|at| (at.page, at.offset, at.size))
                };
                check_disjoint(live.iter().map(place).collect::<Result<_, _>>()?)
            }
        }
    };
}

implement_allocator!(VirtualHeap);
implement_allocator!(Heap);

/// Fails if any two ranges, each a page, an offset and a size, overlap.
fn check_disjoint(mut ranges: Vec<(PageId, u64, u64)>) -> Result<()> {
    ranges.sort_unstable();
    for &[(page, offset, size), next] in ranges.array_windows() {
        ensure!(page != next.0 || offset + size <= next.1, "allocations overlap at {next:?}");
    }
    Ok(())
}
