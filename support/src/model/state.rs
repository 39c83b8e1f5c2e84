//! The record of what the heap has promised, which the checks of every call share.

use std::collections::{BTreeMap, BTreeSet};

use wgpu_heap::{
    Allocation, AllocationDescriptor, DefragmentationDescriptor, DefragmentationReport, PageId,
    Pool, PoolDescriptor, VirtualHeap, VirtualLocation,
};

use super::operation::Pick;
use super::ranges::{Range, Ranges};

/// The most handles and page ids of the past that are remembered, so that a soak stays flat.
pub const HISTORY: usize = 1024;

/// Room for a refused request is given up within this many frames after the work on it has ended.
const HOLD_FRAMES: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub location: VirtualLocation,
    pub descriptor: AllocationDescriptor<'static>,
    /// Its place in [`Model::live`].
    pub position: usize,
}

pub struct PoolRecord {
    pub descriptor: PoolDescriptor<'static>,
    pub scale: u64,
    /// What sizes are rounded up to.
    pub granule: u64,
    /// The bytes that each buffer has after the end of its page.
    pub tail: u64,
    /// The part of the budget that is kept for the pool.
    pub minimum: u64,
    pub pages: BTreeMap<PageId, u64>,
    /// The pages that `resize_pool` has taken out of service, and that still exist.
    pub replaced: BTreeSet<PageId>,
    pub dedicated: BTreeSet<PageId>,
    pub epoch: u64,
    /// A location has changed, so the epoch must have risen.
    pub relocated: bool,
}

impl PoolRecord {
    pub fn is_one_page(&self) -> bool {
        self.descriptor.max_pages == Some(1)
    }

    pub fn reserved(&self) -> u64 {
        self.pages.values().map(|size| size + self.tail).sum()
    }

    /// The pages that allocations can be in, with their sizes.
    pub fn in_service(&self) -> impl Iterator<Item = (PageId, u64)> {
        let pages = self.pages.iter().map(|(&page, &size)| (page, size));
        pages.filter(|(page, _)| !self.replaced.contains(page))
    }

    pub fn footprint(&self, size: u64) -> u64 {
        size.max(1).next_multiple_of(self.granule)
    }
}

pub struct Process {
    pub descriptor: DefragmentationDescriptor,
    pub in_pass: bool,
    /// What the dry run said, until some other call comes between.
    pub estimate: Option<DefragmentationReport>,
    /// What was reserved at the start, until the caller asks for more.
    pub ceiling: Option<u64>,
    pub moved: BTreeSet<Allocation>,
    /// The passes, bytes and moves so far.
    pub totals: (u64, u64, u64),
}

/// A series of `defragment` calls with no other call between them.
pub struct Upkeep {
    pub descriptor: DefragmentationDescriptor,
    /// What each pool had reserved before the first.
    pub reserved: Vec<u64>,
}

/// What makes two requests the same to the heap: the pool, the footprint and the step.
pub type Demand = (Pool, u64, u64);

/// What a program has exercised.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The calls that change the heap, or try to.
    pub calls: u64,
    pub moves: u64,
    pub refusals: u64,
    pub processes: u64,
    /// The refusals that promised room later, and were held to that.
    pub promises: u64,
}

pub struct Model {
    pub heap: VirtualHeap,
    pub tally: Tally,
    /// The size that budgets are in proportion to.
    pub(super) scale: u64,
    pub(super) budget: Option<u64>,
    /// The budget, or an earlier one while the pages exceed a lowered one.
    pub(super) ceiling: u64,
    pub(super) lowest_budget: u64,
    /// The refused requests that room may be held for, each with the bytes of the page it needs.
    pub(super) refused: BTreeMap<Demand, u64>,
    /// The frames that have ended since the last refusal and since the heap last defragmented.
    pub(super) restful_frames: u64,
    pub(super) upkeep: Option<Upkeep>,
    /// The pages of destroyed pools that last until the frame ends, with their sizes and tails.
    pub(super) lingering: BTreeMap<PageId, (u64, u64)>,
    pub(super) pools: BTreeMap<Pool, PoolRecord>,
    pub(super) records: BTreeMap<Allocation, Record>,
    pub(super) live: Vec<Allocation>,
    pub(super) stale: Vec<Allocation>,
    /// The live and the pending ranges.
    pub(super) taken: Ranges,
    pub(super) pending: Vec<Range>,
    /// The pages in which something was freed in this frame, so that commands may still use them.
    pub(super) recorded: BTreeSet<PageId>,
    /// The pages that are gone, before and after a report has said so.
    pub(super) unreported: BTreeSet<PageId>,
    pub(super) destroyed: BTreeSet<PageId>,
    pub(super) process: Option<Process>,
}

impl Model {
    /// The heap, for a call that a running process's dry run did not foresee.
    pub(super) fn call(&mut self) -> &mut VirtualHeap {
        self.tally.calls += 1;
        self.upkeep = None;
        if let Some(process) = &mut self.process {
            process.estimate = None;
        }
        &mut self.heap
    }

    pub(super) fn with_one(&mut self, pick: Pick, action: impl FnOnce(&mut Self, Allocation)) {
        if let Some(allocation) = pick.of(&self.live) {
            action(self, allocation);
        }
    }

    pub(super) fn record(&mut self, allocation: Allocation) -> &mut Record {
        self.records.get_mut(&allocation).expect("a live allocation")
    }

    pub(super) fn reserved_by_pools(&self) -> u64 {
        self.pools.values().map(PoolRecord::reserved).sum()
    }

    pub(super) fn reserved(&self) -> u64 {
        let lingering: u64 = self.lingering.values().map(|(size, tail)| size + tail).sum();
        self.reserved_by_pools() + lingering
    }

    /// Takes in the end of a frame, after the call that ended it.
    pub(super) fn end_frame(&mut self) {
        self.pending.drain(..).for_each(|range| self.taken.remove(range));
        self.recorded.clear();
        self.unreported.extend(std::mem::take(&mut self.lingering).into_keys());
        for pool in self.pools.values_mut() {
            // They are now missed like any other page that has gone.
            pool.replaced.clear();
        }
        self.restful_frames =
            if self.heap.is_defragmenting() { 0 } else { self.restful_frames + 1 };
        if self.restful_frames > HOLD_FRAMES {
            self.refused.clear();
        }
    }
}
