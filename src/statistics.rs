//! Counting what a heap holds.

use crate::{PageId, Pool};

/// The totals of a heap or a pool, which cost almost nothing to get.
///
/// `reserved_bytes` is the sum of the live, padding, pending and free bytes. The other kinds of
/// memory come on top of it, and are 0 for a pool and in a [`VirtualHeap`](crate::VirtualHeap).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The number of live allocations.
    pub allocation_count: u64,
    /// The number of pages, dedicated buffers included.
    pub page_count: u64,
    /// The size of all pages. This is what the budget limits.
    pub reserved_bytes: u64,
    /// The requested sizes of the live allocations.
    pub live_bytes: u64,
    /// What rounding those sizes up to their pool's alignment adds, and the room that pages keep
    /// for dynamic offsets.
    pub padding_bytes: u64,
    /// Freed ranges that wait for `end_frame`.
    pub pending_bytes: u64,
    /// Ranges that can be allocated.
    pub free_bytes: u64,
    /// Uploads that wait for `flush`.
    pub staged_bytes: u64,
    /// The buffers through which uploads reach the GPU.
    pub staging_bytes: u64,
    /// The host arena in which small uploads wait.
    pub arena_bytes: u64,
    /// The buffers through which allocations move within a page.
    pub scratch_bytes: u64,
    /// The buffers of unfinished readbacks.
    pub readback_bytes: u64,
}

/// The totals of a heap, with each pool and page. Getting them visits every allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DetailedStatistics {
    /// The whole heap.
    pub total: Statistics,
    /// Each pool.
    pub pools: Vec<PoolOccupancy>,
}

/// One pool of [`DetailedStatistics`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolOccupancy {
    /// The pool.
    pub pool: Pool,
    /// Its label.
    pub label: Option<String>,
    /// All of its pages together.
    pub total: Occupancy,
    /// Each of its pages.
    pub pages: Vec<(PageId, Occupancy)>,
}

/// How a page, or all pages of a pool, are used. The byte counts are as in [`Statistics`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The number of live allocations.
    pub allocation_count: u64,
    /// The number of holes: free ranges that cannot be extended.
    pub hole_count: u64,
    /// The size of the pages.
    pub reserved_bytes: u64,
    /// The requested sizes of the live allocations.
    pub live_bytes: u64,
    /// What rounding those sizes up adds.
    pub padding_bytes: u64,
    /// Freed ranges that wait for `end_frame`.
    pub pending_bytes: u64,
    /// The size of the holes.
    pub free_bytes: u64,
    /// The free bytes that lie outside the largest hole of their page.
    pub splintered_bytes: u64,
    /// Uploads to these pages that wait for `flush`.
    pub staged_bytes: u64,
    /// The sizes of the smallest and the largest allocation, if there is any.
    pub allocation_sizes: Option<(u64, u64)>,
    /// The sizes of the smallest and the largest hole, if there is any.
    pub hole_sizes: Option<(u64, u64)>,
}

impl Occupancy {
    /// The share of the free bytes that is splintered: 0 when each page's free space is in one
    /// piece, and near 1 when it is in many small ones.
    pub fn fragmentation(&self) -> f64 {
        self.splintered_bytes as f64 / self.free_bytes.max(1) as f64
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.allocation_count += other.allocation_count;
        self.hole_count += other.hole_count;
        self.reserved_bytes += other.reserved_bytes;
        self.live_bytes += other.live_bytes;
        self.padding_bytes += other.padding_bytes;
        self.pending_bytes += other.pending_bytes;
        self.free_bytes += other.free_bytes;
        self.splintered_bytes += other.splintered_bytes;
        self.staged_bytes += other.staged_bytes;
        widen(&mut self.allocation_sizes, other.allocation_sizes);
        widen(&mut self.hole_sizes, other.hole_sizes);
    }

    pub(crate) fn add_allocation(&mut self, size: u64, padding: u64) {
        self.allocation_count += 1;
        self.live_bytes += size;
        self.padding_bytes += padding;
        widen(&mut self.allocation_sizes, Some((size, size)));
    }

    pub(crate) fn add_hole(&mut self, size: u64) {
        if size > 0 {
            self.hole_count += 1;
            self.free_bytes += size;
            widen(&mut self.hole_sizes, Some((size, size)));
        }
    }
}

fn widen(extremes: &mut Option<(u64, u64)>, other: Option<(u64, u64)>) {
    if let Some((low, high)) = other {
        let (smallest, largest) = extremes.unwrap_or((low, high));
        *extremes = Some((smallest.min(low), largest.max(high)));
    }
}
