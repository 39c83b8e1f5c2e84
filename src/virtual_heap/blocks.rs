//! The blocks of one pool: ranges that tile its pages, linked in address order.
//!
//! Offsets and sizes count 4-byte words, the unit of every wgpu copy. That fits a block in half a
//! cache line and still spans pages of 16 GiB.

use std::ops::{Index, IndexMut};

use super::bins::BIN_COUNT;

pub(crate) use crate::span::{WORD, bytes};

/// Ends a singly linked list. Block 0 is a bin's anchor, so it is never a member of one.
pub(super) const NONE: u32 = 0;

/// What a block is. Kept in the low bits of its stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Not a range: a bin's or page's anchor, or an unused slot.
    Anchor,
    /// A hole, in a bin.
    Free,
    /// An allocation.
    Live,
    /// Freed, and waiting for the end of the frame.
    Pending,
    /// Free, in a quick list, and not merged with its neighbours.
    Cached,
    /// The destination of a planned move.
    Planned,
    /// An allocation whose page failed.
    Failed,
    /// Free, in a closed page, and neither merged nor in a bin, as the page is about to go.
    Abandoned,
}

const STATE_BITS: u32 = 3;
const STATE_MASK: u32 = (1 << STATE_BITS) - 1;

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(32))]
pub(super) struct Block {
    /// A generation above a [`State`], so that one comparison checks a handle.
    pub stamp: u32,
    pub offset: u32,
    pub size: u32,
    /// The page's slot.
    pub page: u32,
    /// The neighbours by address. The ring passes through the page's anchor.
    pub below: u32,
    pub above: u32,
    /// The neighbours in a bin or list. A live block is in none, and keeps its traits here.
    pub previous: u32,
    pub next: u32,
}

impl Block {
    #[inline(always)]
    pub fn is(&self, state: State) -> bool {
        self.stamp & STATE_MASK == state as u32
    }

    #[inline(always)]
    pub fn set_state(&mut self, state: State) {
        self.stamp = with_state(self.stamp, state);
    }

    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.offset + self.size
    }

    /// Makes every handle to this block stale. Returns false if it has no generation left, in
    /// which case it must never be live again.
    #[inline(always)]
    pub fn advance_generation(&mut self) -> bool {
        self.stamp += 1 << STATE_BITS;
        self.stamp < !STATE_MASK
    }
}

#[inline(always)]
pub(super) fn with_state(stamp: u32, state: State) -> u32 {
    (stamp & !STATE_MASK) + state as u32
}

#[derive(Clone)]
pub(super) struct Blocks {
    /// The first [`BIN_COUNT`] are the anchors of the bins.
    blocks: Vec<Block>,
    /// The head of the list of unused slots.
    unused: u32,
}

