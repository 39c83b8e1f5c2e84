//! The heap without its public face: the pools, the budget, and the order of the steps of a frame.
//!
//! [`Heap`](crate::Heap) is a [`Core`] that is backed by wgpu buffers, and
//! [`VirtualHeap`](crate::VirtualHeap) is one that is backed by nothing.

mod allocating;
mod budget;
mod changes;
mod context;
mod inspecting;
mod passes;
mod pool;
mod pools;
mod process;
mod resized;
mod resizing;
#[cfg(feature = "gpu")]
mod table_calls;
mod table_upkeep;
#[cfg_attr(not(feature = "gpu"), expect(dead_code, reason = "only `Heap` makes tables"))]
mod tables;
mod upkeep;

use context::{Context, unused_minimum};
use pool::{PoolState, Sweep};
use pools::Pools;
use process::Process;
use resized::Resized;
pub(crate) use resizing::Copier;
use tables::Tables;

use crate::backing::{Backing, PageLimits};
use crate::layout::{Flags, Layout};
use crate::policy::{Demands, ReleasePace};
use crate::{
    Allocation, Error, FrameReport, HeapDescriptor, MoveReport, Pool, PoolDescriptor, Result,
};

pub(crate) struct Core<B> {
    pools: Pools,
    context: Context<B>,
    process: Process,
    tables: Tables,
    /// The pools that were destroyed in this frame, with the pages that recorded commands may use.
    destroyed: Vec<Box<PoolState>>,
    resized: Resized,
    demands: Demands,
    release_pace: ReleasePace,
}

impl<B: Backing> Core<B> {
    pub fn new(backing: B, descriptor: &HeapDescriptor) -> Self {
        Self::from_parts(Pools::new(), Context::new(backing, descriptor.budget.unwrap_or(u64::MAX)))
    }

    fn from_parts(pools: Pools, context: Context<B>) -> Self {
        Self {
            pools,
            context,
            process: Process::default(),
            tables: Tables::default(),
            destroyed: Vec::new(),
            resized: Resized::default(),
            demands: Demands::default(),
            release_pace: ReleasePace::default(),
        }
    }

    #[inline(always)]
    pub fn layout(&self, pool: Pool) -> Result<&Layout> {
        Ok(&self.pools.get(pool)?.layout)
    }

    pub fn create_pool(&mut self, descriptor: &PoolDescriptor, limits: PageLimits) -> Result<Pool> {
        let budget = self.context.budget;
        let claim = |pool: &PoolState| pool.policy.sizes.max_pages.and(pool.policy.sizes.fixed);
        let claimed: u64 = self.pools.iter().filter_map(claim).sum();
        let id = self.pools.insert(|id| {
            PoolState::new(id, descriptor, limits, budget, budget.saturating_sub(claimed))
        })?;
        let minimum = self.layout(id)?.rules.min_bytes;
        if minimum > 0 {
            self.check_minimums(budget.min(u64::MAX / 2))
                .inspect_err(|_| _ = self.pools.remove(id))?;
        }
        self.context.withheld += minimum;
        Ok(id)
    }

    pub fn destroy_pool(&mut self, id: Pool) -> Result<FrameReport> {
        if let allocations @ 1.. = self.layout(id)?.allocation_count() {
            return Err(Error::PoolInUse { allocations });
        }
        self.remove_pool(id)?;
        Ok(std::mem::take(&mut self.context.report))
    }

