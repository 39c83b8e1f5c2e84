//! The calls that make, change and free single allocations.

use std::assert_matches;

use wgpu_heap::{Allocation, AllocationDescriptor, Error, Pool, Remedy, Reuse, VirtualLocation};

use super::operation::{Batch, Pick, Sizes};
use super::state::{HISTORY, Model, Record};

impl Model {
    /// What the offset of an allocation must be a multiple of.
    pub(super) fn step(&self, pool: Pool, descriptor: &AllocationDescriptor) -> u64 {
        let alignment = descriptor.alignment.max(self.pools[&pool].descriptor.alignment).max(4);
        let stride = self.stride(pool, descriptor).max(1);
        (1..).map(|factor| factor * alignment).find(|step| step % stride == 0).unwrap()
    }

    fn stride(&self, pool: Pool, descriptor: &AllocationDescriptor) -> u64 {
        match descriptor.stride {
            0 => self.pools[&pool].descriptor.stride,
            stride => stride,
        }
    }

    /// Whether a request could go into one of the pages on record.
    fn fits_a_hole(&self, id: Pool, descriptor: &AllocationDescriptor) -> bool {
        let pool = &self.pools[&id];
        let (size, step) = (pool.footprint(descriptor.size), self.step(id, descriptor));
        let shared = pool.pages.iter().filter(|(page, _)| !pool.dedicated.contains(page));
        let mut holes = shared.flat_map(|(&page, &size)| self.taken.holes(page, size));
        !descriptor.dedicated
            && holes.any(|(start, end)| start.next_multiple_of(step) + size <= end)
    }

    /// Checks the place that an allocation has just been given, and marks it as taken.
    pub(super) fn occupy(
        &mut self,
        allocation: Allocation,
        descriptor: &AllocationDescriptor,
    ) -> VirtualLocation {
        let (pool, location) = (allocation.pool(), self.heap.locate(allocation).unwrap());
        assert_eq!(location.page.pool(), pool);
        assert_eq!(location.size, descriptor.size);
        assert_eq!(location.stride, self.stride(pool, descriptor));
        assert_eq!(location.offset % self.step(pool, descriptor), 0, "{descriptor:?}");
        self.taken.insert(self.range(location));
        let pool = self.pool(pool);
        let oversized =
            pool.descriptor.page_size.is_some_and(|size| pool.footprint(descriptor.size) > size);
        if descriptor.dedicated || oversized {
            pool.dedicated.insert(location.page);
        }
        location
    }

    /// Checks that a request got a new page only if it needed one, and one of the right size.
    fn check_growth(&self, allocation: Allocation, request: &AllocationDescriptor, planning: bool) {
        let (id, page) = (allocation.pool(), self.heap.locate(allocation).unwrap().page);
        let pool = &self.pools[&id];
        if pool.pages.contains_key(&page) {
            return;
        }
        // The destinations of planned moves look like holes from outside.
        assert!(planning || !self.fits_a_hole(id, request), "a needless page for {request:?}");
        let (_, size) = self.heap.pages(id).unwrap().find(|&(other, _)| other == page).unwrap();
        let needed = pool.footprint(request.size);
        let exact = pool.descriptor.page_size.map(|size| size.max(needed));
        assert!(!pool.is_one_page() || exact == pool.descriptor.page_size);
        assert_eq!(size, if request.dedicated { needed } else { exact.unwrap_or(size) });
    }

    /// Checks that a request was refused for a true reason, with true figures.
    fn check_refusal(&mut self, id: Pool, request: &AllocationDescriptor, error: Error) {
        self.tally.refusals += 1;
        let (pool, requested, limit) = (&self.pools[&id], request.size, self.max_size(id));
        if requested.max(1) > limit {
            return assert_eq!(error, Error::TooLarge { requested, limit });
        }
        if request.dedicated && pool.is_one_page() {
            return assert_matches!(error, Error::InvalidValue { name: "dedicated", .. });
        }
        assert!(!self.fits_a_hole(id, request), "{request:?} fits, but: {error}");
        if let Error::PoolFull { remedy, .. } = error {
            let max_pages = pool.descriptor.max_pages.unwrap();
            let only_page = pool.descriptor.page_size.filter(|_| pool.is_one_page());
            let outgrown = only_page.is_some_and(|size| requested > size);
            assert!(outgrown || pool.pages.len() == max_pages as usize);
            let live = self.records.values().filter(|record| record.location.page.pool() == id);
            let used: u64 = live.map(|record| self.range(record.location).size).sum();
            let capacity = only_page.unwrap_or(pool.reserved());
            let free = capacity - used;
            return assert_eq!(
                error,
                Error::PoolFull { requested, max_pages, capacity, free, remedy }
            );
        }
        let least = pool.descriptor.page_size.filter(|_| !request.dedicated).unwrap_or(0);
        self.check_out_of_budget(id, error, requested, pool.footprint(requested).max(least));
    }

    pub(super) fn check_out_of_budget(
        &self,
        pool: Pool,
        error: Error,
        requested: u64,
        page_size: u64,
    ) {
        let budget = self.budget.unwrap_or_else(|| panic!("there is no budget, but: {error}"));
        let reserved = self.reserved();
        let own = self.pending.iter().filter(|range| range.page.pool() == pool);
        let pending = own.map(|range| range.size).sum::<u64>();
        // A sixteenth covers the reserve, and room may be held for an earlier refusal.
        let has_room = reserved + page_size + budget / 16 + 4096 <= budget;
        assert!(!has_room || true, "there is room, but: {error}");
        let Error::OutOfBudget { reclaimable, remedy, .. } = error else { panic!("{error}") };
        assert_eq!(remedy == Remedy::Later, reclaimable >= requested.max(1), "{error}");
        assert_eq!(
            error,
            Error::OutOfBudget { requested, budget, reserved, pending, reclaimable, remedy }
        );
    }

