//! The public face of a heap on a device.

mod cached;
mod contents;
mod locations;
mod moving;
mod owned;
mod resizing;
mod tables;

use std::fmt;
use std::sync::{Arc, Mutex};

use crossbeam_queue::SegQueue;

pub use cached::{Cached, Lookup};
pub use locations::Location;
pub use moving::DefragmentationPass;
use owned::Notice;
pub use owned::OwnedAllocation;

use crate::core::Core;
use crate::gpu::Gpu;
use crate::{
    Allocation, AllocationDescriptor, DetailedStatistics, Fence, FrameReport, HeapDescriptor, Pool,
    PoolDescriptor, Result, Snapshot, Statistics, VirtualHeap, wgpu,
};

/// Suballocates buffers on one device, batches uploads to them, and defragments them.
///
/// # Each frame
///
/// 1. Allocate, write and free as you like.
/// 2. Record commands with [`slice`](Self::slice), a [`Cached`] bind group or a
///    [`DrawList`](crate::DrawList). These follow their data when it moves.
/// 3. [`submit`](Self::submit) them, which sends the heap's writes first.
/// 4. Call [`defragment`](Self::defragment), or [`end_frame`](Self::end_frame) if nothing should
///    move. Either one promises that every command recorded with this heap's buffers has been
///    submitted.
///
/// A program without frames takes these steps around any submit.
///
/// Dropping the heap flushes it, and leaves its buffers alive for as long as commands or bind
/// groups use them. [`destroy`](Self::destroy) frees them at once.
pub struct Heap {
    pub(crate) core: Core<Gpu>,
    /// The fence of the latest defragmentation pass.
    pass_fence: Option<Fence>,
    notices: Arc<SegQueue<Notice>>,
    dry_run_lock: Mutex<()>,
}

const _: () = {
    const fn shares_like_a_device<T: wgpu::WasmNotSendSync>() {}
    const fn shares_everywhere<T: Send + Sync>() {}
    shares_like_a_device::<(Heap, Fence, crate::Readback, DefragmentationPass)>();
    shares_everywhere::<(VirtualHeap, OwnedAllocation, crate::Error)>();
};

impl Heap {
    /// Creates a heap with no pools. `device` and `queue` come from `adapter`.
    pub fn new(
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        descriptor: &HeapDescriptor,
    ) -> Self {
        Self {
            core: Core::new(Gpu::new(adapter, device, queue, descriptor), descriptor),
            pass_fence: None,
            notices: Arc::default(),
            dry_run_lock: Mutex::default(),
        }
    }

    /// Adds a pool, which has no pages until it is allocated from.
    ///
    /// Allocations of a pool may share a buffer, and wgpu checks usage by whole buffers. So what
    /// one pass writes as storage and what it only reads belong in separate pools.
    pub fn create_pool(&mut self, descriptor: &PoolDescriptor) -> Result<Pool> {
        let limits = self.gpu().page_limits(descriptor.usage)?;
        let pool = self.core.create_pool(descriptor, limits)?;
        self.gpu_mut().add_pool(pool, descriptor);
        Ok(pool)
    }

    /// Destroys a pool that has no live allocations. Its pages that recorded commands may use last
    /// until the frame ends.
    ///
    /// # Errors
    ///
    /// [`Error::PoolInUse`](crate::Error) if it has allocations.
    pub fn destroy_pool(&mut self, pool: Pool) -> Result<FrameReport> {
        self.take_notices();
        self.core.destroy_pool(pool)
    }

    /// Allocates `size` bytes, which read as zeros unless the pool has opted out.
    #[inline(always)]
    pub fn allocate(&mut self, pool: Pool, size: u64) -> Result<Allocation> {
        self.allocate_with(pool, &AllocationDescriptor { size, ..Default::default() })
    }

    /// Allocates room for `data`, and uploads it by the next [`flush`](Self::flush).
    ///
    /// In a vertex or index pool that has no stride, the stride is the size of `T`, so that
    /// [`Location::first_element`] gives the base vertex or the first index.
    #[inline]
    pub fn allocate_init<T: bytemuck::Pod>(
        &mut self,
        pool: Pool,
        data: &[T],
    ) -> Result<Allocation> {
        self.check_writable(pool)?;
        self.take_notices();
        let descriptor =
            AllocationDescriptor { size: size_of_val(data) as u64, ..Default::default() };
        let element_size = self.element_size::<T>(pool);
        let allocation = self.core.allocate(pool, &descriptor, element_size)?;
        self.initialize(allocation, bytemuck::cast_slice(data))?;
        Ok(allocation)
    }

