//! A block: one range of a page, and what it is used for.

use bytemuck::{Pod, Zeroable};

use crate::span::bytes;

/// Stands for no block. Block 0 is the sentinel of a bin, so it is never a range.
pub(crate) const NONE: u32 = 0;

/// What a block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// It is not a range, but the head of a bin's or a page's list, or an unused slot.
    Sentinel,
    /// It is a hole, and is in a bin.
    Free,
    /// It is an allocation.
    Live,
    /// It was freed, but recorded commands may still use it.
    Pending,
    /// It is free and in a quick list, and has not been merged with its neighbours.
    Quick,
    /// It is kept as the destination of a move.
    Reserved,
    /// It was an allocation in a page that turned out not to exist.
    Failed,
    /// It is free, but neither merged nor in a bin, because its page is about to be destroyed.
    Unbinned,
}

const STATE_BITS: u32 = 3;
const STATE_MASK: u32 = (1 << STATE_BITS) - 1;

/// A range of a page, in words. It takes half a cache line.
///
/// A higher alignment would make Rust copy the table of blocks whenever it grows.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(16))]
pub(crate) struct Block {
    /// A generation in the high bits and a [`State`] in the low ones, so that one comparison checks
    /// a handle.
    pub stamp: u32,
    pub offset: u32,
    pub size: u32,
    /// The slot of its page.
    pub page: u32,
    /// Its neighbours by address, in a circular list through the page's sentinel.
    pub below: u32,
    pub above: u32,
    /// Its neighbours in a bin or a quick list. A live block is in neither, and keeps its
    /// [`Attributes`] here.
    pub(super) previous: u32,
    pub(super) next: u32,
}

impl Block {
    #[inline(always)]
    pub fn is(&self, state: State) -> bool {
        self.stamp & STATE_MASK == state as u32
    }

    #[inline(always)]
    pub(super) fn set_state(&mut self, state: State) {
        self.stamp = with_state(self.stamp, state);
    }

    #[inline(always)]
    pub fn end(&self) -> u32 {
        self.offset + self.size
    }

    /// Makes every handle to this block stale. Returns false if it has no generation left, in
    /// which case it must never be live again.
    #[inline(always)]
    pub(super) fn advance_generation(&mut self) -> bool {
        self.stamp += 1 << STATE_BITS;
        self.stamp < !STATE_MASK
    }

    /// Turns the block into an allocation, and returns the stamp for its handle.
    #[inline(always)]
    pub(super) fn make_live(&mut self, attributes: Attributes) -> u32 {
        self.set_state(State::Live);
        [self.previous, self.next] = bytemuck::cast(attributes);
        self.stamp
    }

    #[inline(always)]
    pub fn attributes(&self) -> Attributes {
        debug_assert!(self.is(State::Live));
        bytemuck::cast([self.previous, self.next])
    }

    /// The bytes that the allocation asked for.
    #[inline(always)]
    pub fn requested(&self) -> u64 {
        bytes(self.size) - u64::from(self.attributes().padding)
    }

    /// Whether the allocation has any of `flags`.
    #[inline(always)]
    pub fn has(&self, flags: Flags) -> bool {
        self.attributes().flags.intersects(flags)
    }
}

#[inline(always)]
pub(super) fn with_state(stamp: u32, state: State) -> u32 {
    (stamp & !STATE_MASK) + state as u32
}

/// What an allocation remembers of its request.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Attributes {
    pub flags: Flags,
    /// The base-2 logarithm of its alignment in bytes.
    pub alignment_log2: u8,
    /// The bytes by which its block exceeds the request.
    pub padding: u16,
    /// Its stride in bytes, or 0 if it has none.
    pub stride: u32,
}

impl Attributes {
    /// Wherever the allocation goes, its offset is a multiple of this many bytes.
    #[inline]
    pub fn offset_multiple(self) -> u64 {
        common_multiple(1 << self.alignment_log2, self.stride.into())
    }
}

/// The least common multiple of a power of two and a stride.
#[inline]
pub(super) fn common_multiple(alignment: u64, stride: u64) -> u64 {
    match stride {
        0 => alignment,
        _ => stride << alignment.trailing_zeros().saturating_sub(stride.trailing_zeros()),
    }
}

bitflags::bitflags! {
    /// The yes-or-no settings of an allocation.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    #[repr(transparent)]
    pub(crate) struct Flags: u8 {
        const PINNED = 1;
        const VOLATILE = 1 << 1;
        const DEDICATED = 1 << 2;
        /// It has an entry in the table of tags.
        const TAGGED = 1 << 3;
        /// Its stride is the size of the element type of its data, and follows that in `replace`.
        const INFERRED_STRIDE = 1 << 4;
        /// The caller may have kept its present location, so `defragment` must leave it there.
        const BOUND = 1 << 5;
        /// It is or was in a table, which has to learn when it moves or is freed.
        const IN_TABLE = 1 << 6;
    }
}

/// What a block needs of a hole, in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub size: u32,
    /// The offset must be a multiple of this, which need not be a power of two. It is 1 if every
    /// offset in the pool will do.
    pub alignment: u32,
}

impl Shape {
    /// The words to skip from `offset` to the first one that is aligned.
    #[inline]
    pub fn gap(self, offset: u32) -> u32 {
        match self.alignment {
            1 => 0,
            power if power & (power - 1) == 0 => offset.wrapping_neg() & (power - 1),
            other => offset.checked_sub(1).map_or(0, |before| other - 1 - before % other),
        }
    }

    /// Where the block ends if it is placed as soon as possible after `offset`.
    #[inline]
    pub fn end_after(self, offset: u32) -> u32 {
        offset + self.gap(offset) + self.size
    }

    #[inline]
    pub fn fits(self, hole: &Block) -> bool {
        u64::from(self.size) + u64::from(self.gap(hole.offset)) <= u64::from(hole.size)
    }
}
