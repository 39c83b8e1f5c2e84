//! Counting what a heap holds.

use super::VirtualHeap;
use super::blocks::{State, WORD, bytes};
use super::pool::PoolState;
use crate::{PageId, Pool, Result};

/// The totals of a heap or a pool, which cost almost nothing to get.
///
/// `reserved_bytes` is the sum of the live, padding, pending and free bytes. The other kinds of
/// memory come on top of it, and are 0 for a pool and in a [`VirtualHeap`].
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
    /// What rounding those sizes up to their pool's alignment adds.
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

    fn add(&mut self, other: &Self) {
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

    fn add_hole(&mut self, size: u64) {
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

impl PoolState {
    fn occupancy(&self, page: u32) -> Occupancy {
        let mut occupancy = Occupancy {
            reserved_bytes: bytes(self.space.pages[page].size),
            ..Occupancy::default()
        };
        // Cached and planned blocks are free as far as a caller can tell, so holes span them.
        let mut hole = 0;
        for (_, block) in self.space.blocks_of(page) {
            if block.is(State::Live) {
                let size = block.requested();
                occupancy.allocation_count += 1;
                occupancy.live_bytes += size;
                occupancy.padding_bytes += bytes(block.size) - size;
                widen(&mut occupancy.allocation_sizes, Some((size, size)));
            } else if block.is(State::Pending) {
                occupancy.pending_bytes += bytes(block.size);
            } else {
                hole += bytes(block.size);
                continue;
            }
            occupancy.add_hole(std::mem::take(&mut hole));
        }
        occupancy.add_hole(hole);
        let (_, largest) = occupancy.hole_sizes.unwrap_or_default();
        occupancy.splintered_bytes = occupancy.free_bytes - largest;
        occupancy
    }
}

impl VirtualHeap {
    /// The totals of the heap.
    pub fn statistics(&self) -> Statistics {
        Self::totals(self.pools.iter())
    }

    /// The totals of one pool.
    pub fn pool_statistics(&self, pool: Pool) -> Result<Statistics> {
        Ok(Self::totals(std::iter::once(self.pools.get(pool)?)))
    }

    fn totals<'a>(pools: impl Iterator<Item = &'a PoolState>) -> Statistics {
        let mut total = Statistics::default();
        for pool in pools {
            let taken = pool.space.used - pool.defragmenter.planned_size;
            total.allocation_count += pool.allocation_count();
            total.page_count += pool.space.pages.len() as u64;
            total.reserved_bytes += pool.space.capacity * WORD;
            total.live_bytes += pool.live_bytes();
            total.padding_bytes += (taken - pool.pending.size) * WORD - pool.live_bytes();
            total.pending_bytes += pool.pending.size * WORD;
            total.free_bytes += (pool.space.capacity - taken) * WORD;
        }
        total
    }

    /// The totals, and the occupancy of each pool and page.
    pub fn detailed_statistics(&self) -> DetailedStatistics {
        self.detailed_statistics_with(self.statistics(), |_| 0)
    }

    /// `staged` gives the bytes that wait to be uploaded to a backing buffer.
    pub(crate) fn detailed_statistics_with(
        &self,
        total: Statistics,
        staged: impl Fn(u32) -> u64,
    ) -> DetailedStatistics {
        let describe = |pool: &PoolState| {
            let mut total = Occupancy::default();
            let pages = pool.space.pages.iter().map(|(slot, page)| {
                let mut occupancy = pool.occupancy(slot);
                occupancy.staged_bytes = staged(page.buffer);
                total.add(&occupancy);
                (pool.page_id(slot), occupancy)
            });
            PoolOccupancy {
                pool: pool.id,
                label: pool.rules.label.clone(),
                pages: pages.collect(),
                total,
            }
        };
        DetailedStatistics { total, pools: self.pools.iter().map(describe).collect() }
    }
}