    /// Makes a pool's handle stale now. The pages that recorded commands may use go when the frame ends.
    fn remove_pool(&mut self, id: Pool) -> Result<()> {
        self.forget_demands(|demand| demand.pool == id);
        let mut pool = self.pools.remove(id)?;
        self.context.withheld -= unused_minimum(&pool.layout);
        (pool.layout.rules.min_bytes, pool.policy.sizes.max_pages) = (0, None);
        pool.planner.stop(&mut pool.layout);
        pool.sweep(&mut self.context, Sweep::All);
        self.context.changes.forget_log(&pool.layout);
        if pool.layout.pages().len() > 0 || !pool.layout.freed_from_tables.is_empty() {
            self.destroyed.push(pool);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn free(&mut self, allocation: Allocation) -> Result<()> {
        let layout = &mut self.pools.get_mut(allocation.pool)?.layout;
        if layout.free(allocation.index, allocation.stamp) {
            Ok(())
        } else {
            Err(Error::StaleHandle)
        }
    }

    pub fn set_flag(&mut self, allocation: Allocation, flag: Flags, on: bool) -> Result<()> {
        self.layout_of(allocation).map(|layout| layout.set_flag(allocation.index, flag, on))
    }

    pub fn set_tag(&mut self, allocation: Allocation, tag: u64) -> Result<()> {
        self.layout_of(allocation).map(|layout| layout.set_tag(allocation.index, tag))
    }

    /// Checks a handle, and returns the layout that it belongs to.
    fn layout_of(&mut self, allocation: Allocation) -> Result<&mut Layout> {
        let layout = &mut self.pools.get_mut(allocation.pool)?.layout;
        layout.resolve(allocation)?;
        Ok(layout)
    }

    pub fn end_frame(&mut self) -> FrameReport {
        self.close_frame(usize::MAX);
        let frame = self.context.frame;
        // Without `defragment`, no room is made for what was refused, so none is held for long.
        self.forget_demands(|demand| demand.has_lapsed(frame, frame));
        std::mem::take(&mut self.context.report)
    }

    /// The one frame routine. The caller has submitted every command that it recorded.
    ///
    /// Up to `quota` freed ranges become reusable, and the others wait for later calls.
    fn close_frame(&mut self, mut quota: usize) {
        self.remove_failed_pages();
        self.context.frame += 1;
        self.context.report.late_bytes += self.context.backing.waiting_bytes();
        for pool in self.pools.iter_mut() {
            pool.end_frame(&mut self.context, &mut quota, self.process.is_running());
        }
        if B::HAS_CONTENTS {
            self.end_frame_of_tables();
            self.resized.end_frame();
        }
        // This submits the waiting writes, and then the clears, before any range is reused.
        self.context.backing.end_frame(self.context.frame);
        for mut pool in self.destroyed.drain(..) {
            pool.layout.end_use_of_pending();
            pool.layout.release_backlog(usize::MAX);
            self.context.destroy_empty_pages(&mut pool.layout, |_| true);
        }
        self.release_expired_pages();
    }

    /// Submits the copies and the table entries of the changes so far, and reports those.
    fn submit_changes(&mut self) -> MoveReport {
        self.update_tables();
        self.context.backing.submit();
        let moves = self.context.changes.take(&self.pools);
        MoveReport { moves, frame: std::mem::take(&mut self.context.report), left: Vec::new() }
    }

    fn release_expired_pages(&mut self) {
        self.sweep(Sweep::Expired);
        self.context.backing.destroy_deferred_pages();
    }

    /// Destroys the idle pages and the idle working memory. Returns the size of those pages.
    pub fn trim(&mut self) -> u64 {
        self.forget_demands(|demand| demand.block.is_some());
        for pool in self.pools.iter_mut().filter(|pool| pool.layout.backlog_count() > 0) {
            pool.release_whole_backlog(&mut self.context);
        }
        self.context.backing.trim();
        let released = self.sweep(Sweep::All);
        self.pools.iter_mut().for_each(|pool| pool.layout.trim_records());
        released
    }

    /// Destroys idle pages in all pools, and returns their size in bytes.
    fn sweep(&mut self, sweep: Sweep) -> u64 {
        let before = self.context.reserved;
        self.pools.iter_mut().for_each(|pool| pool.sweep(&mut self.context, sweep));
        before - self.context.reserved
    }

    /// Removes the pages whose buffers have turned out not to exist.
    pub fn remove_failed_pages(&mut self) {
        let failed = self.context.backing.take_failed_pages();
        for &buffer in &failed {
            self.forget_demands(|_| true);
            for PoolState { layout, planner, .. } in self.pools.iter_mut() {
                if let Some(page) = layout.pages().find(|page| page.buffer == buffer) {
                    planner.withdraw_plans(layout);
                    layout.fail_page(page, &mut self.context.report.failed_allocations);
                    self.context.list_clears(layout);
                    self.context.destroy_empty_pages(layout, |page| page.buffer == buffer);
                }
            }
        }
        if !failed.is_empty() {
            self.repair_tables(&failed);
        }
    }
}

#[cfg(feature = "gpu")]
impl<B: Backing> Core<B> {
    /// Makes `defragment` leave an allocation where the caller has looked it up.
    pub fn mark_bound(&mut self, allocation: Allocation) {
        _ = self.pools.get_mut(allocation.pool).map(|pool| pool.layout.mark_bound(allocation));
    }

    pub fn frame(&self) -> u64 {
        self.context.frame
    }

    pub fn changed_since(
        &self,
        pool: Pool,
        epoch: u64,
    ) -> Result<Option<impl Iterator<Item = Allocation>>> {
        Ok(self.context.changes.since(self.layout(pool)?, epoch))
    }

    #[inline(always)]
    pub fn backing(&self) -> &B {
        &self.context.backing
    }

    #[inline(always)]
    pub fn backing_mut(&mut self) -> &mut B {
        &mut self.context.backing
    }

    /// Forgets every pool, so that what is still allocated is not logged as a leak.
    pub fn forget_pools(&mut self) {
        self.pools = Pools::new();
    }
}

impl<B> Drop for Core<B> {
    fn drop(&mut self) {
        for PoolState { layout, .. } in self.pools.iter() {
            if layout.allocation_count() > 0 && !self.context.is_dry_run {
                log::warn!(
                    "pool {:?}: {} allocation(s) of {} bytes in all were never freed",
                    layout.name(),
                    layout.allocation_count(),
                    layout.live_bytes(),
                );
            }
        }
    }
}
