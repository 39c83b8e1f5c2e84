//! Starting a program, and handing each of its operations to the check for that call.

use std::collections::{BTreeMap, BTreeSet};

use wgpu_heap::{HeapDescriptor, VirtualHeap};

use super::operation::{Operation, Setup};
use super::ranges::Ranges;
use super::state::{Model, Tally};

impl Model {
    pub fn new(setup: Setup) -> Self {
        let scale = setup.first_pool.scale();
        let budget = setup.budget.bytes(scale);
        let mut model = Self {
            heap: VirtualHeap::new(&HeapDescriptor { budget, ..Default::default() }),
            tally: Tally::default(),
            scale,
            budget,
            ceiling: budget.unwrap_or(u64::MAX),
            lowest_budget: budget.unwrap_or(u64::MAX),
            refused: BTreeMap::new(),
            restful_frames: 0,
            upkeep: None,
            lingering: BTreeMap::new(),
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
            Operation::Insist(pool, batch) => self.insist(pool, batch),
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
            Operation::SetBudget(budget) => self.set_budget(budget.bytes(self.scale)),
            Operation::Trim => self.trim(),
            Operation::Defragment(effort, frames) => {
                (0..=frames % 4).for_each(|_| self.defragment(self.descriptor(effort)));
            }
            Operation::DefragmentToRest(effort) => self.defragment_to_rest(effort),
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
}
