//! Quick lists: small freed blocks, kept by exact size and unmerged.
//!
//! Reusing one touches none of its neighbours, which in a large pool are cache misses.

use super::block::{Block, NONE, Shape, State};
use super::blocks::Blocks;

/// The largest size kept, in words.
const MAX_SIZE: u32 = 1024;
const LIST_COUNT: usize = MAX_SIZE as usize;

/// What a block adds to the load beyond its size, since even a tiny one splits a hole.
const BLOCK_LOAD: u32 = 64;
/// The load at which the lists are emptied.
const MAX_LOAD: u64 = 1 << 21;
/// They are also emptied at this many blocks, which bounds the time that emptying takes.
const MAX_COUNT: u32 = 6144;

#[derive(Clone)]
pub(super) struct QuickLists {
    heads: [u32; LIST_COUNT],
    /// One bit for each list that may have a block.
    touched: [u64; LIST_COUNT / 64],
    /// The size of the listed blocks in words, plus [`BLOCK_LOAD`] for each.
    load: u32,
    max_load: u32,
    pub count: u32,
}

#[inline(always)]
fn list_of(size: u32) -> usize {
    size as usize % LIST_COUNT
}

impl QuickLists {
    pub fn new() -> Self {
        Self {
            heads: [NONE; LIST_COUNT],
            touched: [0; LIST_COUNT / 64],
            load: 0,
            max_load: 0,
            count: 0,
        }
    }

    #[inline(always)]
    pub fn accepts(size: u32) -> bool {
        size <= MAX_SIZE
    }

    /// Limits the lists to a small share of a pool of `capacity` words, as unmerged blocks
    /// splinter it.
    pub fn scale_to(&mut self, capacity: u64) {
        self.max_load = (capacity / 8).min(MAX_LOAD) as u32;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.load == 0
    }

    #[inline(always)]
    pub fn is_overloaded(&self) -> bool {
        self.load > self.max_load || self.count > MAX_COUNT
    }

    #[inline(always)]
    pub fn push(&mut self, blocks: &mut Blocks, index: u32) {
        let block = &mut blocks[index];
        let list = list_of(block.size);
        block.set_state(State::Quick);
        block.next = std::mem::replace(&mut self.heads[list], index);
        self.touched[list / 64] |= 1 << (list % 64);
        self.count += 1;
        self.load += block.size + BLOCK_LOAD;
    }

    /// Takes a block of exactly this shape, if the newest of its size is one.
    #[inline(always)]
    pub fn pop<'a>(
        &mut self,
        blocks: &'a mut Blocks,
        shape: Shape,
    ) -> Option<(u32, &'a mut Block)> {
        if !Self::accepts(shape.size) {
            return None;
        }
        let index = self.heads[list_of(shape.size)];
        let block = &mut blocks[index];
        if index == NONE || shape.gap(block.offset) != 0 {
            return None;
        }
        self.heads[list_of(shape.size)] = block.next;
        self.count -= 1;
        self.load -= shape.size + BLOCK_LOAD;
        Some((index, block))
    }

    /// Detaches one whole list and returns its head. Call it until there is none.
    pub fn take_list(&mut self) -> Option<u32> {
        (self.load, self.count) = (0, 0);
        let word = self.touched.iter().position(|&bits| bits != 0)?;
        let bit = self.touched[word].trailing_zeros() as usize;
        self.touched[word] -= 1 << bit;
        Some(std::mem::replace(&mut self.heads[word * 64 + bit], NONE))
    }
}
