//! Compaction: sliding the allocations of a page down, so that its holes join.

use std::collections::VecDeque;

use super::pass::{Amount, Pass};
use super::scope::{Progress, Scope, Surroundings};
use crate::LeftoverReason;
use crate::layout::{Layout, State};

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
    /// What lies below this offset is done.
    cursor: u32,
    /// The index and stamp of the last block moved, from which to go on if it is still there.
    last: Option<(u32, u32)>,
    /// The moves left, so that a caller who keeps filling the page cannot keep this going.
    quota: usize,
}

impl Compactions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, layout: &Layout, page: u32) {
        let quota = layout.live_blocks_of(page).count();
        self.0.push_back(Compaction {
            page: layout.pages()[page].number,
            cursor: 0,
            last: None,
            quota,
        });
    }

    /// Works through the queue, as far as the pass allows.
    pub fn advance(&mut self, scope: &mut Scope<impl Surroundings>) -> Progress {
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
        let resume = self.last.and_then(|(index, stamp)| {
            let block = scope.layout.block(index);
            let is_there = block.stamp == stamp && block.page == page && block.offset < self.cursor;
            is_there.then_some(block.above)
        });
        let mut index = resume.unwrap_or_else(|| scope.layout.first_block_of(page));
        let (mut progress, mut first) = (Progress::Done, None);
        while self.quota > 0 && !scope.layout.block(index).is(State::Sentinel) {
            let block = *scope.layout.block(index);
            if block.is(State::Live)
                && block.offset >= self.cursor
                && scope.pass.obstacle(&block).is_none()
                && scope.layout.room_below(&block) > 0
            {
                if !scope.pass.admits(Amount::of(&block)) {
                    progress = Progress::Paused;
                    break;
                }
                let relocation = scope.layout.slide_down(index);
                scope.record(relocation);
                first = first.or(Some(relocation));
                (self.cursor, self.last) = (block.end(), Some((index, block.stamp)));
                self.quota -= 1;
            }
            index = scope.layout.block(index).above;
        }
        if let Some(first) = first {
            scope.layout.end_slides(first, self.cursor);
        }
        progress
    }
}
