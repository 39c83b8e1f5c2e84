//! Finding destinations for the contents of closed pages, before any of it moves.
//!
//! A page is emptied only if all of it has a place, so that no copy is made in vain.

use super::pass::{Amount, Pass};
use crate::layout::{Block, Cursor, Layout, NONE, Role, Shape};
use crate::{Allocation, LeftoverReason};

/// The fewest blocks of one shape that are worth putting in order.
const MIN_REORDERED: usize = 16;

/// A move that is yet to be made, with what the allocation was like when it was planned.
#[derive(Clone, Copy)]
pub(super) struct PlannedMove {
    pub index: u32,
    stamp: u32,
    offset: u32,
    pub shape: Shape,
    /// A reserved block, or [`NONE`].
    pub destination: u32,
}

impl PlannedMove {
    /// The allocation's block, if the caller has left it alone since it was planned out of `page`.
    #[inline]
    pub fn unchanged_block(self, layout: &Layout, page: Option<u32>) -> Option<&Block> {
        let allocation = Allocation { pool: layout.id, index: self.index, stamp: self.stamp };
        layout.resolve(allocation).ok().filter(|block| {
            (Some(block.page), block.offset, block.size) == (page, self.offset, self.shape.size)
        })
    }
}

/// Gives back the destinations of planned moves.
pub(super) fn cancel(layout: &mut Layout, moves: &mut [PlannedMove]) {
    for planned in moves.iter_mut().filter(|planned| planned.destination != NONE) {
        layout.cancel_reservation(std::mem::replace(&mut planned.destination, NONE));
    }
}

/// The allocations of a closed page, while destinations are being found for them.
pub(super) struct Draft {
    pub page: u32,
    /// The moves in address order.
    pub moves: Vec<PlannedMove>,
    pub amount: Amount,
    /// Why the page cannot be emptied.
    pub failure: Option<LeftoverReason>,
    /// Where the rest of the page starts, if the draft is only a piece of it.
    pub rest: Option<Cursor>,
}

impl Draft {
    /// Lists the allocations from `cursor` on, until they reach `count` or `size` words.
    pub fn new(
        layout: &mut Layout,
        page: u32,
        pass: &Pass,
        mut cursor: Cursor,
        count: u64,
        size: u64,
    ) -> Self {
        let mut moves = Vec::with_capacity(256);
        let (mut amount, mut failure) = (Amount::default(), None);
        let mut listed = 0;
        let is_whole = layout.list_for_emptying(page, &mut cursor, |index, block, shape| {
            if amount.moves == count || listed >= size {
                return false;
            }
            listed += u64::from(shape.size);
            let Block { stamp, offset, .. } = *block;
            moves.push(PlannedMove { index, stamp, offset, shape, destination: NONE });
            amount = amount.plus(Amount::of(block));
            failure = failure.or(pass.obstacle(block));
            true
        });
        Self { page, moves, amount, failure, rest: (!is_whole).then_some(cursor) }
    }

    /// The moves that have no destination.
    pub fn unplaced(&mut self) -> impl Iterator<Item = &mut PlannedMove> {
        self.moves.iter_mut().filter(|planned| planned.destination == NONE)
    }
}

/// Whether the open pages have twice the room that the closed ones need.
pub(super) fn has_ample_room(layout: &Layout) -> bool {
    let (mut room, mut needed) = (0, 0);
    for (_, page) in layout.pages().iter() {
        match page.role {
            Role::Open => room += u64::from(page.free()),
            Role::Closed => needed += u64::from(page.used),
            _ => {}
        }
    }
    room >= 2 * needed
}

/// Places each run of neighbours in one hole where one is large enough, so that their copies merge.
/// If anything is left over, undoes it all and returns false.
pub(super) fn place_in_order(layout: &mut Layout, drafts: &mut [Draft]) -> bool {
    let touch = |low: &PlannedMove, high: &PlannedMove| low.offset + low.shape.size == high.offset;
    let mut runs = drafts.iter_mut().flat_map(|draft| draft.moves.chunk_by_mut(touch));
    let placed = runs.all(|run| {
        let mut rest: u32 = run.iter().map(|planned| planned.shape.size).sum();
        let mut previous = None;
        run.iter_mut().all(|planned| {
            previous = layout.reserve_in_run(planned.shape, previous, rest);
            planned.destination = previous.unwrap_or(NONE);
            rest -= planned.shape.size;
            previous.is_some()
        })
    });
    if !placed {
        drafts.iter_mut().for_each(|draft| cancel(layout, &mut draft.moves));
    }
    placed
}

/// One planned move of one draft, in the order of placing.
#[derive(Clone, Copy)]
struct Entry {
    shape: Shape,
    draft: u32,
    at: u32,
}

impl Entry {
    fn planned(self, drafts: &mut [Draft]) -> &mut PlannedMove {
        &mut drafts[self.draft as usize].moves[self.at as usize]
    }
}

/// Places by best fit, the largest first, which packs tightest. Calls `unplaced` for what fits
/// nowhere.
pub(super) fn place_largest_first(
    layout: &mut Layout,
    drafts: &mut [Draft],
    mut unplaced: impl FnMut(&mut Layout, &mut Draft),
) {
    let mut order = Vec::with_capacity(drafts.iter().map(|draft| draft.moves.len()).sum());
    for (draft, Draft { moves, .. }) in (0..).zip(&*drafts) {
        order.extend((0..).zip(moves).map(|(at, one)| Entry { shape: one.shape, draft, at }));
    }
    radsort::sort_by_key(&mut order, |entry| !entry.shape.size);
    let mut destinations = Vec::new();
    for alike in order.chunk_by(|first, second| first.shape == second.shape) {
        for entry in alike {
            let draft = &mut drafts[entry.draft as usize];
            if draft.failure.is_none() {
                match layout.reserve_tightly(entry.shape) {
                    Some(index) => draft.moves[entry.at as usize].destination = index,
                    None => unplaced(layout, draft),
                }
            }
        }
        if alike.len() < MIN_REORDERED {
            continue;
        }
        // Blocks of one shape can trade destinations for free. In address order at both ends, their
        // copies join few pairs of pages, and neighbours that share a hole stay neighbours.
        let placed = alike.iter().map(|entry| entry.planned(drafts).destination);
        destinations.extend(placed.filter(|&index| index != NONE).map(|index| {
            let Block { page, offset, .. } = *layout.block(index);
            ((u64::from(page) << 32) + u64::from(offset), index)
        }));
        destinations.sort_unstable_by_key(|&(position, _)| position);
        let mut sorted = destinations.drain(..);
        for entry in alike {
            let planned = entry.planned(drafts);
            if planned.destination != NONE {
                planned.destination = sorted.next().map_or(NONE, |(_, index)| index);
            }
        }
    }
}
