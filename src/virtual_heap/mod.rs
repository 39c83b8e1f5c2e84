//! Everything that needs no device: which bytes belong to whom, and what should move.

#[cfg(feature = "gpu")]
mod backed;
mod bins;
mod blocks;
#[cfg(any(test, feature = "testing"))]
mod check;
mod defragmentation;
mod growth;
mod lifecycle;
mod pages;
mod pool;
mod pools;
mod quick;
mod reclaimable;
mod request;
mod resize;
pub(crate) mod snapshot;
mod space;
pub(crate) mod statistics;

use std::fmt;

use crate::backing::{self, Backing, PageLimits, Unbacked};
use crate::span::bytes;
use blocks::NONE;
use defragmentation::Process;
use lifecycle::{Context, Ledger, Sweep};
use pages::Role;
use pools::Pools;
use request::{Rules, Traits};

use crate::{
    Allocation, AllocationDescriptor, Error, FrameReport, HeapDescriptor, MoveReport, PageId, Pool,
    PoolDescriptor, Result,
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
    pools: Pools,
    ledger: Ledger,
    process: Process,
    releasable: Option<reclaimable::Releasable>,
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
        Self {
            pools: Pools::new(),
            ledger: Ledger {
                budget: descriptor.budget.unwrap_or(u64::MAX),
                reserved: 0,
                replacement_bytes: 0,
                frame: 0,
                report: FrameReport::default(),
                rehearsal: false,
            },
            process: Process::default(),
            releasable: None,
        }
    }

    /// Adds a pool, which has no pages until it is allocated from. The default alignment is 4.
    pub fn create_pool(&mut self, descriptor: &PoolDescriptor) -> Result<Pool> {
        // There are no contents, so the time to track zeros is saved.
        self.create_pool_within(&PoolDescriptor { zeroed: false, ..*descriptor }, PageLimits::NONE)
    }

    /// Ends the frame, and destroys a pool that has no live allocations.
    pub fn destroy_pool(&mut self, pool: Pool) -> Result<FrameReport> {
        self.check_destroy_pool(pool)?;
        self.close_frame();
        self.destroy_pool_on(&mut Unbacked, pool)?;
        Ok(self.take_report())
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
        self.allocate_on(&mut Unbacked, pool, descriptor, 0)
    }

    /// Frees an allocation. Its range is reused when its pool's [`Reuse`](crate::Reuse) says.
    #[inline(always)]
    pub fn free(&mut self, allocation: Allocation) -> Result<()> {
        let freed = self.pools.get_mut(allocation.pool)?.free(allocation.index, allocation.stamp);
        if freed { Ok(()) } else { Err(Error::StaleHandle) }
    }

    /// Gives an allocation a new place of `size` bytes, as a free and an allocate would, under the
    /// same handle.
    pub fn replace(&mut self, allocation: Allocation, size: u64) -> Result<()> {
        self.replace_on(&mut Unbacked, allocation, size, 0)
    }

    /// Ends the frame and changes the size of an allocation, in place where it can. A move's
    /// `size` is the old size.
    pub fn resize(&mut self, allocation: Allocation, size: u64) -> Result<MoveReport> {
        self.check_resize(allocation, size)?;
        self.close_frame();
        let moves = self.resize_on(&mut Unbacked, allocation, size)?;
        Ok(self.report_moves(&mut Unbacked, moves))
    }

    /// Ends the frame and moves the contents of a one-page pool, packed, to a page of `page_size`
    /// bytes. The budget must have room for both pages. If the page has that size already,
    /// nothing moves.
    pub fn resize_pool(&mut self, pool: Pool, page_size: u64) -> Result<MoveReport> {
        self.check_resize_pool(pool, page_size)?;
        self.close_frame();
        let moves = self.resize_pool_on(&mut Unbacked, pool, page_size)?;
        Ok(self.report_moves(&mut Unbacked, moves))
    }

    /// Forbids or allows defragmentation to move an allocation.
    pub fn set_pinned(&mut self, allocation: Allocation, pinned: bool) -> Result<()> {
        self.pools.get_mut(allocation.pool)?.set_flag(allocation, Traits::PINNED, pinned)
    }

    /// Says whether an allocation may move without its contents.
    pub fn set_volatile(&mut self, allocation: Allocation, volatile: bool) -> Result<()> {
        self.pools.get_mut(allocation.pool)?.set_flag(allocation, Traits::VOLATILE, volatile)
    }

    /// Changes the number that comes back in an allocation's moves and in snapshots.
    pub fn set_tag(&mut self, allocation: Allocation, tag: u64) -> Result<()> {
        self.pools.get_mut(allocation.pool)?.set_tag(allocation, tag)
    }

    /// Where an allocation is now.
    #[inline]
    pub fn locate(&self, allocation: Allocation) -> Result<VirtualLocation> {
        let pool = self.pools.get(allocation.pool)?;
        let block = pool.block(allocation)?;
        Ok(VirtualLocation {
            page: pool.page_id(block.page),
            offset: bytes(block.offset),
            size: block.requested(),
            stride: Traits::of(block).stride.into(),
        })
    }

    /// The pages of a pool, each with its size in bytes.
    pub fn pages(&self, pool: Pool) -> Result<impl Iterator<Item = (PageId, u64)>> {
        Ok(self.pages_with_buffers(pool)?.map(|(page, size, _)| (page, size)))
    }

    /// A number that rises whenever a location in the pool, or its set of pages, changes.
    pub fn epoch(&self, pool: Pool) -> Result<u64> {
        Ok(self.pools.get(pool)?.epoch)
    }

    /// Makes freed ranges reusable, and destroys the pages that have been empty for a few frames.
    pub fn end_frame(&mut self) -> FrameReport {
        self.close_frame();
        self.take_report()
    }

    /// Destroys the pages that were empty at the last `end_frame` and still are. Returns their
    /// size in bytes. The next report lists them.
    pub fn trim(&mut self) -> u64 {
        self.trim_on(&mut Unbacked)
    }
}

