//! The public face of a heap that has no device.

use std::fmt;

use crate::backing::{PageLimits, Unbacked};
use crate::core::{Copier, Core};
use crate::layout::Flags;
use crate::span::bytes;
use crate::{
    Allocation, AllocationDescriptor, DefragmentationDescriptor, DefragmentationReport,
    DetailedStatistics, FrameReport, HeapDescriptor, MoveReport, PageId, Pool, PoolDescriptor,
    Result, Snapshot, Statistics,
};

/// The allocator and the defragmentation planner, on offsets alone.
///
/// It has the calls of `Heap` and needs no device. Use it to manage memory of your own, or to try
/// settings on a trace. You create a buffer for each new page that [`pages`](Self::pages) lists,
/// carry out each [`Move`](crate::Move), and destroy the pages that a [`FrameReport`] names.
///
/// ```
/// use wgpu_heap::{HeapDescriptor, PoolDescriptor, VirtualHeap};
///
/// let mut heap = VirtualHeap::new(&HeapDescriptor::default());
/// let pool = heap.create_pool(&PoolDescriptor { stride: 36, ..Default::default() })?;
/// let first = heap.allocate(pool, 100)?;
/// let second = heap.allocate(pool, 360)?;
/// assert_eq!(heap.locate(second)?.offset, 108);
///
/// heap.free(first)?;
/// heap.end_frame(); // The range of `first` can be reused from here on.
/// assert_eq!(heap.statistics().live_bytes, 360);
/// # Ok::<(), wgpu_heap::Error>(())
/// ```
pub struct VirtualHeap {
    core: Core<Unbacked>,
}

/// Where an allocation of a [`VirtualHeap`] is, until a call reports that it has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VirtualLocation {
    /// Its page.
    pub page: PageId,
    /// Its byte offset in the page.
    pub offset: u64,
    /// Its size in bytes, as requested.
    pub size: u64,
    /// Its stride in bytes, or 0 if it has none.
    pub stride: u64,
}

impl VirtualHeap {
    /// Creates a heap with no pools.
    pub fn new(descriptor: &HeapDescriptor) -> Self {
        Self { core: Core::new(Unbacked, descriptor) }
    }

    /// Adds a pool, which has no pages until it is allocated from. The default alignment is 4.
    pub fn create_pool(&mut self, descriptor: &PoolDescriptor) -> Result<Pool> {
        // There are no contents, so the time to track zeros is saved.
        self.core.create_pool(&PoolDescriptor { zeroed: false, ..*descriptor }, PageLimits::NONE)
    }

    /// Destroys a pool that has no live allocations. Its pages that were used in this frame last
    /// until the frame ends.
    pub fn destroy_pool(&mut self, pool: Pool) -> Result<FrameReport> {
        self.core.destroy_pool(pool)
    }

    /// Allocates `size` bytes.
    #[inline(always)]
    pub fn allocate(&mut self, pool: Pool, size: u64) -> Result<Allocation> {
        self.allocate_with(pool, &AllocationDescriptor { size, ..Default::default() })
    }

    /// Allocates as `descriptor` says.
    #[inline(always)]
    pub fn allocate_with(
        &mut self,
        pool: Pool,
        descriptor: &AllocationDescriptor,
    ) -> Result<Allocation> {
        self.core.allocate(pool, descriptor, 0)
    }

    /// Frees an allocation. Its range is reused when its pool's [`Reuse`](crate::Reuse) says.
    #[inline(always)]
    pub fn free(&mut self, allocation: Allocation) -> Result<()> {
        self.core.free(allocation)
    }

    /// Gives an allocation a new place of `size` bytes, as a free and an allocate would, under the
    /// same handle. A pinned allocation gives [`Error::Pinned`](crate::Error).
    pub fn replace(&mut self, allocation: Allocation, size: u64) -> Result<()> {
        self.core.replace(allocation, size, 0)
    }

    /// Changes the size of an allocation, in place where it can. What it vacates is reused like a
    /// freed range.
    pub fn resize(&mut self, allocation: Allocation, size: u64) -> Result<MoveReport> {
        Ok(self.core.resize(allocation, size, Copier::Heap)?.0)
    }

    /// Moves the contents of a one-page pool, packed, to a page of `page_size`
    /// bytes. The budget must have room for both pages until the frame ends. If the page has that size already,
    /// nothing moves.
    pub fn resize_pool(&mut self, pool: Pool, page_size: u64) -> Result<MoveReport> {
        self.core.resize_pool(pool, page_size)
    }

    /// Forbids or allows defragmentation to move an allocation.
    pub fn set_pinned(&mut self, allocation: Allocation, pinned: bool) -> Result<()> {
        self.core.set_flag(allocation, Flags::PINNED, pinned)
    }

