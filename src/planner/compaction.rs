//! Compaction: sliding the allocations of a page down, so that its holes join.

use std::collections::VecDeque;

use super::pass::{Amount, Pass};
use super::scope::{Progress, Scope, Surroundings};
use crate::LeftoverReason;
use crate::layout::{Cursor, Layout, Shape, State};

/// What compacting a page would do. Holes are in words.
#[derive(Default)]
pub(super) struct Forecast {
    pub allocations: u64,
    pub cost: Amount,
    pub largest_hole: u32,
    pub largest_hole_after: u32,
    /// Why a hole would stay apart from the others.
    pub obstacle: Option<LeftoverReason>,
}

impl Forecast {
    pub fn new(layout: &Layout, page: u32, pass: &Pass) -> Self {
        let mut forecast = Self::default();
        let mut end = 0;
        for (_, block) in layout.blocks_of(page) {
            if !block.is(State::Live) {
                forecast.largest_hole = forecast.largest_hole.max(block.size);
                continue;
            }
            forecast.allocations += 1;
            let lowered_end = layout.rules.shape_of(block).end_after(end);
            if lowered_end == block.end() {
                end = lowered_end;
            } else if let Some(obstacle) = pass.obstacle(block) {
                forecast.obstacle = Some(obstacle);
                forecast.largest_hole_after = forecast.largest_hole_after.max(block.offset - end);
                end = block.end();
            } else {
                forecast.cost = forecast.cost.plus(Amount::of(block));
                end = lowered_end;
            }
        }
        let tail = layout.pages()[page].size - end;
        forecast.largest_hole_after = forecast.largest_hole_after.max(tail);
        forecast
    }
}

/// The pages that are to be compacted, in order. They stay open meanwhile.
#[derive(Clone, Default)]
pub(super) struct Compactions(VecDeque<Compaction>);

#[derive(Clone, Copy)]
struct Compaction {
    /// The number of the page, which may be destroyed meanwhile.
    page: u64,
    cursor: Cursor,
    /// Where the last block ended when the page was queued. Stopping there keeps a caller who goes on
    /// filling the page from keeping this going.
    end: u32,
    /// It stops as soon as it has made a hole of this shape.
    wanted: Option<Shape>,
    /// The hole so far, which is reserved between passes so that allocations do not eat it.
    held: Option<u32>,
}

impl Compactions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, layout: &Layout, page: u32, wanted: Option<Shape>) {
        let last = layout.block(layout.last_block_of(page));
        let end = if last.is(State::Free) { last.offset } else { last.end() };
        let page = layout.pages()[page].number;
        self.0.push_back(Compaction { page, cursor: Cursor::default(), end, wanted, held: None });
    }

    /// Gives back the hole that is reserved. Returns whether there was one.
    pub fn withdraw(&mut self, layout: &mut Layout) -> bool {
        let held = self.0.front_mut().and_then(|compaction| compaction.held.take());
        held.map(|hole| layout.cancel_reservation(hole)).is_some()
    }

    /// Works through the queue, as far as the pass allows.
    pub fn advance(&mut self, scope: &mut Scope<impl Surroundings>) -> Progress {
        self.withdraw(scope.layout);
        while let Some(compaction) = self.0.front_mut() {
            if let Some(page) = scope.layout.pages().slot(compaction.page) {
                match scope.heap.prepare_copies_within(scope.layout.pages()[page].buffer) {
                    Ok(true) if compaction.advance(page, scope) == Progress::Done => {}
                    Ok(true) => return Progress::Paused,
                    Ok(false) => return Progress::Waiting,
                    Err(_) => scope.history_of(page).left = Some(LeftoverReason::OutOfMemory),
                }
            }
            self.0.pop_front();
        }
        Progress::Done
    }
}

impl Compaction {
    fn advance(&mut self, page: u32, scope: &mut Scope<impl Surroundings>) -> Progress {
        let mut index = scope.layout.resume(page, self.cursor);
        let (mut first, mut vacated_end) = (None, 0);
        let progress = loop {
            let block = *scope.layout.block(index);
            let is_enough =
                self.wanted.is_some_and(|shape| block.is(State::Free) && shape.fits(&block));
            if block.is(State::Sentinel) || block.offset >= self.end || is_enough {
                break Progress::Done;
            }
            let slides = block.is(State::Live)
                && block.offset >= self.cursor.offset
                && scope.pass.obstacle(&block).is_none()
                && scope.layout.room_below(&block) > 0;
            if !scope.layout.spend(1) || slides && !scope.pass.admits(Amount::of(&block)) {
                self.cursor.stop_at(index, &block);
                break Progress::Paused;
            }
            if slides {
                let relocation = scope.layout.slide_down(index);
                scope.record(relocation);
                (first, vacated_end) = (first.or(Some(relocation)), block.end());
            }
            index = scope.layout.block(index).above;
        };
        if let Some(first) = first {
            scope.layout.end_slides(first, vacated_end);
        }
        if progress == Progress::Paused && self.wanted.is_some() {
            let below = scope.layout.block(index).below;
            let whole = Shape { size: scope.layout.block(below).size, alignment: 1 };
            self.held = scope.layout.reserve_in(below, whole);
        }
        progress
    }
}
