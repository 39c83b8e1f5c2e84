//! The table of a pool's blocks, which tile its pages and are linked in address order.

use std::ops::{Index, IndexMut};

use super::block::{Block, NONE, State};

/// Copying a large table to grow it would stall. glibc grows an allocation that has a mapping of its
/// own without copying, and gives one to a request of [`MAPPED_BYTES`], which none of its free space
/// is likely to hold. So a table asks for that much for a moment, when it reaches this many blocks.
const REMAPPED_BLOCKS: usize = 8 << 10;
const MAPPED_BYTES: usize = 1 << 30;

/// A place in a walk over a page that takes several calls, between which the page may change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    /// The walk is done with what lies below this offset.
    pub offset: u32,
    /// The block that it stopped at, which may since have gone.
    index: u32,
}

impl Cursor {
    /// Stops a walk before a block. One that had to start again loses none of its progress.
    pub fn stop_at(&mut self, index: u32, block: &Block) {
        *self = Self { offset: self.offset.max(block.offset), index };
    }
}

#[derive(Clone)]
pub(super) struct Blocks {
    blocks: Vec<Block>,
    /// The head of the list of unused slots.
    unused: u32,
    /// The stamp of a new slot. It is later than those of all slots that [`trim`](Self::trim) dropped.
    first_stamp: u32,
    /// The allocations that the caller has looked up, and that are not marked as bound yet.
    #[cfg(feature = "gpu")]
    pub looked_up: super::bits::Bits,
}

impl Blocks {
    /// Starts with `sentinels` blocks, each of which heads an empty circular list.
    pub fn new(sentinels: u32) -> Self {
        let sentinel = |bin| Block { previous: bin, next: bin, ..Block::default() };
        Self {
            blocks: (0..sentinels).map(sentinel).collect(),
            unused: NONE,
            first_stamp: 0,
            #[cfg(feature = "gpu")]
            looked_up: Default::default(),
        }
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

    /// The slot that is taken next. After [`trim`](Self::trim) it is the lowest.
    pub fn next_slot(&self) -> Option<u32> {
        self.has_slot().then_some(self.unused)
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
            let capacity = count + count / 4;
            if cfg!(target_env = "gnu")
                && (self.blocks.capacity()..capacity).contains(&REMAPPED_BLOCKS)
            {
                // None of it is touched, and without it the table is only slower to grow.
                _ = self.blocks.try_reserve_exact(MAPPED_BYTES / size_of::<Block>());
                self.blocks.shrink_to(capacity);
            }
            self.blocks.reserve_exact(capacity - count);
        }
        self.blocks.resize(count + BATCH, Block { stamp: self.first_stamp, ..Block::default() });
        #[cfg(feature = "gpu")]
        self.looked_up.grow(count + BATCH);
        for index in (count..count + BATCH).rev() {
            self.recycle(index as u32);
        }
    }

    /// Gives back the memory of the unused slots at the end of the table. Returns its new length.
    pub fn trim(&mut self) -> usize {
        let mut is_unused = vec![false; self.blocks.len()];
        while self.has_slot() {
            is_unused[self.take_slot() as usize] = true;
        }
        // A slot that is half worn out stays, or every new one would start like that.
        while let Some(last) = self.blocks.last().filter(|last| last.stamp < 1 << 31)
            && is_unused[self.blocks.len() - 1]
        {
            self.first_stamp = self.first_stamp.max(last.stamp);
            self.blocks.pop();
        }
        self.blocks.shrink_to_fit();
        (0..self.blocks.len())
            .rev()
            .filter(|&index| is_unused[index])
            .for_each(|index| self.recycle(index as u32));
        self.blocks.len()
    }

    /// The block from which a walk over the page with this `sentinel` goes on.
    pub fn resume(&self, sentinel: u32, cursor: Cursor) -> u32 {
        let is_usable = self.get(cursor.index).is_some_and(|block| {
            let is_range = !block.is(State::Sentinel) && !block.is(State::Failed);
            is_range && block.page == self[sentinel].page && block.offset <= cursor.offset
        });
        if is_usable { cursor.index } else { self[sentinel].above }
    }

    /// Returns a slot that is in no list.
    #[inline(always)]
    pub fn recycle(&mut self, index: u32) {
        let next = std::mem::replace(&mut self.unused, index);
        let block = &mut self[index];
        block.set_state(State::Sentinel);
        block.next = next;
    }

    /// Starts the list of a page, with one block that covers it. Returns the sentinel.
    pub fn add_page(&mut self, page: u32, size: u32) -> u32 {
        let (sentinel, whole) = (self.take_slot(), self.take_slot());
        for (index, other, size) in [(sentinel, whole, 0), (whole, sentinel, size)] {
            let block = &mut self[index];
            (block.offset, block.size, block.page) = (0, size, page);
            (block.below, block.above) = (other, other);
        }
        sentinel
    }

    /// The blocks that lie above `start`, up to the end of its page.
    pub fn above(&self, start: u32) -> impl Iterator<Item = (u32, &Block)> {
        let mut index = start;
        std::iter::from_fn(move || {
            index = self[index].above;
            let block = &self[index];
            (!block.is(State::Sentinel)).then_some((index, block))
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

    /// Hands a block's range to a new block, which it returns, and leaves the old slot unused.
    #[cold]
    pub fn retire(&mut self, index: u32) -> u32 {
        let successor = self.take_slot();
        let old = self[index];
        self[successor] = Block { stamp: self[successor].stamp, ..old };
        self.link(old.below, successor);
        self.link(successor, old.above);
        self[index].set_state(State::Sentinel);
        successor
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
