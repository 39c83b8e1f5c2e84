//! The structural invariants, for tests to check after every step.

use std::collections::HashSet;

use super::Layout;
use super::bins::{BIN_COUNT, CLOSED_BIN, bin_of};
use super::block::{Flags, NONE, State};
use super::pages::Role;
use crate::span::{WORD, bytes};

/// What the walk over a pool's pages finds.
#[derive(Default)]
struct Found {
    holes: usize,
    quick: usize,
    pending: HashSet<u32>,
    pending_size: u64,
    reserved_size: u64,
    allocations: u64,
    live_bytes: u64,
}

impl Layout {
    /// Panics if an invariant is broken.
    pub fn check(&self) {
        let space = &self.space;
        let mut found = Found::default();
        space.pages.iter().for_each(|(slot, _)| self.check_page(slot, &mut found));

        let pages = || space.pages.iter().map(|(_, page)| page);
        assert_eq!(space.capacity, pages().map(|page| u64::from(page.size)).sum::<u64>());
        assert_eq!(space.used, pages().map(|page| u64::from(page.used)).sum::<u64>());
        assert_eq!(space.emptied.len(), pages().filter(|page| page.listed).count());
        assert!(self.to_clear.is_empty(), "a clear was not handed to the backing");

        assert_eq!(found.allocations, self.allocation_count());
        assert_eq!(found.live_bytes, self.live_bytes());
        assert_eq!(found.pending, self.pending.iter().chain(&self.backlog).copied().collect());
        assert_eq!(found.pending.len() as u64, self.pending_count());
        assert_eq!(found.pending_size, self.usage().pending);
        assert_eq!(found.reserved_size, self.reserved_size);
        assert_eq!(found.holes, self.count_binned_holes());
        assert_eq!(found.quick, self.count_quick_blocks());
    }

    fn check_page(&self, slot: u32, found: &mut Found) {
        let page = &self.space.pages[slot];
        let (mut below, mut end, mut used, mut pinned, mut bound) = (page.sentinel, 0, 0, 0, 0);
        for (index, block) in self.space.blocks_of(slot) {
            assert_eq!((block.page, block.below, block.offset), (slot, below, end));
            assert!(block.size > 0 && bytes(block.size).is_multiple_of(self.rules.granularity));
            if block.is(State::Free) {
                assert!(!self.space.blocks[below].is(State::Free), "unmerged holes");
                found.holes += 1;
            } else if block.is(State::Quick) {
                assert!(page.role == Role::Open && page.used > 0, "stray quick block");
                found.quick += 1;
            } else if block.is(State::Unbinned) {
                assert!(page.role != Role::Open || page.reopening.is_some(), "a hole is lost");
            } else if block.is(State::Pending) {
                found.pending.insert(index);
                found.pending_size += u64::from(block.size);
                used += block.size;
            } else if block.is(State::Reserved) {
                found.reserved_size += u64::from(block.size);
                used += block.size;
            } else {
                assert!(block.is(State::Live));
                let attributes = block.attributes();
                assert_eq!(bytes(block.offset) % (1 << attributes.alignment_log2).max(WORD), 0);
                assert_eq!(bytes(block.offset) % u64::from(attributes.stride.max(1)), 0);
                assert!(!block.has(Flags::DEDICATED) || page.role == Role::Dedicated);
                pinned += u32::from(block.has(Flags::PINNED));
                bound += u32::from(block.has(Flags::BOUND));
                found.allocations += 1;
                found.live_bytes += block.requested();
                used += block.size;
            }
            (below, end) = (index, block.end());
        }
        assert_eq!(self.space.blocks[below].above, page.sentinel);
        assert_eq!(self.space.last_block_of(slot), below);
        assert_eq!((end, used, pinned, bound), (page.size, page.used, page.pinned, page.bound));
        assert!(page.used > 0 || page.listed, "an empty page would never be released");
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
                let page = &space.pages[hole.page];
                let set_aside =
                    bin == CLOSED_BIN && (page.role != Role::Open || page.reopening.is_some());
                assert!(set_aside || bin == bin_of(hole.size), "a hole is in the wrong bin");
                (previous, index) = (index, hole.next);
                count += 1;
            }
            assert_eq!(space.blocks[bin].previous, previous);
        }
        count
    }

    fn count_quick_blocks(&self) -> usize {
        let mut quick = self.space.quick.clone();
        let mut count = 0;
        while let Some(mut index) = quick.take_list() {
            while index != NONE {
                assert!(self.space.blocks[index].is(State::Quick));
                index = self.space.blocks[index].next;
                count += 1;
            }
        }
        assert_eq!(
            (self.space.quick.is_empty(), self.space.quick.count as usize),
            (count == 0, count)
        );
        count
    }
}
