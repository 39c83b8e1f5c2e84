//! A `VirtualHeap` beside a record of all that its calls have promised.
//!
//! [`Model::apply`] checks each call's own result, in time that follows what the call changed.
//! [`Model::audit`] compares the whole heap with the record. A failed call leaves the record alone,
//! so the audit also proves that it changed nothing. The property tests, the fuzz target and the
//! soak all use this module.

mod allocating;
mod audit;
mod defragmenting;
mod operation;
mod pools;
mod ranges;

use std::collections::{BTreeMap, BTreeSet};

use wgpu_heap::{
    Allocation, AllocationDescriptor, FrameReport, HeapDescriptor, PageId, Pool, VirtualHeap,
    VirtualLocation,
};

use defragmenting::Process;
pub use operation::{Operation, Setup};
use pools::PoolRecord;
use ranges::{Range, Ranges};

/// The most handles and page ids of the past that are remembered, so that a soak stays flat.
const HISTORY: usize = 1024;

#[derive(Clone, Copy, Debug)]
struct Record {
    location: VirtualLocation,
    descriptor: AllocationDescriptor<'static>,
    /// Its place in [`Model::live`].
    position: usize,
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
    budget: Option<u64>,
    pools: BTreeMap<Pool, PoolRecord>,
    records: BTreeMap<Allocation, Record>,
    live: Vec<Allocation>,
    stale: Vec<Allocation>,
    /// The live and the pending ranges.
    taken: Ranges,
    pending: Vec<Range>,
    /// The pages in which something was freed in this frame, so that commands may still use them.
    recorded: BTreeSet<PageId>,
    /// The pages that are gone, before and after a report has said so.
    unreported: BTreeSet<PageId>,
    destroyed: BTreeSet<PageId>,
    process: Option<Process>,
}

impl Model {
    pub fn new(setup: Setup) -> Self {
        let budget = setup.budget();
        let mut model = Self {
            heap: VirtualHeap::new(&HeapDescriptor { budget, ..Default::default() }),
            tally: Tally::default(),
            budget,
            pools: BTreeMap::new(),
            records: BTreeMap::new(),
            live: Vec::new(),
            stale: Vec::new(),
            taken: Ranges::default(),
            pending: Vec::new(),
            recorded: BTreeSet::new(),
            unreported: BTreeSet::new(),
            destroyed: BTreeSet::new(),
            process: None,
        };
        model.create_pool(setup.first_pool);
        model
    }

    pub fn apply(&mut self, operation: Operation) {
        match operation {
            Operation::EndFrame => {
                let report = self.call().end_frame();
                self.end_frame();
                self.take_report(&report);
            }
            Operation::Allocate(pool, batch) => self.allocate_batch(pool, batch),
            Operation::Splinter(pool, batch, share) => {
                self.allocate_batch(pool, batch);
                self.free_share(share / 2);
            }
            Operation::FreeShare(share) => self.free_share(share),
            Operation::Free(pick) => self.with_one(pick, Self::free),
            Operation::Replace(pick, sizes) => {
                self.with_one(pick, |model, allocation| model.replace(allocation, sizes));
            }
            Operation::Resize(pick, sizes) => {
                self.with_one(pick, |model, allocation| model.resize(allocation, sizes));
            }
            Operation::ResizePool(pool, share) => self.resize_pool(pool, share),
            Operation::SetPinned(pick, pinned) => self.with_one(pick, |model, allocation| {
                model.call().set_pinned(allocation, pinned).unwrap();
                model.record(allocation).descriptor.pinned = pinned;
            }),
            Operation::SetVolatile(pick, volatile) => self.with_one(pick, |model, allocation| {
                model.call().set_volatile(allocation, volatile).unwrap();
                model.record(allocation).descriptor.volatile = volatile;
            }),
            Operation::SetTag(pick, tag) => self.with_one(pick, |model, allocation| {
                let tag = u64::from(tag / 64) << 62;
                model.call().set_tag(allocation, tag).unwrap();
                model.record(allocation).descriptor.tag = tag;
            }),
            Operation::UseStaleHandle(pick) => self.use_stale_handle(pick),
            Operation::CreatePool(settings) => self.create_pool(settings),
            Operation::DestroyPool(pool, chance) => self.destroy_pool(pool, chance % 8 == 7),
            Operation::Trim => self.trim(),
            Operation::Defragment(effort, frames) => {
                (0..=frames % 4).for_each(|_| self.defragment(effort));
            }
            Operation::Begin(effort) => {
                self.begin(effort);
                self.advance();
            }
            Operation::Advance(times) => (0..=times % 6).for_each(|_| self.advance()),
            Operation::CallOutOfOrder => self.call_out_of_order(),
            Operation::Cancel => self.cancel(),
            Operation::Settle(effort) => self.settle(effort),
            Operation::FinishUnderChurn(effort, batch) => self.finish_under_churn(effort, batch),
        }
    }

    /// The heap, for a call that a running process's dry run did not foresee.
    fn call(&mut self) -> &mut VirtualHeap {
        self.tally.calls += 1;
        if let Some(process) = &mut self.process {
            process.estimate = None;
        }
        &mut self.heap
    }

    fn with_one(&mut self, pick: operation::Pick, action: impl FnOnce(&mut Self, Allocation)) {
        if let Some(allocation) = pick.of(&self.live) {
            action(self, allocation);
        }
    }

    fn record(&mut self, allocation: Allocation) -> &mut Record {
        self.records.get_mut(&allocation).expect("a live allocation")
    }

    fn reserved(&self) -> u64 {
        self.pools.values().map(PoolRecord::reserved).sum()
    }

    fn end_frame(&mut self) {
        self.pending.drain(..).for_each(|range| self.taken.remove(range));
        self.recorded.clear();
    }

    fn take_report(&mut self, report: &FrameReport) {
        self.follow_pages();
        assert_eq!(report.failed_allocations, []);
        for &page in &report.destroyed_pages {
            assert!(self.unreported.remove(&page), "{page:?} is reported, but did not just go");
            self.destroyed.insert(page);
        }
        assert!(self.unreported.is_empty(), "not reported: {:?}", self.unreported);
        while self.destroyed.len() > HISTORY {
            self.destroyed.pop_first();
        }
    }
}