/// The steps behind those calls, which `Heap` takes with real buffers as the backing.
impl VirtualHeap {
    pub(crate) fn create_pool_within(
        &mut self,
        descriptor: &PoolDescriptor,
        limits: PageLimits,
    ) -> Result<Pool> {
        self.pools.insert(Rules::new(descriptor, limits, self.ledger.budget)?)
    }

    pub(crate) fn check_destroy_pool(&self, pool: Pool) -> Result<()> {
        match self.pools.get(pool)?.allocation_count() {
            0 => Ok(()),
            allocations => Err(Error::PoolInUse { allocations }),
        }
    }

    /// Only for when a frame has just ended.
    pub(crate) fn destroy_pool_on(&mut self, backing: &mut dyn Backing, id: Pool) -> Result<()> {
        let pool = self.pools.get_mut(id)?;
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        pool.abandon_job();
        pool.mark_idle(context);
        pool.destroy_idle_pages(Sweep::All, context);
        self.pools.remove(id);
        self.releasable = None;
        Ok(())
    }

    /// An `element_size` other than 0 is the stride, if the pool has none.
    #[inline(always)]
    pub(crate) fn allocate_on(
        &mut self,
        backing: &mut dyn Backing,
        id: Pool,
        descriptor: &AllocationDescriptor,
        element_size: u64,
    ) -> Result<Allocation> {
        let pool = self.pools.get_mut(id)?;
        let inferred = element_size != 0 && pool.rules.stride == 0;
        let stride = if inferred { element_size } else { descriptor.stride };
        let mut request = pool.rules.request(&AllocationDescriptor { stride, ..*descriptor })?;
        if inferred {
            request.traits.set(Traits::INFERRED_STRIDE, true);
        }
        let (mut index, mut stamp) = match descriptor.dedicated {
            true => (NONE, 0),
            false => pool.allocate_quickly(request),
        };
        if index == NONE {
            index = self.take_slowly(backing, id, request.shape, request.traits)?;
            stamp = self.pools.get_mut(id)?.activate(index, request);
        }
        if descriptor.pinned || descriptor.tag != 0 {
            self.pools.get_mut(id)?.annotate(index, descriptor.pinned, descriptor.tag);
        }
        Ok(Allocation { pool: id, index, stamp })
    }

    /// The first half of ending a frame. The clears that it lists come before [`Self::expire`].
    pub(crate) fn release_frame(&mut self, backing: &mut dyn Backing) {
        self.ledger.frame += 1;
        let manual = self.process.is_running();
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        for pool in self.pools.iter_mut() {
            pool.note_frame(context.ledger.frame, manual);
            pool.release_pending(context.backing);
            pool.mark_idle(context);
        }
    }

    /// Destroys the pages whose time has come.
    pub(crate) fn expire(&mut self, backing: &mut dyn Backing) {
        self.sweep(backing, Sweep::Expired);
    }

    fn close_frame(&mut self) {
        self.release_frame(&mut Unbacked);
        self.expire(&mut Unbacked);
    }

    pub(crate) fn take_report(&mut self) -> FrameReport {
        std::mem::take(&mut self.ledger.report)
    }

    /// Concludes a call whose `moves` have been carried out.
    pub(crate) fn report_moves(
        &mut self,
        backing: &mut dyn Backing,
        moves: Vec<crate::Move>,
    ) -> MoveReport {
        self.expire(backing);
        MoveReport { moves, frame: self.take_report() }
    }

    pub(crate) fn trim_on(&mut self, backing: &mut dyn Backing) -> u64 {
        let before = self.ledger.reserved;
        self.sweep(backing, Sweep::All);
        before - self.ledger.reserved
    }

    fn sweep(&mut self, backing: &mut dyn Backing, sweep: Sweep) {
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        for pool in self.pools.iter_mut().filter(|pool| !pool.space.emptied.is_empty()) {
            pool.destroy_idle_pages(sweep, context);
        }
    }

    /// The pages of a pool, each with its size in bytes and the backing's number for it.
    pub(crate) fn pages_with_buffers(
        &self,
        pool: Pool,
    ) -> Result<impl Iterator<Item = (PageId, u64, u32)>> {
        let pool = self.pools.get(pool)?;
        let pages = pool.space.pages.iter().filter(|(_, page)| page.role != Role::Successor);
        Ok(pages.map(|(slot, page)| (pool.page_id(slot), bytes(page.size), page.buffer)))
    }
}

impl Drop for VirtualHeap {
    fn drop(&mut self) {
        let leaky = self.pools.iter().filter(|pool| pool.allocation_count() > 0);
        for pool in leaky.filter(|_| !self.ledger.rehearsal) {
            log::warn!(
                "pool {:?}: {} allocation(s) of {} bytes in all were never freed",
                pool.name(),
                pool.allocation_count(),
                pool.live_bytes(),
            );
        }
    }
}

impl fmt::Debug for VirtualHeap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("VirtualHeap").field(&self.statistics()).finish()
    }
}
