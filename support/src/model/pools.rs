//! Pools, and the coming and going of their pages.

use std::collections::{BTreeMap, BTreeSet};

use wgpu_heap::{Error, FrameReport, Pool, VirtualLocation};

use super::operation::{MAX_PAGE_BYTES, Pick, PoolSettings};
use super::ranges::Range;
use super::state::{HISTORY, Model, PoolRecord};

const MAX_POOLS: usize = 3;

impl Model {
    pub(super) fn pick_pool(&self, pick: Pick) -> Option<Pool> {
        self.pools.keys().nth(pick.index(self.pools.len())?).copied()
    }

    pub(super) fn pool(&mut self, pool: Pool) -> &mut PoolRecord {
        self.pools.get_mut(&pool).expect("a live pool")
    }

    pub(super) fn range(&self, location: VirtualLocation) -> Range {
        let VirtualLocation { page, offset, size, .. } = location;
        Range { page, offset, size: self.pools[&page.pool()].footprint(size) }
    }

    fn max_page_size(&self, granule: u64, tail: u64) -> u64 {
        (self.budget.unwrap_or(u64::MAX).min(MAX_PAGE_BYTES) - tail) / granule * granule
    }

    /// The largest allocation that a pool can have under the present budget.
    pub(super) fn max_size(&self, pool: Pool) -> u64 {
        self.max_page_size(self.pools[&pool].granule, self.pools[&pool].tail)
    }

    /// Half of the budget that the pools with a page limit have not been sized for.
    fn unclaimed_share(&self, granule: u64) -> u64 {
        let claim = |pool: &PoolRecord| pool.descriptor.max_pages.and(pool.descriptor.page_size);
        let claimed = self.pools.values().filter_map(claim).sum();
        (self.budget.unwrap_or(u64::MAX).saturating_sub(claimed) / 2 / granule).max(1) * granule
    }

    pub(super) fn create_pool(&mut self, settings: PoolSettings) {
        if self.pools.len() == MAX_POOLS {
            return;
        }
        let mut descriptor = settings.descriptor();
        let page_alignment = descriptor.page_size.map_or(256, |size| 1 << size.trailing_zeros());
        let granule = descriptor.alignment.clamp(4, 256).min(page_alignment);
        let tail = descriptor.dynamic_binding_size.next_multiple_of(granule);
        let limit = self.max_page_size(granule, tail);
        let result = self.call().create_pool(&descriptor);
        if let Some(requested) = descriptor.page_size.filter(|&size| size > limit) {
            return assert_eq!(result, Err(Error::TooLarge { requested, limit }));
        }
        if descriptor.max_pages.is_some() {
            let largest = ((64 << 20) - tail).min(limit).min(self.unclaimed_share(granule));
            descriptor.page_size.get_or_insert(largest);
        }
        let unit = descriptor.page_size.map_or(1, |size| size + tail);
        let minimum = descriptor.min_bytes.next_multiple_of(unit);
        let requested = self.minimums() + minimum;
        if let Some(limit) = self.budget.filter(|&budget| requested > budget) {
            return assert_eq!(result, Err(Error::TooLarge { requested, limit }));
        }
        let pool = result.unwrap();
        let record = PoolRecord {
            descriptor,
            scale: settings.scale(),
            granule,
            tail,
            minimum,
            pages: BTreeMap::new(),
            replaced: BTreeSet::new(),
            dedicated: BTreeSet::new(),
            epoch: self.heap.epoch(pool).unwrap(),
            relocated: false,
        };
        assert!(self.pools.insert(pool, record).is_none(), "{pool:?} was handed out twice");
    }

    pub(super) fn allocations_of(&self, pool: Pool) -> Vec<wgpu_heap::Allocation> {
        self.live.iter().copied().filter(|allocation| allocation.pool() == pool).collect()
    }