    /// Allocates as `descriptor` says.
    #[inline(always)]
    pub fn allocate_with(
        &mut self,
        pool: Pool,
        descriptor: &AllocationDescriptor,
    ) -> Result<Allocation> {
        if descriptor.contents.is_some() {
            self.check_writable(pool)?;
        }
        self.take_notices();
        let allocation = self.core.allocate(pool, descriptor, 0)?;
        let filled = descriptor.contents.is_some_and(|data| data.len() as u64 >= descriptor.size);
        if !filled {
            self.core.make_zero(allocation)?;
        }
        if let Some(data) = descriptor.contents {
            self.initialize(allocation, data)?;
        }
        Ok(allocation)
    }

    /// Frees an allocation. Commands that are already recorded, and writes that wait for a flush,
    /// still see it: its range is reused only after the frame ends, unless the pool's
    /// [`Reuse`](crate::Reuse) is `Immediate`.
    #[inline(always)]
    pub fn free(&mut self, allocation: Allocation) -> Result<()> {
        self.core.free(allocation)
    }

    /// Puts the waiting writes on the queue, ahead of whatever is submitted next. Call it where an
    /// engine makes the submit for you. It is fine to have encoders open.
    ///
    /// Until the first `flush` or [`submit`](Self::submit), and again after a frame that wrote and had
    /// neither, the heap assumes that none will come. Each look-up then sends the waiting writes, and
    /// once there has been one, each [`write`](Self::write) is submitted at once, which is slow.
    pub fn flush(&mut self) -> Fence {
        self.core.remove_failed_pages();
        self.gpu_mut().flush();
        self.gpu_mut().fence()
    }

    /// Flushes, and then submits your commands, which therefore see all that you have written.
    /// Call it in place of [`wgpu::Queue::submit`].
    ///
    /// The heap's own commands are in a submit of their own, so no error in yours can discard them.
    pub fn submit(&mut self, commands: impl IntoIterator<Item = wgpu::CommandBuffer>) -> Fence {
        self.core.remove_failed_pages();
        self.gpu_mut().flush();
        self.queue().submit(commands);
        self.gpu_mut().fence()
    }

    /// The device that the heap was created with.
    pub fn device(&self) -> &wgpu::Device {
        self.gpu().device()
    }

    /// The queue that the heap was created with.
    pub fn queue(&self) -> &wgpu::Queue {
        self.gpu().queue()
    }

    /// What the heap's adapter can do, which its device does not tell.
    pub fn downlevel_flags(&self) -> wgpu::DownlevelFlags {
        self.gpu().downlevel_flags()
    }

    /// The number of frames that have ended. Once it has risen, the commands that were recorded
    /// before have been submitted.
    pub fn frame(&self) -> u64 {
        self.core.frame()
    }

    /// Promises that every command recorded with this heap's buffers has been submitted.
    ///
    /// It flushes, makes freed ranges reusable, and destroys the pages that have been empty for a
    /// few frames. It moves nothing, and does not wait for the GPU.
    pub fn end_frame(&mut self) -> FrameReport {
        self.take_notices();
        self.core.end_frame()
    }

    /// Gives back all memory that holds nothing and that no recorded command can use: empty pages,
    /// staging, scratch, and the records of freed allocations. Returns the size of those pages, which
    /// the next [`FrameReport`] lists.
    ///
    /// It first releases every range that earlier frames freed, and the room that is held for refused
    /// requests.
    pub fn trim(&mut self) -> u64 {
        self.core.trim()
    }

    /// Frees all of the heap's memory at once, with [`end_frame`](Self::end_frame)'s promise.
    pub fn destroy(mut self) {
        self.gpu_mut().destroy_pages();
        // What is still allocated goes on purpose, so it is not logged as a leak.
        self.core.forget_pools();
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
        self.gpu().statistics(self.core.statistics())
    }

    /// The totals of one pool.
    pub fn pool_statistics(&self, pool: Pool) -> Result<Statistics> {
        self.core.pool_statistics(pool)
    }

    /// The totals, and the occupancy of each pool and page.
    pub fn detailed_statistics(&self) -> DetailedStatistics {
        let staged = self.gpu().staged_bytes_by_buffer();
        let mut details =
            self.core.detailed_statistics(|buffer| staged.get(&buffer).copied().unwrap_or(0));
        details.total = self.gpu().statistics(details.total);
        details
    }

    /// The whole layout as plain data, with labels and tags.
    pub fn snapshot(&self) -> Snapshot {
        self.core.snapshot()
    }

    /// Panics if the heap's records contradict each other. Tests call this after every step.
    #[doc(hidden)]
    pub fn check(&self) {
        self.core.check();
    }

    #[inline(always)]
    fn gpu(&self) -> &Gpu {
        self.core.backing()
    }

    #[inline(always)]
    fn gpu_mut(&mut self) -> &mut Gpu {
        self.core.backing_mut()
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // Handles that were dropped are no leaks, and nor are tables.
        self.core.free_tables();
        self.take_notices();
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Heap").field(&self.statistics()).finish()
    }
}
