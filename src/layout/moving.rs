//! The operations that change the place or size of an allocation.
//!
//! A move takes two steps: a `reserve` call sets a destination aside, and a later call either uses
//! it or cancels it. Each change returns a [`Relocation`], which the caller must pass on.

use super::Layout;
use super::block::{Attributes, Block, Flags, Shape, State};
use super::pages::Role;
use super::request::Request;

/// How many holes of a bin a brief search tries before it goes on to a larger bin.
const PROBES: usize = 4;

/// The record that an allocation has changed its place or size.
#[derive(Clone, Copy)]
#[must_use = "the core has to learn of every relocation"]
pub(crate) struct Relocation {
    pub index: u32,
    /// The allocation's block as it was before.
    pub old: Block,
}

/// Reserving destinations. Each of these calls returns the index of the reserved block.
impl Layout {
    /// Takes constant time, and may miss a hole that fits.
    pub fn reserve_quickly(&mut self, shape: Shape) -> Option<u32> {
        let quick = self.space.take_quick(shape).map(|(index, _)| index);
        let index = quick.or_else(|| self.space.take_hole(shape))?;
        Some(self.begin_reservation(index))
    }

    /// Finds room if any free range of an open page fits.
    pub fn reserve_thoroughly(&mut self, shape: Shape) -> Option<u32> {
        let hole = self.space.search(shape, PROBES).or_else(|| {
            self.space.drain_quick_lists();
            self.space.search(shape, usize::MAX)
        })?;
        Some(self.reserve_in_hole(hole, shape))
    }

    /// Takes one of the smallest holes that fit.
    #[inline(always)]
    pub fn reserve_tightly(&mut self, shape: Shape) -> Option<u32> {
        let hole = self.space.search_good_fit(shape)?;
        Some(self.reserve_in_hole(hole, shape))
    }

    /// Places one of a run of blocks that should stay neighbours: right above `previous` if there is
    /// room, or else where the `rest` of the run would fit too, or else anywhere.
    #[inline(always)]
    pub fn reserve_in_run(
        &mut self,
        shape: Shape,
        previous: Option<u32>,
        rest: u32,
    ) -> Option<u32> {
        let above = previous.map(|previous| self.block(previous).above);
        let hole = above
            .filter(|&above| self.block(above).is(State::Free) && shape.fits(self.block(above)))
            .or_else(|| self.space.search(Shape { size: rest, ..shape }, PROBES))
            .or_else(|| self.space.search(shape, PROBES))?;
        Some(self.reserve_in_hole(hole, shape))
    }

    /// Takes the start of the hole at the end of a page, which must be large enough.
    pub fn reserve_at_end(&mut self, page: u32, shape: Shape) -> u32 {
        let hole = self.space.last_block_of(page);
        assert!(self.block(hole).is(State::Free) && shape.fits(self.block(hole)));
        self.reserve_in_hole(hole, shape)
    }

    pub fn cancel_reservation(&mut self, index: u32) {
        self.end_reservation(index);
        self.space.release(index);
    }

    #[inline(always)]
    fn reserve_in_hole(&mut self, hole: u32, shape: Shape) -> u32 {
        let index = self.space.carve(hole, shape);
        self.begin_reservation(index)
    }

    #[inline(always)]
    fn begin_reservation(&mut self, index: u32) -> u32 {
        let block = &mut self.space.blocks[index];
        block.set_state(State::Reserved);
        self.reserved_size += u64::from(block.size);
        index
    }

    #[inline(always)]
    pub(super) fn end_reservation(&mut self, index: u32) {
        debug_assert!(self.block(index).is(State::Reserved));
        self.reserved_size -= u64::from(self.block(index).size);
    }

    /// Merges the small freed blocks with their neighbours, so that all free space is in holes.
    pub fn merge_free_space(&mut self) {
        self.space.drain_quick_lists();
    }

    /// Takes the holes of a closed page out of every search, and shows `visit` its allocations in
    /// address order, each with its index and shape.
    #[inline(always)]
    pub fn begin_emptying(&mut self, page: u32, mut visit: impl FnMut(u32, &Block, Shape)) {
        assert_eq!(self.space.pages[page].role, Role::Closed);
        self.space.unbin_holes(page, |index, block| {
            if block.is(State::Live) {
                visit(index, block, self.rules.shape_of(block));
            }
        });
    }
}

