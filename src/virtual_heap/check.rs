//! The structural invariants, for tests to check after every step.

use std::collections::HashSet;

use super::VirtualHeap;
use super::bins::{BIN_COUNT, PARKED, bin_of};
use super::blocks::{NONE, State, WORD, bytes, with_state};
use super::pages::Role;
use super::pool::PoolState;
use super::request::Traits;
use crate::Allocation;

#[doc(hidden)]
impl VirtualHeap {
    /// Panics if an invariant is broken.
    pub fn check(&self) {
        self.pools.iter().for_each(PoolState::check);
        assert_eq!(self.statistics().reserved_bytes, self.ledger.reserved);
        assert!(self.ledger.reserved <= self.ledger.budget, "over budget");
    }

    /// Makes an allocation the last but `reuses` that its slot can hold. Returns its new handle.
    pub fn age(&mut self, allocation: Allocation, reuses: u32) -> Allocation {
        let pool = self.pools.get_mut(allocation.pool).expect("a live pool");
        pool.block(allocation).expect("a live allocation");
        let stamp = with_state(u32::MAX - 8 * (reuses + 1), State::Live);
        pool.space.blocks[allocation.index].stamp = stamp;
        pool.handle(allocation.index)
    }
}

/// What the walk over a pool's pages finds.
#[derive(Default)]
struct Census {
    holes: usize,
    cached: usize,
    pending: HashSet<u32>,
    pending_size: u64,
    planned_size: u64,
    allocations: u64,
    live_bytes: u64,
}

impl PoolState {
    fn check(&self) {
        let space = &self.space;
        let mut census = Census::default();
        space.pages.iter().for_each(|(slot, _)| self.check_page(slot, &mut census));

        let pages = || space.pages.iter().map(|(_, page)| page);
        assert_eq!(space.capacity, pages().map(|page| u64::from(page.size)).sum::<u64>());
        assert_eq!(space.used, pages().map(|page| u64::from(page.used)).sum::<u64>());
        assert_eq!(space.emptied.len(), pages().filter(|page| page.listed).count());
        let in_service = pages().filter(|page| page.role != Role::Successor).count();
        assert!(in_service <= self.rules.max_pages.unwrap_or(u32::MAX) as usize);

        assert_eq!(census.allocations, self.allocation_count());
        assert_eq!(census.live_bytes, self.live_bytes());
        assert_eq!(census.pending, self.pending.blocks.iter().copied().collect());
        assert_eq!(census.pending.len(), self.pending.blocks.len());
        assert_eq!(census.pending_size, self.pending.size);
        assert_eq!(census.planned_size, self.defragmenter.planned_size);
        assert_eq!(census.holes, self.count_binned_holes());
        assert_eq!(census.cached, self.count_cached_blocks());
    }

    fn check_page(&self, slot: u32, census: &mut Census) {
        let page = &self.space.pages[slot];
        let (mut below, mut end, mut used, mut pinned) = (page.anchor, 0, 0, 0);
        for (index, block) in self.space.blocks_of(slot) {
            assert_eq!((block.page, block.below, block.offset), (slot, below, end));
            assert!(block.size > 0 && bytes(block.size).is_multiple_of(self.rules.granule));
            if block.is(State::Free) {
                assert!(!self.space.blocks[below].is(State::Free), "unmerged holes");
                census.holes += 1;
            } else if block.is(State::Cached) {
                assert!(page.role == Role::Open && page.used > 0, "stray cached block");
                census.cached += 1;
            } else if block.is(State::Abandoned) {
                assert_eq!(page.role, Role::Closed);
            } else if block.is(State::Pending) {
                census.pending.insert(index);
                census.pending_size += u64::from(block.size);
                used += block.size;
            } else if block.is(State::Planned) {
                census.planned_size += u64::from(block.size);
                used += block.size;
            } else {
                assert!(block.is(State::Live));
                let traits = Traits::of(block);
                assert_eq!(bytes(block.offset) % traits.alignment().max(WORD), 0);
                assert_eq!(bytes(block.offset) % u64::from(traits.stride.max(1)), 0);
                assert!(!traits.has(Traits::DEDICATED) || page.role == Role::Dedicated);
                pinned += u32::from(traits.has(Traits::PINNED));
                census.allocations += 1;
                census.live_bytes += block.requested();
                used += block.size;
            }
            (below, end) = (index, block.end());
        }
        assert_eq!(self.space.blocks[below].above, page.anchor);
        assert_eq!(self.space.last_block_of(slot), below);
        assert_eq!((end, used, pinned), (page.size, page.used, page.pinned));
        assert!(page.used > 0 || page.listed, "an empty page would never be released");
        let forgotten = page.role == Role::Closed && page.used > 0 && !self.is_victim(slot);
        assert!(!forgotten, "a closed page would never be reopened");
    }

    fn count_binned_holes(&self) -> usize {
        let space = &self.space;
        let mut count = 0;
        for bin in 0..BIN_COUNT {
            let (mut previous, mut index) = (bin, space.blocks[bin].next);
            assert_eq!(space.bins.occupied_from(bin) == Some(bin), index != bin);
            while index != bin {
                let hole = &space.blocks[index];
                assert!(hole.is(State::Free) && hole.previous == previous);
                let parked = bin == PARKED && space.pages[hole.page].role != Role::Open;
                assert!(parked || bin == bin_of(hole.size), "a hole is in the wrong bin");
                (previous, index) = (index, hole.next);
                count += 1;
            }
            assert_eq!(space.blocks[bin].previous, previous);
        }
        count
    }

    fn count_cached_blocks(&self) -> usize {
        let mut quick = self.space.quick.clone();
        let mut count = 0;
        while let Some(mut index) = quick.take_list() {
            while index != NONE {
                assert!(self.space.blocks[index].is(State::Cached));
                index = self.space.blocks[index].next;
                count += 1;
            }
        }
        assert_eq!(self.space.quick.is_empty(), count == 0);
        count
    }
}