    /// Says whether an allocation may move without its contents.
    pub fn set_volatile(&mut self, allocation: Allocation, volatile: bool) -> Result<()> {
        self.core.set_flag(allocation, Flags::VOLATILE, volatile)
    }

    /// Changes the number that comes back in an allocation's moves and in snapshots.
    pub fn set_tag(&mut self, allocation: Allocation, tag: u64) -> Result<()> {
        self.core.set_tag(allocation, tag)
    }

    /// Where an allocation is now.
    #[inline]
    pub fn locate(&self, allocation: Allocation) -> Result<VirtualLocation> {
        let layout = self.core.layout(allocation.pool)?;
        let block = layout.resolve(allocation)?;
        Ok(VirtualLocation {
            page: layout.page_id(block.page),
            offset: bytes(block.offset),
            size: block.requested(),
            stride: block.attributes().stride.into(),
        })
    }

    /// The pages of a pool, each with its size in bytes.
    pub fn pages(&self, pool: Pool) -> Result<impl Iterator<Item = (PageId, u64)>> {
        Ok(self.core.pages(pool)?.map(|(id, page)| (id, bytes(page.size))))
    }

    /// A number that rises whenever a location in the pool, or its set of pages, changes.
    pub fn epoch(&self, pool: Pool) -> Result<u64> {
        Ok(self.core.layout(pool)?.epoch)
    }

    /// Makes freed ranges reusable, and destroys the pages that have been empty for a few frames.
    pub fn end_frame(&mut self) -> FrameReport {
        self.core.end_frame()
    }

    /// Releases every range that earlier frames freed and the room that is held for refused requests,
    /// and destroys the pages that are then idle. Returns their size in bytes. The next report lists them.
    pub fn trim(&mut self) -> u64 {
        self.core.trim()
    }

    /// Ends the frame, and makes a few moves if waste is worth them. Call it in place of
    /// `end_frame`. It is an error while a process from `begin_defragmentation` runs.
    pub fn defragment(&mut self, descriptor: &DefragmentationDescriptor) -> Result<MoveReport> {
        self.core.defragment(descriptor)
    }

    /// Starts a process that runs to its end in passes. It takes over from `defragment`.
    pub fn begin_defragmentation(&mut self, descriptor: &DefragmentationDescriptor) -> Result<()> {
        self.core.begin_process(descriptor)
    }

    /// Ends the frame and makes the next moves, within the process's limits.
    pub fn begin_defragmentation_pass(&mut self) -> Result<MoveReport> {
        self.core.begin_pass()
    }

    /// Destroys the pages that the pass emptied. Returns true when the process has finished.
    pub fn end_defragmentation_pass(&mut self) -> Result<bool> {
        self.core.end_pass(|| Ok(()))
    }

    /// Stops the process, also in the middle of a pass. What has moved stays moved.
    pub fn cancel_defragmentation(&mut self) -> Result<DefragmentationReport> {
        self.core.cancel_process()
    }

    /// What the running process has done so far, or else what the last one did.
    pub fn defragmentation_report(&self) -> Option<&DefragmentationReport> {
        self.core.process_report()
    }

    /// Whether a process is running, or `defragment` has more to do.
    pub fn is_defragmenting(&self) -> bool {
        self.core.is_defragmenting()
    }

    /// A dry run: the report that a process started now would end with, if nothing else happened
    /// meanwhile. It changes nothing, and takes as long as planning the real one.
    pub fn estimate_defragmentation(
        &self,
        descriptor: &DefragmentationDescriptor,
    ) -> Result<DefragmentationReport> {
        self.core.dry_run(descriptor, &[])
    }

    /// Changes the budget. `None` removes it.
    ///
    /// If the pages exceed a lower budget, no more are added for allocations, and `defragment` works
    /// towards it. Until it gets there, its own pages are limited by the earlier budget.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`](crate::Error) if the `min_bytes` of the pools add up to more.
    pub fn set_budget(&mut self, budget: Option<u64>) -> Result<()> {
        self.core.set_budget(budget.unwrap_or(u64::MAX))
    }

    /// The totals of the heap.
    pub fn statistics(&self) -> Statistics {
        self.core.statistics()
    }

    /// The totals of one pool.
    pub fn pool_statistics(&self, pool: Pool) -> Result<Statistics> {
        self.core.pool_statistics(pool)
    }

    /// The totals, and the occupancy of each pool and page.
    pub fn detailed_statistics(&self) -> DetailedStatistics {
        self.core.detailed_statistics(|_| 0)
    }

    /// The whole layout, with labels and tags.
    pub fn snapshot(&self) -> Snapshot {
        self.core.snapshot()
    }

    /// Panics if the heap's records contradict each other. Tests call this after every step.
    #[doc(hidden)]
    pub fn check(&self) {
        self.core.check();
    }
}

impl fmt::Debug for VirtualHeap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("VirtualHeap").field(&self.statistics()).finish()
    }
}
