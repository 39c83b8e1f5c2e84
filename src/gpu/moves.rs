//! The copies and clears that wait for a submit.

use super::pages::PageBuffers;
use super::transfer::{Region, Source, Transfer};
use crate::span::{Span, WORD};

/// The numbers of the buffer that a copy reads, and of the buffer that it writes.
type BufferPair = (u32, u32);

#[derive(Default)]
pub(super) struct Moves {
    copies: Vec<(BufferPair, Region)>,
    clears: Vec<Span>,
    /// The regions of one transfer. The list is kept for its capacity, as is the next.
    regions: Vec<Region>,
    /// The regions that lead back out of the scratch buffer.
    from_scratch: Vec<Region>,
}

/// Adds a region, as part of the last one if it continues that.
fn append(regions: &mut Vec<Region>, region: Region) {
    if !regions.last_mut().is_some_and(|last| last.absorb(region)) {
        regions.push(region);
    }
}

impl Moves {
    pub fn copy(&mut self, from: Span, to: Span) {
        let buffers = (from.buffer, to.buffer);
        let region = Region { source: from.offset, target: to.offset, size: from.size };
        let last = self.copies.last_mut().filter(|(last, _)| *last == buffers);
        if !last.is_some_and(|(_, last)| last.absorb(region)) {
            self.copies.push((buffers, region));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.copies.is_empty() && self.clears.is_empty()
    }

    pub fn clear(&mut self, span: Span) {
        self.clears.push(span);
    }

    /// Records the listed copies, and then the listed clears.
    #[inline]
    pub fn record(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        if !self.copies.is_empty() {
            self.record_copies(pages, transfer);
        }
        if !self.clears.is_empty() {
            self.record_clears(pages, transfer);
        }
    }

    fn record_copies(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        let mut copies = std::mem::take(&mut self.copies);
        // The sort is stable, as the copies within one buffer must keep their order.
        copies.sort_by_key(|&(buffers, _)| buffers);
        for group in copies.chunk_by(|(low, _), (high, _)| low == high) {
            let ((from, to), regions) = (group[0].0, group.iter().map(|&(_, region)| region));
            if from == to {
                self.copy_through_scratch(from, regions, pages, transfer);
            } else {
                regions.for_each(|region| append(&mut self.regions, region));
                transfer.record(Source::Buffer(&pages[from]), &pages[to], &mut self.regions);
            }
        }
        copies.clear();
        self.copies = copies;
    }

    fn record_clears(&mut self, pages: &PageBuffers, transfer: &mut Transfer) {
        self.clears
            .sort_unstable_by_key(|span| (u64::from(span.buffer) << 32) + u64::from(span.offset));
        for group in self.clears.chunk_by(|low, high| low.buffer == high.buffer) {
            for &Span { offset, size, .. } in group {
                append(&mut self.regions, Region { source: offset, target: offset, size });
            }
            transfer.record(Source::Zeros, &pages[group[0].buffer], &mut self.regions);
        }
        self.clears.clear();
    }

    /// wgpu refuses a copy within one buffer, so these fill the scratch buffer and are copied back,
    /// as often as it takes. Each goes to a lower offset or a separate range, so none overwrites
    /// what a later one has yet to read.
    fn copy_through_scratch(
        &mut self,
        page: u32,
        regions: impl ExactSizeIterator<Item = Region>,
        pages: &PageBuffers,
        transfer: &mut Transfer,
    ) {
        let (page, scratch) = (&pages[page], pages.scratch_for(page));
        let capacity = (scratch.checked.raw.size() / WORD) as u32;
        let (count, mut filled) = (regions.len(), 0);
        for (number, Region { mut source, mut target, size: mut left }) in regions.enumerate() {
            while left > 0 {
                let size = left.min(capacity - filled);
                append(&mut self.regions, Region { source, target: filled, size });
                append(&mut self.from_scratch, Region { source: filled, target, size });
                (source, target, left) = (source + size, target + size, left - size);
                filled += size;
                if filled == capacity || number + 1 == count {
                    transfer.record(Source::Buffer(page), scratch, &mut self.regions);
                    transfer.record(Source::Buffer(scratch), page, &mut self.from_scratch);
                    filled = 0;
                }
            }
        }
    }
}
