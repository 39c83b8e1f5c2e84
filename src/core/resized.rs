//! What this frame's resizes mean for commands that are recorded, and not yet submitted.

use std::collections::HashMap;

use crate::Allocation;
use crate::span::Span;

/// The allocations that have shrunk in this frame, or whose contents a caller's encoder copies.
#[derive(Default)]
pub(super) struct Resized(HashMap<Allocation, Record>);

#[derive(Default)]
struct Record {
    /// The ranges from which the caller's encoder copies the contents.
    sources: Vec<Span>,
    /// Whether it has shrunk where it lies. Recorded commands may then use words past its end.
    has_shrunk: bool,
}

impl Resized {
    pub fn note_shrink(&mut self, allocation: Allocation, words: u32) {
        let record = self.0.entry(allocation).or_default();
        record.has_shrunk = true;
        record.sources.iter_mut().for_each(|source| source.size = source.size.min(words));
    }

    /// Notes a move whose contents the caller's encoder copies from `source`.
    pub fn note_copy(&mut self, allocation: Allocation, source: Span) {
        let record = self.0.entry(allocation).or_default();
        record.has_shrunk = false;
        record.sources.push(source);
    }

    /// Notes a move to a range that no recorded command touches.
    #[inline]
    pub fn forget(&mut self, allocation: Allocation) {
        if !self.0.is_empty() {
            self.0.remove(&allocation);
        }
    }

    /// Whether the caller's encoder may have yet to copy an allocation's contents to where it is.
    pub fn awaits_copy(&self, allocation: Allocation) -> bool {
        self.0.get(&allocation).is_some_and(|record| !record.sources.is_empty())
    }

    pub fn has_shrunk(&self, allocation: Allocation) -> bool {
        self.0.get(&allocation).is_some_and(|record| record.has_shrunk)
    }

    /// The ranges from which the caller's encoder will copy `size` words at `offset` of an
    /// allocation, or the first of those words. A write has to go there too, or the copy undoes it.
    #[cfg(feature = "gpu")]
    #[inline]
    pub fn sources(
        &self,
        allocation: Allocation,
        offset: u32,
        size: u32,
    ) -> impl Iterator<Item = Span> {
        let sources = self.0.get(&allocation).into_iter().flat_map(|record| &record.sources);
        sources.filter(move |source| offset < source.size).map(move |&source| Span {
            offset: source.offset + offset,
            size: size.min(source.size - offset),
            ..source
        })
    }

    pub fn end_frame(&mut self) {
        self.0.clear();
    }
}
