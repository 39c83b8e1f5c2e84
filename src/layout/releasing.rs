//! Making freed ranges reusable once no recorded command uses them.

use super::Layout;
use super::block::{Block, Shape, State};
use super::pages::{Page, Role};

impl Layout {
    /// Notes that no recorded command uses the pending ranges any more, so they join the backlog.
    /// Returns the most words that were in use at once since the last call.
    #[inline]
    pub fn end_use_of_pending(&mut self) -> u64 {
        let peak = std::mem::take(&mut self.space.peak).max(self.space.used);
        let peak = peak.saturating_sub(self.reserved_size + self.backlog_size);
        if self.backlog.len() < self.pending.len() {
            std::mem::swap(&mut self.backlog, &mut self.pending);
        }
        self.backlog.append(&mut self.pending);
        self.backlog_size += std::mem::take(&mut self.pending_size);
        peak
    }

    #[inline]
    pub fn backlog_count(&self) -> usize {
        self.backlog.len()
    }

    /// Makes up to `count` ranges of the backlog reusable, and returns how many.
    #[inline]
    pub fn release_backlog(&mut self, count: usize) -> usize {
        let count = count.min(self.backlog.len());
        if count == 0 {
            return 0;
        }
        let mut backlog = std::mem::take(&mut self.backlog);
        let kept = backlog.len() - count;
        if self.rules.zeroed {
            for &index in &backlog[kept..] {
                let Block { page, offset, size, .. } = self.space.blocks[index];
                self.vacate(page, offset, size);
            }
        }
        let used = self.space.used;
        let was_behind = std::mem::replace(&mut self.is_behind, kept > 0);
        self.space.release_all(&mut backlog[kept..], !was_behind && kept == 0);
        self.backlog_size -= used - self.space.used;
        backlog.truncate(kept);
        // The larger of the two lists is always the next one to fill.
        self.backlog = backlog;
        if kept == 0 && self.pending.is_empty() && self.backlog.capacity() > self.pending.capacity()
        {
            std::mem::swap(&mut self.backlog, &mut self.pending);
        }
        count
    }

    /// Whether one of the latest frees leaves a range that has `shape`.
    pub fn has_pending_fit(&self, shape: Shape) -> bool {
        let mut latest = self.pending.iter().rev().take(64).map(|&index| self.block(index));
        latest.any(|block| shape.fits(block) && self.pages()[block.page].role == Role::Open)
    }

    /// The pending words of a page that allocations do not share, and that so has few blocks.
    pub fn pending_in_unshared(&self, page: &Page) -> u32 {
        if page.role == Role::Replaced {
            return page.used;
        }
        let blocks = self.space.blocks.above(page.sentinel).map(|(_, block)| block);
        blocks.filter(|block| block.is(State::Pending)).map(|block| block.size).sum()
    }

    /// Gives back the host memory that the records of freed allocations took.
    ///
    /// That takes a look at every record, so it waits until there have been enough changes to pay for it.
    pub fn trim_records(&mut self) {
        let changes = (self.usage().changes + self.epoch).wrapping_sub(self.pending_count());
        if changes.wrapping_sub(self.trimmed_at) <= self.allocation_count() / 8 {
            return;
        }
        self.trimmed_at = changes;
        self.tags.truncate(self.space.trim_blocks());
        self.tags.shrink_to_fit();
        self.pending.shrink_to_fit();
        self.backlog.shrink_to_fit();
        self.to_clear.shrink_to_fit();
    }
}
