//! Finding what lies at an offset of a page.

use wgpu_heap::{AllocationSnapshot, PageSnapshot};

/// A range of a page, and what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub offset: u64,
    pub size: u64,
    pub contents: Contents,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Allocation(AllocationSnapshot),
    Pending,
    Hole,
}

/// The region of `page` that holds the byte at `offset`.
pub fn region_at(page: &PageSnapshot, offset: u64) -> Region {
    let allocation = |index: usize| {
        let &found @ AllocationSnapshot { offset, size, .. } = page.allocations.get(index)?;
        Some(Region { offset, size, contents: Contents::Allocation(found) })
    };
    let pending = |index: usize| {
        let &(offset, size) = page.pending.get(index)?;
        Some(Region { offset, size, contents: Contents::Pending })
    };
    let next_allocation = page.allocations.partition_point(|other| other.offset <= offset);
    let next_pending = page.pending.partition_point(|&(start, _)| start <= offset);
    let before = [
        next_allocation.checked_sub(1).and_then(allocation),
        next_pending.checked_sub(1).and_then(pending),
    ];
    let after = [allocation(next_allocation), pending(next_pending)];
    match before.into_iter().flatten().max_by_key(Region::end) {
        Some(region) if offset < region.end() => region,
        before => {
            let start = before.as_ref().map_or(0, Region::end);
            let end = after.into_iter().flatten().fold(page.size, |end, next| end.min(next.offset));
            Region { offset: start, size: end - start, contents: Contents::Hole }
        }
    }
}

impl Region {
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }
}
