//! The free space of one pool: taking ranges from it, and giving them back.

use super::bins::{BIN_COUNT, Bins, CLOSED_BIN, bin_of};
use super::block::{Block, NONE, Shape, State};
use super::blocks::Blocks;
use super::pages::{Page, Pages, Role};
use super::quick::QuickLists;

/// The fewest blocks that are worth sorting and preloading before they are released.
const MIN_SORTED_RELEASES: usize = 96;

/// Sizes are in words.
#[derive(Clone)]
pub(super) struct Space {
    pub blocks: Blocks,
    pub bins: Bins,
    pub quick: QuickLists,
    pub pages: Pages,
    /// The size of all pages.
    pub capacity: u64,
    /// The size of all live, pending and reserved blocks.
    pub used: u64,
    /// The pages that have become empty. Some may be in use again.
    pub emptied: Vec<u32>,
    /// How often the order in which searches find holes has changed without an allocation or free.
    pub reorderings: u64,
}

impl Space {
    pub fn new() -> Self {
        Self {
            blocks: Blocks::new(BIN_COUNT),
            bins: Bins::default(),
            quick: QuickLists::new(),
            pages: Pages::default(),
            capacity: 0,
            used: 0,
            emptied: Vec::new(),
            reorderings: 0,
        }
    }

    /// Takes a block from a quick list.
    #[inline(always)]
    pub fn take_quick(&mut self, shape: Shape) -> Option<(u32, &mut Block)> {
        let (index, block) = self.quick.pop(&mut self.blocks, shape)?;
        self.pages[block.page].used += shape.size;
        self.used += u64::from(shape.size);
        Some((index, block))
    }

    /// Takes a block from a hole, if one is found in constant time.
    #[inline(always)]
    pub fn take_hole(&mut self, shape: Shape) -> Option<u32> {
        let hole = self.bins.find(&self.blocks, shape)?;
        // With a slot at hand, `carve` calls no other function, and so spills no registers.
        (self.is_open(hole) && self.blocks.has_slot()).then(|| self.carve(hole, shape))
    }

    /// Finds a hole in an open page, looking at `probes` holes of each bin at most.
    ///
    /// Closing a page leaves its holes in their bins; searches set them aside as they turn up.
    pub fn search(&mut self, shape: Shape, probes: usize) -> Option<u32> {
        loop {
            let hole = self.bins.search(&mut self.blocks, shape, probes)?;
            if !self.set_aside_if_closed(hole) {
                return Some(hole);
            }
        }
    }

    /// Finds a hole in an open page as an allocation would, or else by a thorough search.
    #[inline(always)]
    pub fn search_good_fit(&mut self, shape: Shape) -> Option<u32> {
        while let Some(hole) = self.bins.find(&self.blocks, shape) {
            if !self.set_aside_if_closed(hole) {
                return Some(hole);
            }
        }
        self.search(shape, usize::MAX)
    }

    #[inline(always)]
    fn set_aside_if_closed(&mut self, hole: u32) -> bool {
        let closed = !self.is_open(hole);
        if closed {
            self.bins.remove(&mut self.blocks, hole);
            self.bins.insert(&mut self.blocks, hole, CLOSED_BIN);
        }
        closed
    }

    #[inline(always)]
    fn is_open(&self, index: u32) -> bool {
        self.pages[self.blocks[index].page].role == Role::Open
    }

    /// Takes the first range of a hole that has the shape. The caller gives it a state.
    #[inline(always)]
    pub fn carve(&mut self, hole: u32, shape: Shape) -> u32 {
        let Block { offset, size, page, .. } = self.blocks[hole];
        self.pages[page].used += shape.size;
        self.used += u64::from(shape.size);
        let gap = shape.gap(offset);
        if gap > 0 {
            let skipped = self.blocks.split_front(hole, gap);
            self.add_to_bin(skipped);
        }
        let rest = size - gap - shape.size;
        if rest == 0 {
            self.bins.remove(&mut self.blocks, hole);
            return hole;
        }
        let bin = bin_of(rest);
        if bin != bin_of(size) {
            self.bins.remove(&mut self.blocks, hole);
            self.bins.insert(&mut self.blocks, hole, bin);
        }
        self.blocks.split_front(hole, shape.size)
    }

    /// Gives a used block back, through a quick list if it is small.
    #[inline(never)]
    pub fn release_one(&mut self, index: u32) {
        self.release_quickly(index);
    }

    /// Gives many used blocks back. Reorders `indices`.
    #[inline(never)]
    pub fn release_all(&mut self, indices: &mut [u32]) {
        if indices.len() < MIN_SORTED_RELEASES {
            return indices.iter().for_each(|&index| self.release_quickly(index));
        }
        // Sorting the small ones to the front takes no branch, and makes the later ones predictable.
        let mut small = 0;
        for position in 0..indices.len() {
            let is_small = QuickLists::accepts(self.blocks[indices[position]].size);
            indices.swap(small, position);
            small += usize::from(is_small);
        }
        let (small, large) = indices.split_at(small);
        // Loading their neighbours ahead, again with no branch, overlaps the cache misses.
        let neighbours = large.iter().map(|&index| {
            let Block { below, above, .. } = self.blocks[index];
            self.blocks[below].stamp ^ self.blocks[above].stamp
        });
        std::hint::black_box(neighbours.fold(0, |all, one| all ^ one));
        for &index in small {
            self.release_quickly(index);
        }
        for &index in large {
            self.release(index);
        }
    }

