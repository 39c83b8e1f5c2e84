//! The free space of one pool: taking ranges from it, and giving them back.

use super::bins::{BIN_COUNT, Bins, CLOSED_BIN, bin_of};
use super::block::{Block, NONE, Shape, State};
use super::blocks::{Blocks, Cursor};
use super::pages::{Page, Pages, Role};
use super::quick::QuickLists;

/// The fewest blocks that are worth sorting and preloading before they are released.
const MIN_SORTED_RELEASES: usize = 96;
/// From this many blocks on, the quick lists are emptied several at a time.
const MIN_COLD_BLOCKS: u32 = 1024;
const LISTS_IN_STEP: usize = 64;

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
    /// How many more blocks the present call may visit in walks and searches of no fixed length.
    pub effort: u32,
    /// The pages that may have free blocks which are not back in their bins yet.
    pub reopening: Vec<u32>,
    /// The most that was used before any release since this was last reset.
    pub peak: u64,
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
            effort: 0,
            reopening: Vec::new(),
            peak: 0,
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

    /// Counts `blocks` against the effort of this call. Returns false if there was none left.
    #[inline(always)]
    pub fn spend(&mut self, blocks: u32) -> bool {
        let had_some = self.effort > 0;
        self.effort = self.effort.saturating_sub(blocks);
        had_some
    }

    /// Finds a hole in an open page, passing over `misfits` holes at most.
    ///
    /// Closing a page leaves its holes in their bins. Searches set them aside as they turn up, for as
    /// long as the effort lasts.
    pub fn search(&mut self, shape: Shape, misfits: u32) -> Option<u32> {
        loop {
            let hole = self.bins.search(&mut self.blocks, shape, misfits)?;
            if !self.set_aside_if_closed(hole) {
                return Some(hole);
            }
            self.spend(1).then_some(())?;
        }
    }

    /// Finds a hole in an open page as an allocation would, or else by a search.
    #[inline(always)]
    pub fn search_good_fit(&mut self, shape: Shape, misfits: u32) -> Option<u32> {
        while let Some(hole) = self.bins.find(&self.blocks, shape) {
            if !self.set_aside_if_closed(hole) {
                return Some(hole);
            }
            self.spend(1).then_some(())?;
        }
        self.search(shape, misfits)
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
        self.peak = self.peak.max(self.used);
        self.release_quickly(index);
    }

    /// Gives many used blocks back, and reorders `indices`. Small ones go to the quick lists only if
    /// they are `likely_reused`.
    #[inline(never)]
    pub fn release_all(&mut self, indices: &mut [u32], likely_reused: bool) {
        if indices.len() < MIN_SORTED_RELEASES {
            return indices.iter().for_each(|&index| self.release_quickly(index));
        }
        // Sorting the small ones to the front takes no branch, and makes the later ones predictable.
        let mut small = 0;
        for position in 0..indices.len() {
            let is_small = QuickLists::accepts(self.blocks[indices[position]].size) & likely_reused;
            indices.swap(small, position);
            small += usize::from(is_small);
        }
        let (small, large) = indices.split_at(small);
        for &index in small {
            self.release_quickly(index);
        }
        for batch in large.chunks(256) {
            self.load_neighbours(batch);
            for &index in batch {
                self.release(index);
            }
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

    /// Joins all the free blocks right below one of a closed page, which keeps that quick to destroy.
    pub fn join_vacated_below(&mut self, index: u32) {
        let last = self.blocks[index].below;
        let mut next = last;
        while self.blocks[next].is(State::Unbinned) || self.blocks[next].is(State::Free) {
            if self.blocks[next].is(State::Free) {
                self.bins.remove(&mut self.blocks, next);
            }
            if next != last {
                self.blocks.absorb_below(last);
            }
            self.blocks[last].set_state(State::Unbinned);
            next = self.blocks[last].below;
        }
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
        self.spend(self.quick.count);
        // Many blocks have mostly left the cache. Going down many lists in step overlaps the misses.
        let width = if self.quick.count < MIN_COLD_BLOCKS { 1 } else { LISTS_IN_STEP };
        let (mut heads, mut count) = ([NONE; LISTS_IN_STEP], 0);
        loop {
            while count < width
                && let Some(head) = self.quick.take_list()
            {
                heads[count] = head;
                count += usize::from(head != NONE);
            }
            match count {
                0 => return,
                1 => {}
                _ => self.load_neighbours(&heads[..count]),
            }
            for position in 0..std::mem::take(&mut count) {
                let index = heads[position];
                heads[count] = self.blocks[index].next;
                count += usize::from(heads[count] != NONE);
                self.merge(index);
            }
        }
    }

    /// Reads the neighbours of blocks that are about to merge. With no branch, the misses overlap.
    #[inline(always)]
    fn load_neighbours(&self, indices: &[u32]) {
        let neighbours = indices.iter().map(|&index| {
            let Block { below, above, .. } = self.blocks[index];
            self.blocks[below].stamp ^ self.blocks[above].stamp
        });
        std::hint::black_box(neighbours.fold(0, |all, one| all ^ one));
    }

    /// Walks over a page from `cursor` for as long as the effort lasts, and calls `step` with each
    /// block that the cursor has not passed. That may merge the block with its neighbours, or stop
    /// the walk by returning false. Returns whether the walk has reached the end of the page.
    #[inline(always)]
    pub fn walk(
        &mut self,
        page: u32,
        cursor: &mut Cursor,
        mut step: impl FnMut(&mut Self, u32) -> bool,
    ) -> bool {
        let sentinel = self.pages[page].sentinel;
        let mut index = self.blocks.resume(sentinel, *cursor);
        while index != sentinel {
            let is_new = self.blocks[index].end() > cursor.offset;
            if !self.spend(1) || is_new && !step(self, index) {
                cursor.stop_at(index, &self.blocks[index]);
                return false;
            }
            index = self.blocks[index].above;
        }
        true
    }

    /// Lets a page take allocations again. Its free blocks return to their bins as effort allows.
    pub fn open(&mut self, page: u32) {
        self.pages[page].role = Role::Open;
        if self.pages[page].reopening.replace(Cursor::default()).is_none() {
            self.reopening.push(page);
        }
        self.continue_reopening();
    }

    pub fn continue_reopening(&mut self) {
        while let Some(&page) = self.reopening.last() {
            let mut cursor = self.pages[page].reopening.take().unwrap_or_default();
            let is_done = self.pages[page].role != Role::Open
                || self.walk(page, &mut cursor, |space, index| {
                    if space.blocks[index].is(State::Free) {
                        space.bins.remove(&mut space.blocks, index);
                        space.merge(index);
                    } else if space.blocks[index].is(State::Unbinned) {
                        space.merge(index);
                    }
                    true
                });
            if !is_done {
                self.pages[page].reopening = Some(cursor);
                return;
            }
            self.reopening.pop();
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
        self.reopening.retain(|&other| other != page);
        self.pages.remove(page);
    }

    /// Shortens the table of blocks, and returns its new length. No handle names a hole, so those
    /// first move to the lowest slots, where they hold nothing up.
    pub fn trim_blocks(&mut self) -> usize {
        self.drain_quick_lists();
        let mut vacated = Vec::new();
        for index in (0..self.blocks.trim() as u32).rev() {
            if self.blocks[index].is(State::Free)
                && self.blocks.next_slot().is_some_and(|slot| slot < index)
            {
                self.bins.remove(&mut self.blocks, index);
                let lower = self.blocks.retire(index);
                self.add_to_bin(lower);
                vacated.push(index);
            }
        }
        vacated.into_iter().for_each(|index| self.blocks.recycle(index));
        self.blocks.trim()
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
