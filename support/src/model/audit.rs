//! Comparing everything that the heap shows with the record.

use std::collections::BTreeMap;

use wgpu_heap::{Occupancy, PageId, PageSnapshot, Statistics};

use super::state::{Model, Record};

fn extremes(sizes: impl Iterator<Item = u64> + Clone) -> Option<(u64, u64)> {
    sizes.clone().min().zip(sizes.max())
}

/// The occupancy of several pages together.
fn sum<'a>(pages: impl Iterator<Item = &'a Occupancy> + Clone) -> Occupancy {
    let add = |field: fn(&Occupancy) -> u64| pages.clone().map(field).sum();
    let widest = |field: fn(&Occupancy) -> Option<(u64, u64)>| {
        extremes(pages.clone().filter_map(field).flat_map(<[u64; 2]>::from))
    };
    let mut total = Occupancy::default();
    total.allocation_count = add(|page| page.allocation_count);
    total.hole_count = add(|page| page.hole_count);
    total.reserved_bytes = add(|page| page.reserved_bytes);
    total.live_bytes = add(|page| page.live_bytes);
    total.padding_bytes = add(|page| page.padding_bytes);
    total.pending_bytes = add(|page| page.pending_bytes);
    total.free_bytes = add(|page| page.free_bytes);
    total.splintered_bytes = add(|page| page.splintered_bytes);
    total.allocation_sizes = widest(|page| page.allocation_sizes);
    total.hole_sizes = widest(|page| page.hole_sizes);
    total
}

fn totals(occupancy: Occupancy, pages: usize) -> Statistics {
    let mut total = Statistics::default();
    total.allocation_count = occupancy.allocation_count;
    total.page_count = pages as u64;
    total.reserved_bytes = occupancy.reserved_bytes;
    total.live_bytes = occupancy.live_bytes;
    total.padding_bytes = occupancy.padding_bytes;
    total.pending_bytes = occupancy.pending_bytes;
    total.free_bytes = occupancy.free_bytes;
    total
}

/// What is on record for one page, by offset.
#[derive(Default)]
struct Contents {
    records: Vec<Record>,
    pending: Vec<(u64, u64)>,
}

impl Model {
    pub fn audit(&self) {
        self.heap.check();
        assert!(self.process.is_none() || self.heap.is_defragmenting());
        let mut contents = BTreeMap::<PageId, Contents>::new();
        for (&allocation, record) in &self.records {
            assert_eq!(self.heap.locate(allocation), Ok(record.location), "an unreported move");
            let range = self.range(record.location);
            assert!(range.offset + range.size <= self.pools[&allocation.pool()].pages[&range.page]);
            contents.entry(range.page).or_default().records.push(*record);
        }
        for range in &self.pending {
            contents.entry(range.page).or_default().pending.push((range.offset, range.size));
        }

        let (statistics, snapshot) = (self.heap.detailed_statistics(), self.heap.snapshot());
        assert_eq!([statistics.pools.len(), snapshot.pools.len()], [self.pools.len(); 2]);
        for (pool, pool_snapshot) in statistics.pools.iter().zip(&snapshot.pools) {
            let record = &self.pools[&pool.pool];
            assert_eq!(
                self.heap.pool_statistics(pool.pool),
                Ok(totals(pool.total, record.pages.len()))
            );
            assert_eq!(self.heap.epoch(pool.pool), Ok(record.epoch));
            let pages: BTreeMap<_, _> = self.heap.pages(pool.pool).unwrap().collect();
            assert_eq!(pages, record.in_service().collect(), "the epoch missed a change of pages");
            assert_eq!([pool.pages.len(), pool_snapshot.pages.len()], [record.pages.len(); 2]);
            for (&(page, occupancy), page_snapshot) in pool.pages.iter().zip(&pool_snapshot.pages) {
                let mut contents = contents.remove(&page).unwrap_or_default();
                contents.records.sort_by_key(|record| record.location.offset);
                contents.pending.sort_unstable();
                assert_eq!(occupancy, self.occupancy(page, &contents));
                self.audit_snapshot(page, &contents, page_snapshot);
            }
            assert_eq!(pool.total, sum(pool.pages.iter().map(|(_, page)| page)));
        }

        let all = sum(statistics.pools.iter().map(|pool| &pool.total));
        let mut total = totals(all, self.pools.values().map(|pool| pool.pages.len()).sum());
        for (page, (size, tail)) in &self.lingering {
            let pending = contents.remove(page).unwrap_or_default().pending;
            let pending: u64 = pending.iter().map(|(_, size)| size).sum();
            total.page_count += 1;
            total.reserved_bytes += size + tail;
            total.padding_bytes += tail;
            total.pending_bytes += pending;
            total.free_bytes += size - pending;
        }
        assert_eq!([self.heap.statistics(), statistics.total], [total; 2]);
    }

    fn occupancy(&self, page: PageId, contents: &Contents) -> Occupancy {
        let pool = &self.pools[&page.pool()];
        let sizes = contents.records.iter().map(|record| record.location.size);
        let holes = self.taken.holes(page, pool.pages[&page]);
        let holes: Vec<u64> = holes.map(|(start, end)| end - start).collect();
        let mut occupancy = Occupancy::default();
        occupancy.allocation_count = sizes.len() as u64;
        occupancy.hole_count = holes.len() as u64;
        occupancy.reserved_bytes = pool.pages[&page] + pool.tail;
        occupancy.live_bytes = sizes.clone().sum();
        occupancy.padding_bytes =
            pool.tail + sizes.clone().map(|size| pool.footprint(size) - size).sum::<u64>();
        occupancy.pending_bytes = contents.pending.iter().map(|(_, size)| size).sum();
        occupancy.free_bytes = holes.iter().sum();
        occupancy.splintered_bytes = occupancy.free_bytes - holes.iter().max().unwrap_or(&0);
        occupancy.allocation_sizes = extremes(sizes);
        occupancy.hole_sizes = extremes(holes.iter().copied());
        occupancy
    }

    fn audit_snapshot(&self, page: PageId, contents: &Contents, snapshot: &PageSnapshot) {
        let pool = &self.pools[&page.pool()];
        assert_eq!(
            (snapshot.number, snapshot.size, snapshot.dedicated),
            (page.number(), pool.pages[&page], pool.dedicated.contains(&page))
        );
        assert_eq!(snapshot.pending, contents.pending);
        assert_eq!(snapshot.allocations.len(), contents.records.len());
        for (shown, record) in snapshot.allocations.iter().zip(&contents.records) {
            let Record { location, descriptor, .. } = record;
            assert_eq!((shown.offset, shown.size), (location.offset, location.size));
            assert_eq!(
                (shown.tag, shown.pinned, shown.volatile),
                (descriptor.tag, descriptor.pinned, descriptor.volatile)
            );
        }
    }
}