    pub(super) fn destroy_pool(&mut self, pick: Pick, empty_first: bool) {
        // The last pool stays, so that the rest of the program has something to work on.
        let Some(pool) = self.pick_pool(pick).filter(|_| self.pools.len() > 1) else {
            return;
        };
        let allocations = self.allocations_of(pool);
        if !empty_first && !allocations.is_empty() {
            let refusal = Error::PoolInUse { allocations: allocations.len() as u64 };
            return assert_eq!(self.call().destroy_pool(pool), Err(refusal));
        }
        allocations.into_iter().for_each(|allocation| self.free(allocation));
        let report = self.call().destroy_pool(pool).unwrap();
        let record = self.pools.remove(&pool).unwrap();
        for (page, size) in record.pages {
            if report.destroyed_pages.contains(&page) {
                assert!(!self.recorded.contains(&page), "{page:?} went before the frame ended");
                self.unreported.insert(page);
            } else {
                self.lingering.insert(page, (size, record.tail));
            }
        }
        self.take_report(&report);
        assert_eq!(self.heap.allocate(pool, 4), Err(Error::StaleHandle));
    }

    pub(super) fn trim(&mut self) {
        let before = self.reserved();
        let released = self.call().trim();
        self.follow_pages();
        assert_eq!(released, before - self.reserved());
    }

    /// Takes in the pages of each pool whose epoch says that they may have changed.
    pub(super) fn follow_pages(&mut self) {
        let mut changed = false;
        for (&id, pool) in &mut self.pools {
            let epoch = self.heap.epoch(id).unwrap();
            let relocated = std::mem::take(&mut pool.relocated);
            if epoch == pool.epoch {
                assert!(!relocated, "a location changed, and the epoch did not");
                continue;
            }
            assert!(epoch > pool.epoch);
            let mut pages: BTreeMap<_, _> = self.heap.pages(id).unwrap().collect();
            assert!(pages.len() <= pool.descriptor.max_pages.unwrap_or(u32::MAX) as usize);
            if !pool.replaced.is_empty() {
                // Only the statistics still show these.
                let shown = self.heap.detailed_statistics().pools.into_iter();
                let shown: Vec<_> = shown.flat_map(|pool| pool.pages).collect();
                pool.replaced.retain(|page| shown.iter().any(|(other, _)| other == page));
                pages.extend(pool.replaced.iter().map(|page| (*page, pool.pages[page])));
            }
            assert!(relocated || pages != pool.pages, "the epoch rose for nothing");
            for (&page, &size) in &pool.pages {
                if let Some(&new_size) = pages.get(&page) {
                    assert_eq!(new_size, size);
                    continue;
                }
                assert!(!self.taken.overlaps(Range { page, offset: 0, size }), "{page:?} is used");
                assert!(!self.recorded.contains(&page), "{page:?} went before the frame ended");
                pool.dedicated.remove(&page);
                self.unreported.insert(page);
            }
            let reused = |page| self.destroyed.contains(page) || self.unreported.contains(page);
            assert!(!pages.keys().any(reused), "a page id came back");
            (pool.pages, pool.epoch, changed) = (pages, epoch, true);
        }
        if changed {
            let (reserved, budget) = (self.reserved(), self.budget.unwrap_or(u64::MAX));
            assert!(reserved <= self.ceiling, "over budget");
            self.ceiling = if reserved <= budget { budget } else { self.ceiling };
        }
    }

    /// Takes in the pages that one `defragment` created and destroyed, for a plan that then failed.
    pub(super) fn take_unused_pages(&mut self, report: &FrameReport) {
        for &page in &report.destroyed_pages {
            if let Some(pool) = self.pools.get_mut(&page.pool())
                && pool.pages.last_key_value().is_some_and(|(&newest, _)| newest < page)
                && !self.destroyed.contains(&page)
                && self.unreported.insert(page)
            {
                pool.relocated = true;
            }
        }
    }

    pub(super) fn take_report(&mut self, report: &FrameReport) {
        self.follow_pages();
        assert_eq!(report.failed_allocations, []);
        for &page in &report.destroyed_pages {
            assert!(self.unreported.remove(&page), "{page:?} is reported, but did not just go");
            self.destroyed.insert(page);
        }
        assert!(self.unreported.is_empty(), "not reported: {:?}", self.unreported);
        while self.destroyed.len() > HISTORY {
            self.destroyed.pop_first();
        }
    }
}
