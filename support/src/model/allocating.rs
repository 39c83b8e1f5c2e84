//! The calls that make, change and free single allocations.

use wgpu_heap::{Allocation, AllocationDescriptor, Error, PageId, Pool, Reuse, VirtualLocation};

use super::operation::{Batch, Pick};
use super::ranges::Range;
use super::state::{HISTORY, Model, Record};

/// A search may give up after this many holes that are large enough but misaligned or just short.
const MAX_MISFITS: usize = 512;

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

    /// Whether a page is sure to be offered to every request. A large one may belong to a single
    /// allocation under a budget, and waits for a request that suits it while it is empty.
    fn is_shared(&self, page: PageId, size: u64) -> bool {
        let pool = &self.pools[&page.pool()];
        let is_empty = !self.taken.overlaps(Range { page, offset: 0, size });
        let limit = 1 << (self.lowest_budget / 32).max(4096).ilog2();
        let is_large = size > limit || is_empty && size > 32 << 20;
        !pool.dedicated.contains(&page) && (pool.descriptor.page_size.is_some() || !is_large)
    }

    /// Whether a search is sure to find a hole for a request in the pages on record.
    pub(super) fn fits_a_hole(&self, id: Pool, descriptor: &AllocationDescriptor) -> bool {
        let pool = &self.pools[&id];
        let (size, step) = (pool.footprint(descriptor.size), self.step(id, descriptor));
        let shared = pool.in_service().filter(|&(page, size)| self.is_shared(page, size));
        let holes = shared.flat_map(|(page, size)| self.taken.holes(page, size));
        let (fits, misfits): (Vec<_>, Vec<_>) = holes
            .filter(|(start, end)| end - start >= size / 2)
            .partition(|(start, end)| start.next_multiple_of(step) + size <= *end);
        !descriptor.dedicated && !fits.is_empty() && misfits.len() < MAX_MISFITS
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
    /// Returns whether it got one.
    pub(super) fn check_growth(
        &self,
        allocation: Allocation,
        request: &AllocationDescriptor,
        planning: bool,
    ) -> bool {
        let (id, page) = (allocation.pool(), self.heap.locate(allocation).unwrap().page);
        let pool = &self.pools[&id];
        if pool.pages.contains_key(&page) {
            assert!(!pool.replaced.contains(&page) && !pool.dedicated.contains(&page));
            return false;
        }
        // The destinations of planned moves look like holes from outside.
        let is_hidden = planning || self.may_hold_room(id, planning);
        assert!(is_hidden || !self.fits_a_hole(id, request), "a needless page for {request:?}");
        let (_, size) = self.heap.pages(id).unwrap().find(|&(other, _)| other == page).unwrap();
        let needed = pool.footprint(request.size);
        let exact = pool.descriptor.page_size.map(|size| size.max(needed));
        assert!(!pool.is_one_page() || exact == pool.descriptor.page_size);
        assert_eq!(size, if request.dedicated { needed } else { exact.unwrap_or(size) });
        true
    }

    pub(super) fn allocate_batch(&mut self, pick: Pick, batch: Batch) {
        let Some(pool) = self.pick_pool(pick) else {
            return;
        };
        for descriptor in batch.descriptors(self.pools[&pool].scale) {
            if self.allocate(pool, descriptor).is_err() {
                break;
            }
        }
    }

    pub(super) fn allocate(
        &mut self,
        pool: Pool,
        request: AllocationDescriptor<'static>,
    ) -> Result<(), Error> {
        self.note_demand();
        let planning = self.heap.is_defragmenting();
        let result = self.call().allocate_with(pool, &request);
        let allocation =
            result.inspect_err(|error| self.check_refusal(pool, &request, error.clone()))?;
        assert_eq!(allocation.pool(), pool);
        assert!(request.size <= self.max_size(pool));
        let has_grown = self.check_growth(allocation, &request, planning);
        let location = self.occupy(allocation, &request);
        let record = Record { location, descriptor: request, position: self.live.len() };
        assert!(self.records.insert(allocation, record).is_none(), "a handle came twice");
        self.live.push(allocation);
        self.follow_pages();
        if has_grown {
            self.check_new_page(pool);
        }
        Ok(())
    }

    /// Takes in that a range is no longer an allocation's, in the middle of a frame.
    pub(super) fn give_up(&mut self, range: Range) {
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
        self.give_up(self.range(record.location));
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
