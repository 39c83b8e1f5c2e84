//! Describing a heap: its statistics and snapshots.

use super::Core;
use super::pool::PoolState;
use crate::backing::Backing;
use crate::layout::{Flags, Layout, Page, Role, State};
use crate::span::{WORD, bytes};
use crate::{
    AllocationSnapshot, DetailedStatistics, Occupancy, PageId, PageSnapshot, Pool, PoolOccupancy,
    PoolSnapshot, Result, Snapshot, Statistics,
};

impl<B: Backing> Core<B> {
    /// The pages that a pool's allocations can be in.
    pub fn pages(&self, pool: Pool) -> Result<impl Iterator<Item = (PageId, &Page)>> {
        let layout = self.layout(pool)?;
        let pages = layout.pages().iter().filter(|(_, page)| page.is_in_service());
        Ok(pages.map(|(slot, page)| (layout.page_id(slot), page)))
    }

    pub fn statistics(&self) -> Statistics {
        totals(self.pools.iter().chain(self.destroyed.iter().map(Box::as_ref)))
    }

    pub fn pool_statistics(&self, pool: Pool) -> Result<Statistics> {
        Ok(totals([self.pools.get(pool)?]))
    }

    /// `staged` gives the bytes that wait to be uploaded to a buffer.
    pub fn detailed_statistics(&self, staged: impl Fn(u32) -> u64) -> DetailedStatistics {
        let describe = |PoolState { layout, .. }: &PoolState| {
            let mut total = Occupancy::default();
            let pages = layout.pages().iter().map(|(slot, page)| {
                let page =
                    Occupancy { staged_bytes: staged(page.buffer), ..occupancy(layout, slot) };
                total.add(&page);
                (layout.page_id(slot), page)
            });
            let pages = pages.collect();
            PoolOccupancy { pool: layout.id, label: layout.label.clone(), pages, total }
        };
        DetailedStatistics {
            total: self.statistics(),
            pools: self.pools.iter().map(describe).collect(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let describe = |PoolState { layout, .. }: &PoolState| PoolSnapshot {
            label: layout.label.clone(),
            pages: layout.pages().iter().map(|(slot, _)| page_snapshot(layout, slot)).collect(),
        };
        Snapshot { version: Snapshot::VERSION, pools: self.pools.iter().map(describe).collect() }
    }

    /// Panics if an invariant is broken.
    pub fn check(&self) {
        self.pools.iter().for_each(PoolState::check);
        assert_eq!(self.statistics().reserved_bytes, self.context.reserved);
        assert!(self.context.reserved <= self.context.ceiling, "over budget");
        let minimums = self.pools.iter().map(|pool| super::context::unused_minimum(&pool.layout));
        assert_eq!(self.context.withheld, minimums.sum::<u64>());
    }
}

fn totals<'a>(pools: impl IntoIterator<Item = &'a PoolState>) -> Statistics {
    let mut total = Statistics::default();
    for PoolState { layout, .. } in pools {
        let usage = layout.usage();
        total.allocation_count += layout.allocation_count();
        total.page_count += layout.pages().len() as u64;
        total.reserved_bytes += layout.reserved_bytes();
        total.live_bytes += layout.live_bytes();
        total.padding_bytes +=
            layout.reserved_bytes() - usage.unused() * WORD - layout.live_bytes();
        total.pending_bytes += usage.pending * WORD;
        total.free_bytes += (usage.unused() - usage.pending) * WORD;
    }
    total
}

fn occupancy(layout: &Layout, page: u32) -> Occupancy {
    let reserved_bytes = bytes(layout.pages()[page].size) + layout.rules.tail;
    let mut occupancy =
        Occupancy { reserved_bytes, padding_bytes: layout.rules.tail, ..Occupancy::default() };
    // Unmerged and reserved blocks are free as far as a caller can tell, so holes span them.
    let mut hole = 0;
    for (_, block) in layout.blocks_of(page) {
        if block.is(State::Live) {
            occupancy.add_allocation(block.requested(), block.attributes().padding.into());
        } else if block.is(State::Pending) {
            occupancy.pending_bytes += bytes(block.size);
        } else {
            hole += bytes(block.size);
            continue;
        }
        occupancy.add_hole(std::mem::take(&mut hole));
    }
    occupancy.add_hole(hole);
    let (_, largest) = occupancy.hole_sizes.unwrap_or_default();
    Occupancy { splintered_bytes: occupancy.free_bytes - largest, ..occupancy }
}

fn page_snapshot(layout: &Layout, slot: u32) -> PageSnapshot {
    let (mut allocations, mut pending) = (Vec::new(), Vec::new());
    for (index, block) in layout.blocks_of(slot) {
        if block.is(State::Live) {
            allocations.push(AllocationSnapshot {
                offset: bytes(block.offset),
                size: block.requested(),
                tag: layout.tag(index),
                pinned: block.has(Flags::PINNED),
                volatile: block.has(Flags::VOLATILE),
            });
        } else if block.is(State::Pending) {
            pending.push((bytes(block.offset), bytes(block.size)));
        }
    }
    let Page { number, size, role, .. } = layout.pages()[slot];
    PageSnapshot {
        number,
        size: bytes(size),
        dedicated: role == Role::Dedicated,
        allocations,
        pending,
    }
}