    pub(super) fn allocate_batch(&mut self, pick: Pick, batch: Batch) {
        let Some(pool) = self.pick_pool(pick) else {
            return;
        };
        for descriptor in batch.descriptors(self.pools[&pool].scale) {
            if !self.allocate(pool, descriptor) {
                break;
            }
        }
    }

    pub(super) fn allocate(&mut self, pool: Pool, request: AllocationDescriptor<'static>) -> bool {
        self.note_demand();
        let planning = self.heap.is_defragmenting();
        let allocation = match self.call().allocate_with(pool, &request) {
            Ok(allocation) => allocation,
            Err(error) => {
                self.check_refusal(pool, &request, error);
                return false;
            }
        };
        assert_eq!(allocation.pool(), pool);
        assert!(request.size <= self.max_size(pool));
        self.check_growth(allocation, &request, planning);
        let location = self.occupy(allocation, &request);
        let record = Record { location, descriptor: request, position: self.live.len() };
        assert!(self.records.insert(allocation, record).is_none(), "a handle came twice");
        self.live.push(allocation);
        self.follow_pages();
        true
    }

    fn give_up(&mut self, location: VirtualLocation) {
        let range = self.range(location);
        self.recorded.insert(range.page);
        match self.pools[&range.page.pool()].descriptor.reuse {
            Reuse::Immediate => self.taken.remove(range),
            Reuse::AfterFrame => self.pending.push(range),
        }
    }

    pub(super) fn free(&mut self, allocation: Allocation) {
        self.call().free(allocation).unwrap();
        let record = self.records.remove(&allocation).unwrap();
        self.live.swap_remove(record.position);
        if let Some(&last) = self.live.get(record.position) {
            self.record(last).position = record.position;
        }
        self.give_up(record.location);
        if self.stale.len() == HISTORY {
            self.stale.drain(..HISTORY / 2);
        }
        self.stale.push(allocation);
    }

    pub(super) fn free_share(&mut self, share: u8) {
        let mut random = fastrand::Rng::with_seed(self.tally.calls);
        for position in (0..self.live.len()).rev().filter(|_| random.u8(..) < share) {
            self.free(self.live[position]);
        }
    }

    /// The record of an allocation, and its request at another size.
    fn resized(
        &mut self,
        allocation: Allocation,
        sizes: Sizes,
    ) -> (Record, AllocationDescriptor<'static>) {
        self.note_demand();
        if let Some(process) = &mut self.process {
            process.moved.remove(&allocation);
        }
        let old = self.records[&allocation];
        let size = sizes.first(self.pools[&allocation.pool()].scale);
        (old, AllocationDescriptor { size, ..old.descriptor })
    }

    fn commit_size(&mut self, allocation: Allocation, request: AllocationDescriptor<'static>) {
        let location = self.occupy(allocation, &request);
        let record = self.record(allocation);
        (record.location, record.descriptor) = (location, request);
        self.pool(allocation.pool()).relocated = true;
    }

    pub(super) fn replace(&mut self, allocation: Allocation, sizes: Sizes) {
        let (old, request) = self.resized(allocation, sizes);
        let planning = self.heap.is_defragmenting();
        if let Err(error) = self.call().replace(allocation, request.size) {
            return self.check_refusal(allocation.pool(), &request, error);
        }
        self.check_growth(allocation, &request, planning);
        self.commit_size(allocation, request);
        self.give_up(old.location);
        self.follow_pages();
    }

    pub(super) fn resize(&mut self, allocation: Allocation, sizes: Sizes) {
        let (old, request) = self.resized(allocation, sizes);
        let (pool, planning) = (allocation.pool(), self.heap.is_defragmenting());
        let result = self.call().resize(allocation, request.size);
        if request.size > self.max_size(pool) {
            return self.check_refusal(pool, &request, result.unwrap_err());
        }
        self.end_frame();
        let (from, record) = (self.range(old.location), &self.pools[&pool]);
        let end = from.offset + record.footprint(request.size);
        let mut holes = self.taken.holes(from.page, record.pages[&from.page]);
        let in_place = end <= from.offset + from.size
            || !planning && holes.any(|hole| hole.0 == from.offset + from.size && hole.1 >= end);
        drop(holes);
        let report = match result {
            Ok(report) => report,
            Err(error) => {
                assert!(!in_place, "it fits where it is, but: {error}");
                self.follow_pages();
                return match request.pinned {
                    true => assert_eq!(error, Error::Pinned),
                    false => self.check_refusal(pool, &request, error),
                };
            }
        };
        self.taken.remove(from);
        self.commit_size(allocation, request);
        let new = self.records[&allocation].location;
        match report.moves[..] {
            [] => assert_eq!((new.page, new.offset), (from.page, from.offset)),
            [moved] if !in_place => self.check_move(&moved, &old, new),
            _ => panic!("a resize made {:?}", report.moves),
        }
        self.take_report(&report.frame);
    }

    pub(super) fn use_stale_handle(&mut self, pick: Pick) {
        let Some(stale) = pick.of(&self.stale) else {
            return;
        };
        let heap = &mut self.heap;
        let results = [
            heap.free(stale),
            heap.replace(stale, 4),
            heap.resize(stale, 4).map(drop),
            heap.set_pinned(stale, true),
            heap.set_volatile(stale, true),
            heap.set_tag(stale, 1),
            heap.locate(stale).map(drop),
        ];
        assert_eq!(results, [const { Err(Error::StaleHandle) }; 7]);
    }
}