impl Blocks {
    pub fn new() -> Self {
        let anchor = |bin| Block { previous: bin, next: bin, ..Block::default() };
        Self { blocks: (0..BIN_COUNT).map(anchor).collect(), unused: NONE }
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&Block> {
        self.blocks.get(index as usize)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: u32) -> Option<&mut Block> {
        self.blocks.get_mut(index as usize)
    }

    #[inline(always)]
    pub fn has_slot(&self) -> bool {
        self.unused != NONE
    }

    /// Takes an unused slot, which keeps its generation.
    #[inline(always)]
    pub fn take_slot(&mut self) -> u32 {
        if !self.has_slot() {
            self.add_slots();
        }
        let index = self.unused;
        self.unused = self[index].next;
        index
    }

    #[cold]
    fn add_slots(&mut self) {
        const BATCH: usize = 64;
        let count = self.blocks.len();
        if self.blocks.capacity() < count + BATCH {
            // Doubling would leave up to half of the host memory unused.
            self.blocks.reserve_exact(count / 4);
        }
        self.blocks.resize(count + BATCH, Block::default());
        for index in (count..count + BATCH).rev() {
            self.recycle(index as u32);
        }
    }

    /// Returns a slot that is in no ring.
    #[inline(always)]
    pub fn recycle(&mut self, index: u32) {
        let next = std::mem::replace(&mut self.unused, index);
        let block = &mut self[index];
        block.set_state(State::Anchor);
        block.next = next;
    }

    /// Starts the ring of a page, with one block that covers it. Returns the anchor.
    pub fn add_ring(&mut self, page: u32, size: u32) -> u32 {
        let (anchor, whole) = (self.take_slot(), self.take_slot());
        for (index, other, size) in [(anchor, whole, 0), (whole, anchor, size)] {
            let block = &mut self[index];
            (block.offset, block.size, block.page) = (0, size, page);
            (block.below, block.above) = (other, other);
        }
        anchor
    }

    /// The blocks of a ring that lie above `start`, up to the page's end.
    pub fn above(&self, start: u32) -> impl Iterator<Item = (u32, &Block)> {
        let mut index = start;
        std::iter::from_fn(move || {
            index = self[index].above;
            let block = &self[index];
            (!block.is(State::Anchor)).then_some((index, block))
        })
    }

    /// Cuts the first `size` words off a block. Returns them as a new block, with no state yet.
    #[inline(always)]
    pub fn split_front(&mut self, index: u32, size: u32) -> u32 {
        let front = self.take_slot();
        let rest = &mut self[index];
        let (offset, page, below) = (rest.offset, rest.page, rest.below);
        rest.offset += size;
        rest.size -= size;
        rest.below = front;
        self[below].above = front;
        let block = &mut self[front];
        (block.offset, block.size, block.page) = (offset, size, page);
        (block.below, block.above) = (below, index);
        front
    }

    /// Cuts a block down to `size` words. Returns the rest as a new block, with no state yet.
    pub fn split_back(&mut self, index: u32, size: u32) -> u32 {
        let other = self.split_front(index, size);
        self.swap_places(index, other);
        other
    }

    /// Extends a block over the one above it.
    #[inline(always)]
    pub fn absorb_above(&mut self, index: u32) {
        let gone = self[index].above;
        let Block { size, above, .. } = self[gone];
        self[index].size += size;
        self.link(index, above);
        self.recycle(gone);
    }

    /// Extends a block over the one below it.
    #[inline(always)]
    pub fn absorb_below(&mut self, index: u32) {
        let gone = self[index].below;
        let Block { size, below, .. } = self[gone];
        let block = &mut self[index];
        block.offset -= size;
        block.size += size;
        self.link(below, index);
        self.recycle(gone);
    }

    /// Gives each of two blocks the other's range. This is how a handle follows a move.
    #[inline(always)]
    pub fn swap_places(&mut self, first: u32, second: u32) {
        // If the two are neighbours, their links to each other turn around.
        let renamed = |index| match index {
            _ if index == first => second,
            _ if index == second => first,
            _ => index,
        };
        for (index, place) in [(first, self[second]), (second, self[first])] {
            let block = &mut self[index];
            (block.offset, block.size, block.page) = (place.offset, place.size, place.page);
            self.link(renamed(place.below), index);
            self.link(index, renamed(place.above));
        }
    }

    /// Hands a block's range to a new block, and takes its slot out of circulation.
    #[cold]
    pub fn retire(&mut self, index: u32) -> u32 {
        let heir = self.take_slot();
        let worn = self[index];
        self[heir] = Block { stamp: self[heir].stamp, ..worn };
        self.link(worn.below, heir);
        self.link(heir, worn.above);
        self[index].set_state(State::Anchor);
        heir
    }

    #[inline(always)]
    fn link(&mut self, below: u32, above: u32) {
        self[below].above = above;
        self[above].below = below;
    }
}

impl Index<u32> for Blocks {
    type Output = Block;

    #[inline(always)]
    fn index(&self, index: u32) -> &Block {
        &self.blocks[index as usize]
    }
}

impl IndexMut<u32> for Blocks {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut Block {
        &mut self.blocks[index as usize]
    }
}