/// Changing places and sizes.
impl Layout {
    /// Moves an allocation into a reserved block, between frames. Its old range is free at once.
    #[inline(always)]
    pub fn relocate(&mut self, index: u32, destination: u32) -> Relocation {
        debug_assert!(self.pending.is_empty());
        let old = self.exchange(index, destination);
        self.vacate(old.page, old.offset, old.size);
        match self.space.pages[old.page].role {
            Role::Closed => self.space.release_unbinned(destination),
            _ => self.space.release(destination),
        }
        Relocation { index, old }
    }

    /// Gives an allocation the block that was reserved for `request`, and frees its old range.
    pub fn replace(&mut self, index: u32, destination: u32, request: Request) -> Relocation {
        let old = self.exchange(index, destination);
        self.give_up(destination);
        self.record_size(Relocation { index, old }, request)
    }

    /// Gives an allocation and a reserved block each other's ranges, and returns the old block.
    #[inline(always)]
    fn exchange(&mut self, index: u32, destination: u32) -> Block {
        let old = self.unbind(index);
        self.end_reservation(destination);
        self.space.blocks.swap_places(index, destination);
        old
    }

    /// Returns the block of an allocation that is about to move. What the caller may have kept is
    /// its old location, so it is no longer bound.
    #[inline(always)]
    fn unbind(&mut self, index: u32) -> Block {
        debug_assert!(!self.block(index).has(Flags::PINNED));
        if self.block(index).has(Flags::BOUND) {
            self.store_flag(index, Flags::BOUND, false);
            self.space.pages[self.space.blocks[index].page].count(Flags::BOUND, -1);
        }
        self.space.blocks[index]
    }

    /// Changes the size of an allocation where it lies, if the hole above it allows.
    pub fn resize_in_place(&mut self, index: u32, request: Request) -> Option<Relocation> {
        let (old, size) = (self.space.blocks[index], request.shape.size);
        if size < old.size {
            let rest = self.space.blocks.split_back(index, size);
            self.give_up(rest);
        } else if size > old.size {
            // The room may be any run of holes and blocks in quick lists.
            if self.space.blocks.above(index).take(2).any(|(_, block)| block.is(State::Quick)) {
                self.space.drain_quick_lists();
            }
            let hole = self.block(index).above;
            let extra = Shape { size: size - old.size, alignment: 1 };
            if !self.block(hole).is(State::Free) || !extra.fits(self.block(hole)) {
                return None;
            }
            self.space.carve(hole, extra);
            self.space.blocks.absorb_above(index);
        }
        Some(self.record_size(Relocation { index, old }, request))
    }

    fn record_size(&mut self, relocation: Relocation, request: Request) -> Relocation {
        let block = &mut self.space.blocks[relocation.index];
        block.make_live(Attributes { flags: block.attributes().flags, ..request.attributes });
        self.freed.add(relocation.old.requested());
        self.allocated.add(request.size());
        relocation
    }

    /// The lowest block of a page. Following `above` from it ends at a [`State::Sentinel`].
    pub fn first_block_of(&self, page: u32) -> u32 {
        self.block(self.space.pages[page].sentinel).above
    }

    /// How many words an allocation can slide into the hole below it.
    pub fn room_below(&self, block: &Block) -> u32 {
        let hole = self.block(block.below);
        let room = hole.size.saturating_sub(self.rules.shape_of(block).gap(hole.offset));
        if hole.is(State::Free) { room } else { 0 }
    }

    /// Slides an allocation down by its [`room_below`](Self::room_below). The next slide usually
    /// fills what this one leaves, so a series of them ends with [`end_slides`](Self::end_slides).
    pub fn slide_down(&mut self, index: u32) -> Relocation {
        let old = self.unbind(index);
        debug_assert!(self.room_below(&old) > 0);
        let gap = self.block(old.below).size - self.room_below(&old);
        let space = &mut self.space;
        space.bins.remove(&mut space.blocks, old.below);
        if gap > 0 {
            let skipped = space.blocks.split_front(old.below, gap);
            space.add_to_bin(skipped);
        }
        space.blocks.absorb_below(index);
        let rest = space.blocks.split_back(index, old.size);
        space.merge(rest);
        Relocation { index, old }
    }

    /// Vacates what a series of slides has left free, from the `first` of them up to offset `end`.
    pub fn end_slides(&mut self, first: Relocation, end: u32) {
        let mut block = *self.block(self.block(first.index).above);
        while !block.is(State::Sentinel) && block.offset < end {
            let (from, to) = (block.offset.max(first.old.offset), block.end().min(end));
            if block.is(State::Free) && from < to {
                self.vacate(block.page, from, to - from);
            }
            block = *self.block(block.above);
        }
    }
}