    #[inline(always)]
    fn release_quickly(&mut self, index: u32) {
        let Block { size, page, .. } = self.blocks[index];
        let state = &mut self.pages[page];
        if QuickLists::accepts(size) && state.role == Role::Open && state.used > size {
            state.used -= size;
            self.used -= u64::from(size);
            self.quick.push(&mut self.blocks, index);
            if self.quick.is_overloaded() {
                self.drain_quick_lists();
            }
        } else {
            self.release(index);
        }
    }

    /// Gives a used block back as a hole.
    #[inline(always)]
    pub fn release(&mut self, index: u32) {
        let Block { size, page, .. } = self.blocks[index];
        self.merge(index);
        self.count_as_free(page, size);
    }

    /// Gives back a used block of a closed page, which takes no merging.
    #[inline(always)]
    pub fn release_unbinned(&mut self, index: u32) {
        let block = &mut self.blocks[index];
        block.set_state(State::Unbinned);
        let Block { size, page, .. } = *block;
        self.count_as_free(page, size);
    }

    #[inline(always)]
    fn count_as_free(&mut self, page: u32, size: u32) {
        self.used -= u64::from(size);
        let state = &mut self.pages[page];
        state.used -= size;
        if state.used == 0 {
            self.note_empty(page);
        }
    }

    /// Lists a page for release, and makes its space one hole, so that stray small blocks do not
    /// draw new allocations back into it.
    #[cold]
    pub fn note_empty(&mut self, page: u32) {
        let state = &mut self.pages[page];
        state.idle_since = None;
        if !std::mem::replace(&mut state.listed, true) {
            self.emptied.push(page);
        }
        if self.blocks[self.last_block_of(page)].size < self.pages[page].size {
            self.drain_quick_lists();
        }
    }

    /// Turns a block into a hole, together with the holes beside it.
    #[inline(always)]
    pub fn merge(&mut self, index: u32) {
        let Block { below, above, .. } = self.blocks[index];
        if self.blocks[below].is(State::Free) {
            self.bins.remove(&mut self.blocks, below);
            self.blocks.absorb_below(index);
        }
        if self.blocks[above].is(State::Free) {
            self.bins.remove(&mut self.blocks, above);
            self.blocks.absorb_above(index);
        }
        self.add_to_bin(index);
    }

    /// Puts a block that has no hole beside it into its bin.
    #[inline(always)]
    pub fn add_to_bin(&mut self, index: u32) {
        let block = &mut self.blocks[index];
        block.set_state(State::Free);
        let bin = bin_of(block.size);
        self.bins.insert(&mut self.blocks, index, bin);
    }

    #[inline(never)]
    pub fn drain_quick_lists(&mut self) {
        if self.quick.is_empty() {
            return;
        }
        self.reorderings += 1;
        while let Some(mut index) = self.quick.take_list() {
            while index != NONE {
                let next = self.blocks[index].next;
                self.merge(index);
                index = next;
            }
        }
    }

    /// Takes the holes of a page out of their bins, and shows `visit` each of its other blocks.
    #[inline(always)]
    pub fn unbin_holes(&mut self, page: u32, mut visit: impl FnMut(u32, &Block)) {
        let sentinel = self.pages[page].sentinel;
        let mut index = self.blocks[sentinel].above;
        while index != sentinel {
            if self.blocks[index].is(State::Free) {
                self.bins.remove(&mut self.blocks, index);
                self.blocks[index].set_state(State::Unbinned);
            } else {
                visit(index, &self.blocks[index]);
            }
            index = self.blocks[index].above;
        }
    }

    /// Lets a page take allocations again.
    pub fn open(&mut self, page: u32) {
        self.unbin_holes(page, |_, _| {});
        self.pages[page].role = Role::Open;
        self.reorderings += 1;
        let sentinel = self.pages[page].sentinel;
        let mut index = self.blocks[sentinel].above;
        while index != sentinel {
            if self.blocks[index].is(State::Unbinned) {
                self.merge(index);
            }
            index = self.blocks[index].above;
        }
    }

    /// Adds a page that is one hole, and returns its slot.
    pub fn add_page(&mut self, size: u32, role: Role, buffer: u32) -> u32 {
        let page = self.pages.insert(|number, slot| {
            Page::new(number, size, role, buffer, self.blocks.add_page(slot, size))
        });
        self.add_to_bin(self.last_block_of(page));
        self.capacity += u64::from(size);
        self.quick.scale_to(self.capacity);
        page
    }

    /// Removes an empty page.
    pub fn remove_page(&mut self, page: u32) {
        let mut index = self.pages[page].sentinel;
        let last = self.last_block_of(page);
        loop {
            if self.blocks[index].is(State::Free) {
                self.bins.remove(&mut self.blocks, index);
            }
            self.blocks.recycle(index);
            if index == last {
                break;
            }
            index = self.blocks[index].above;
        }
        self.capacity -= u64::from(self.pages[page].size);
        self.quick.scale_to(self.capacity);
        self.pages.remove(page);
    }

    /// The blocks of a page, in address order.
    pub fn blocks_of(&self, page: u32) -> impl Iterator<Item = (u32, &Block)> {
        self.blocks.above(self.pages[page].sentinel)
    }

    /// The last block of a page, which in an empty open page is the only one.
    pub fn last_block_of(&self, page: u32) -> u32 {
        self.blocks[self.pages[page].sentinel].below
    }
}
