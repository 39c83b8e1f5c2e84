//! A set of byte ranges that must not overlap.

use std::collections::BTreeMap;

use wgpu_heap::PageId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    pub page: PageId,
    pub offset: u64,
    pub size: u64,
}

#[derive(Default)]
pub struct Ranges {
    ends: BTreeMap<(PageId, u64), u64>,
}

impl Ranges {
    pub fn overlaps(&self, range: Range) -> bool {
        let mut before_end =
            self.ends.range((range.page, 0)..(range.page, range.offset + range.size));
        before_end.next_back().is_some_and(|(_, &end)| end > range.offset)
    }

    pub fn insert(&mut self, range: Range) {
        assert!(!self.overlaps(range), "{range:?} overlaps a range in use");
        self.ends.insert((range.page, range.offset), range.offset + range.size);
    }

    pub fn remove(&mut self, range: Range) {
        assert_eq!(self.ends.remove(&(range.page, range.offset)), Some(range.offset + range.size));
    }

    /// The start and end of each stretch that is left of a page of `size` bytes.
    pub fn holes(&self, page: PageId, size: u64) -> impl Iterator<Item = (u64, u64)> {
        let ranges = self.ends.range((page, 0)..(page, u64::MAX));
        let ranges = ranges.map(|(&(_, start), &end)| (start, end)).chain([(size, size)]);
        let holes =
            ranges.scan(0, |from, (start, end)| Some((std::mem::replace(from, end), start)));
        holes.filter(|(start, end)| start < end)
    }
}
