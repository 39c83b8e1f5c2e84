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
    pub pages: BTreeMap<PageId, u64>,
    pub dedicated: BTreeSet<PageId>,
    /// The most that was reserved since the heap was last not defragmenting.
    pub ceiling: u64,
    pub epoch: u64,
    /// A location has changed, so the epoch must have risen.
    pub relocated: bool,
}

impl PoolRecord {
    pub fn is_one_page(&self) -> bool {
        self.descriptor.max_pages == Some(1)
    }

    pub fn reserved(&self) -> u64 {
        self.pages.values().sum()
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

/// What a program has exercised.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The calls that change the heap, or try to.
    pub calls: u64,
    pub moves: u64,
    pub refusals: u64,
    pub processes: u64,
}

pub struct Model {
    pub heap: VirtualHeap,
    pub tally: Tally,
    pub(super) budget: Option<u64>,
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

    pub(super) fn reserved(&self) -> u64 {
        self.pools.values().map(PoolRecord::reserved).sum()
    }

    pub(super) fn end_frame(&mut self) {
        self.pending.drain(..).for_each(|range| self.taken.remove(range));
        self.recorded.clear();
    }
}
