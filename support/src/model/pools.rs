//! Pools, and the coming and going of their pages.

use std::assert_matches;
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

    fn max_page_size(&self, granule: u64) -> u64 {
        self.budget.unwrap_or(u64::MAX).min(MAX_PAGE_BYTES) / granule * granule
    }

    /// The largest allocation that a pool can ever have.
    pub(super) fn max_size(&self, pool: Pool) -> u64 {
        self.max_page_size(self.pools[&pool].granule)
    }

    pub(super) fn create_pool(&mut self, settings: PoolSettings) {
        if self.pools.len() == MAX_POOLS {
            return;
        }
        let mut descriptor = settings.descriptor();
        let page_alignment = descriptor.page_size.map_or(256, |size| 1 << size.trailing_zeros());
        let granule = descriptor.alignment.clamp(4, 256).min(page_alignment);
        let limit = self.max_page_size(granule);
        let result = self.call().create_pool(&descriptor);
        if let Some(requested) = descriptor.page_size.filter(|&size| size > limit) {
            return assert_eq!(result, Err(Error::TooLarge { requested, limit }));
        }
        let pool = result.unwrap();
        if descriptor.max_pages.is_some() {
            descriptor.page_size.get_or_insert(limit.min(64 << 20));
        }
        let record = PoolRecord {
            descriptor,
            scale: settings.scale(),
            granule,
            pages: BTreeMap::new(),
            dedicated: BTreeSet::new(),
            ceiling: 0,
            epoch: self.heap.epoch(pool).unwrap(),
            relocated: false,
        };
        assert!(self.pools.insert(pool, record).is_none(), "{pool:?} was handed out twice");
    }

    fn allocations_of(&self, pool: Pool) -> Vec<wgpu_heap::Allocation> {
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
        self.end_frame();
        self.unreported.extend(self.pools.remove(&pool).unwrap().pages.into_keys());
        self.take_report(&report);
        assert_eq!(self.heap.allocate(pool, 4), Err(Error::StaleHandle));
    }

    pub(super) fn resize_pool(&mut self, pick: Pick, share: u8) {
        let Some(pool) = self.pick_pool(pick) else {
            return;
        };
        let record = &self.pools[&pool];
        let size = record.footprint(record.scale * u64::from(share) / 64);
        let (one_page, limit) = (record.is_one_page(), self.max_page_size(record.granule));
        let resized = record.descriptor.page_size != Some(size);
        let mut records: Vec<_> =
            self.allocations_of(pool).iter().map(|allocation| self.records[allocation]).collect();
        records.sort_by_key(|record| record.location.offset);
        let packed = records.iter().fold(0, |end: u64, record| {
            end.next_multiple_of(self.step(pool, &record.descriptor))
                + self.range(record.location).size
        });

        self.note_demand();
        let result = self.call().resize_pool(pool, size);
        if !one_page {
            assert_matches!(result, Err(Error::InvalidValue { name: "max_pages", .. }));
        } else if size > limit {
            assert_eq!(result, Err(Error::TooLarge { requested: size, limit }));
        } else if resized && records.iter().any(|record| record.descriptor.pinned) {
            assert_eq!(result, Err(Error::Pinned));
        } else if packed > size {
            assert_eq!(result, Err(Error::TooLarge { requested: packed, limit: size }));
        } else {
            self.end_frame();
            let Ok(report) = result else {
                self.follow_pages();
                return self.check_out_of_budget(pool, result.unwrap_err(), size, size);
            };
            assert_eq!(report.moves.len(), if resized { records.len() } else { 0 });
            self.pool(pool).descriptor.page_size = Some(size);
            self.take_moves(&report);
        }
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
            let pages: BTreeMap<_, _> = self.heap.pages(id).unwrap().collect();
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
            assert!(pages.len() <= pool.descriptor.max_pages.unwrap_or(u32::MAX) as usize);
            (pool.pages, pool.epoch, changed) = (pages, epoch, true);
            pool.ceiling = pool.ceiling.max(pool.reserved());
        }
        assert!(!changed || self.reserved() <= self.budget.unwrap_or(u64::MAX), "over budget");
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
