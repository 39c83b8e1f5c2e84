//! Compaction: sliding the allocations of a page down, so that its holes join.

use super::job::{Job, Progress};
use super::pass::{Amount, Pass};
use crate::LeftoverReason;
use crate::backing::Backing;
use crate::handle::PageKey;
use crate::virtual_heap::blocks::{Block, State};
use crate::virtual_heap::lifecycle::Context;
use crate::virtual_heap::pool::PoolState;
use crate::virtual_heap::request::Traits;

/// A page that is being compacted. It stays open meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    page: PageKey,
    /// What lies below this offset is done.
    cursor: u32,
    /// The index and stamp of the last block moved, from which to go on if it is still there.
    last: Option<(u32, u32)>,
    /// The moves left. A caller who keeps filling the page cannot keep the slide going.
    quota: usize,
}

/// What compacting a page would do. Holes are in words.
#[derive(Default)]
pub(super) struct Forecast {
    pub allocations: u64,
    /// The bytes copied, and the allocations moved.
    pub bytes: u64,
    pub moves: u64,
    pub largest_hole: u32,
    pub largest_hole_after: u32,
    /// Why a hole would stay apart from the others.
    pub obstacle: Option<LeftoverReason>,
}

impl PoolState {
    pub(super) fn forecast(&self, page: u32, pass: &Pass) -> Forecast {
        let mut forecast = Forecast::default();
        let mut end = 0;
        for (_, block) in self.space.blocks_of(page) {
            if !block.is(State::Live) {
                forecast.largest_hole = forecast.largest_hole.max(block.size);
                continue;
            }
            forecast.allocations += 1;
            let lowest = end + self.rules.shape_of(block).gap(end);
            if lowest == block.offset {
                end = block.end();
            } else if pass.can_move(block) {
                forecast.bytes += Amount::of(block).bytes;
                forecast.moves += 1;
                end = lowest + block.size;
            } else {
                forecast.obstacle = Some(obstacle(block));
                forecast.largest_hole_after = forecast.largest_hole_after.max(block.offset - end);
                end = block.end();
            }
        }
        let tail = self.space.pages[page].size - end;
        forecast.largest_hole_after = forecast.largest_hole_after.max(tail);
        forecast
    }

    pub(super) fn queue_slide(&mut self, page: u32) {
        self.defragmenter.slides.push_back(Slide {
            page: self.space.pages[page].key,
            cursor: 0,
            last: None,
            quota: self.space.live_blocks_of(page).count(),
        });
    }

    /// Works through the queued slides.
    pub(super) fn compact(
        &mut self,
        job: &mut Job,
        pass: &mut Pass,
        context: &mut Context,
    ) -> Progress {
        while let Some(mut slide) = self.defragmenter.slides.front().copied() {
            if let Some(page) = self.space.pages.slot(slide.page) {
                let progress =
                    match context.backing.prepare_copies_within(self.space.pages[page].buffer) {
                        Ok(true) => self.slide(page, &mut slide, pass, context.backing),
                        Ok(false) => job.wait(),
                        Err(_) => {
                            self.space.pages[page].marks.left = Some(LeftoverReason::OutOfMemory);
                            Progress::Done
                        }
                    };
                if progress == Progress::Paused {
                    self.defragmenter.slides[0] = slide;
                    return progress;
                }
            }
            self.defragmenter.slides.pop_front();
        }
        Progress::Done
    }

    fn slide(
        &mut self,
        page: u32,
        slide: &mut Slide,
        pass: &mut Pass,
        backing: &mut dyn Backing,
    ) -> Progress {
        let still_there = |&(index, stamp): &(u32, u32)| {
            let block = &self.space.blocks[index];
            block.stamp == stamp && block.page == page && block.offset < slide.cursor
        };
        let anchor = self.space.pages[page].anchor;
        let start = slide.last.filter(still_there).map_or(anchor, |(index, _)| index);

        let mut progress = Progress::Done;
        let mut first_vacated = None;
        let mut index = self.space.blocks[start].above;
        while index != anchor && slide.quota > 0 {
            let old = self.space.blocks[index];
            let eligible = old.is(State::Live) && old.offset >= slide.cursor && pass.can_move(&old);
            if let Some(distance) = eligible.then(|| self.room_below(&old)).flatten() {
                if !pass.admits(Amount::of(&old)) {
                    progress = Progress::Paused;
                    break;
                }
                self.lower(index, distance);
                pass.record(Amount::of(&old), self.carry(index, &old, backing));
                first_vacated.get_or_insert((index, old.offset));
                slide.cursor = old.end();
                slide.last = Some((index, old.stamp));
                slide.quota -= 1;
            }
            index = self.space.blocks[index].above;
        }
        if let Some((first, from)) = first_vacated {
            self.vacate_holes(first, from, slide.cursor, backing);
        }
        progress
    }

    /// How far a live block can slide into the hole below it.
    fn room_below(&self, block: &Block) -> Option<u32> {
        let hole = &self.space.blocks[block.below];
        let distance = hole.size.saturating_sub(self.rules.shape_of(block).gap(hole.offset));
        (hole.is(State::Free) && distance > 0).then_some(distance)
    }

    fn lower(&mut self, index: u32, distance: u32) {
        let space = &mut self.space;
        let Block { below, size, .. } = space.blocks[index];
        space.bins.remove(&mut space.blocks, below);
        let gap = space.blocks[below].size - distance;
        if gap > 0 {
            let skipped = space.blocks.split_front(below, gap);
            space.file(skipped);
        }
        space.blocks.absorb_below(index);
        let rest = space.blocks.split_back(index, size);
        space.merge(rest);
    }

    /// Vacates the parts of `from..to` that are free, all of which lie above the block `first`.
    fn vacate_holes(&mut self, first: u32, from: u32, to: u32, backing: &mut dyn Backing) {
        let mut block = self.space.blocks[self.space.blocks[first].above];
        while !block.is(State::Anchor) && block.offset < to {
            let (offset, end) = (block.offset.max(from), block.end().min(to));
            if block.is(State::Free) && offset < end {
                self.vacate(&Block { offset, size: end - offset, ..block }, backing);
            }
            block = self.space.blocks[block.above];
        }
    }
}

/// Why a pass cannot move a block.
pub(super) fn obstacle(block: &Block) -> LeftoverReason {
    match block.has(Traits::PINNED) {
        true => LeftoverReason::Pinned,
        false => LeftoverReason::PassLimit,
    }
}
