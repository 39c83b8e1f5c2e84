//! The operations that change the place or size of an allocation.
//!
//! A move takes two steps: a `reserve` call sets a destination aside, and a later call either uses
//! it or cancels it. Each change returns a [`Relocation`], which the caller must pass on.

use super::Layout;
use super::block::{Attributes, Block, Flags, Shape, State};
use super::blocks::Cursor;
use super::pages::Role;
use super::request::Request;

/// How many holes that do not fit a search passes over: a brief one, one for the destination of a
/// move where there is effort to spare, and the last one before a pool grows.
const FEW_MISFITS: u32 = 4;
const SOME_MISFITS: u32 = 32;
const MANY_MISFITS: u32 = 512;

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

    /// Finds room in an open page, unless it hides among hundreds of holes of about its size.
    pub fn reserve_thoroughly(&mut self, shape: Shape) -> Option<u32> {
        let hole = self.space.search(shape, FEW_MISFITS).or_else(|| {
            self.space.drain_quick_lists();
            self.space.continue_reopening();
            self.space.search(shape, MANY_MISFITS)
        })?;
        Some(self.reserve_in_hole(hole, shape))
    }

    /// Takes one of the smallest holes that fit.
    #[inline(always)]
    pub fn reserve_tightly(&mut self, shape: Shape) -> Option<u32> {
        let misfits =
            if self.space.effort > super::EFFORT_OF_A_CALL { SOME_MISFITS } else { FEW_MISFITS };
        let hole = self.space.search_good_fit(shape, misfits)?;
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
            .or_else(|| self.space.search(Shape { size: rest, ..shape }, FEW_MISFITS))
            .or_else(|| self.space.search(shape, FEW_MISFITS))?;
        Some(self.reserve_in_hole(hole, shape))
    }

    /// Takes the start of a hole that has `room` more words, into which the block can grow later.
    pub fn reserve_with_room(&mut self, shape: Shape, room: u32) -> Option<u32> {
        let hole = self
            .space
            .search(Shape { size: shape.size.saturating_add(room), ..shape }, FEW_MISFITS)?;
        Some(self.reserve_in_hole(hole, shape))
    }

    /// Takes the start of a block, if that is a hole that fits.
    pub fn reserve_in(&mut self, index: u32, shape: Shape) -> Option<u32> {
        let fits = self.block(index).is(State::Free) && shape.fits(self.block(index));
        fits.then(|| self.reserve_in_hole(index, shape))
    }

    /// Takes the start of the hole at the end of a page, which must be large enough.
    pub fn reserve_at_end(&mut self, page: u32, shape: Shape) -> u32 {
        self.reserve_in(self.last_block_of(page), shape).expect("the end of the page has room")
    }

    pub fn last_block_of(&self, page: u32) -> u32 {
        self.space.last_block_of(page)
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

    /// Puts the free space of the open pages into holes. Returns false if the effort ran out.
    pub fn merge_free_space(&mut self) -> bool {
        self.space.drain_quick_lists();
        self.space.continue_reopening();
        self.space.reopening.is_empty()
    }

    /// Walks over a closed page from `cursor`, and takes its holes out of every search. It shows
    /// `visit` each allocation with its index and shape, until that declines one or the effort runs
    /// out. Returns whether the walk has reached the end of the page.
    #[inline(always)]
    pub fn list_for_emptying(
        &mut self,
        page: u32,
        cursor: &mut Cursor,
        mut visit: impl FnMut(u32, &Block, Shape) -> bool,
    ) -> bool {
        assert_eq!(self.space.pages[page].role, Role::Closed);
        self.space.join_vacated_below(self.resume(page, *cursor));
        self.space.walk(page, cursor, |space, index| {
            let block = &space.blocks[index];
            if block.is(State::Live) {
                return visit(index, block, self.rules.shape_of(block));
            } else if block.is(State::Free) {
                space.bins.remove(&mut space.blocks, index);
                space.blocks[index].set_state(State::Unbinned);
            }
            true
        })
    }
}

/// Changing places and sizes.
impl Layout {
    /// Moves an allocation into a reserved block, between frames. Its old range is free at once.
    #[inline(always)]
    pub fn relocate(&mut self, index: u32, destination: u32) -> Relocation {
        debug_assert!(self.pending_count() == 0);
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

    /// The block from which a walk over a page goes on. Following `above` from it ends at a
    /// [`State::Sentinel`].
    pub fn resume(&self, page: u32, cursor: Cursor) -> u32 {
        self.space.blocks.resume(self.space.pages[page].sentinel, cursor)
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
