//! The budget, what refusals say, and whether the heap keeps to it.

use std::assert_matches;

use wgpu_heap::{AllocationDescriptor, Error, Pool, Remedy};

use super::operation::{Batch, Pick};
use super::state::{Demand, Model};

impl Model {
    pub(super) fn set_budget(&mut self, budget: Option<u64>) {
        let (limit, requested) = (budget.unwrap_or(u64::MAX), self.minimums());
        self.note_demand();
        let result = self.call().set_budget(budget);
        if requested > limit {
            return assert_eq!(result, Err(Error::TooLarge { requested, limit }));
        }
        result.unwrap();
        self.ceiling = if self.reserved() > limit { self.ceiling.max(limit) } else { limit };
        (self.budget, self.lowest_budget) = (budget, self.lowest_budget.min(limit));
        self.refused.clear();
    }

    pub(super) fn minimums(&self) -> u64 {
        self.pools.values().map(|pool| pool.minimum).sum()
    }

    /// What the other pools are owed of their `min_bytes`.
    fn withheld_from(&self, id: Pool) -> u64 {
        let others = self.pools.iter().filter(|&(&other, _)| other != id);
        others.map(|(_, pool)| pool.minimum.saturating_sub(pool.reserved())).sum()
    }

    /// Checks that the budget allowed the page that a request has just been given.
    pub(super) fn check_new_page(&self, id: Pool) {
        let (pool, budget) = (&self.pools[&id], self.budget.unwrap_or(u64::MAX));
        let withheld = if pool.reserved() <= pool.minimum { 0 } else { self.withheld_from(id) };
        assert!(self.reserved() + withheld <= budget, "a request got a page beyond the budget");
    }

    fn demand(&self, id: Pool, request: &AllocationDescriptor) -> Demand {
        (id, self.pools[&id].footprint(request.size), self.step(id, request))
    }

    /// Whether a hole in a pool may be out of reach because of a refused request. It may be held
    /// for that request, or lie in a page that is being emptied for it.
    pub(super) fn may_hold_room(&self, id: Pool, planning: bool) -> bool {
        self.refused.keys().any(|&(pool, ..)| planning || pool == id)
    }

    /// Checks that a request was refused for a true reason, with true figures.
    pub(super) fn check_refusal(&mut self, id: Pool, request: &AllocationDescriptor, error: Error) {
        self.tally.refusals += 1;
        let (pool, requested, limit) = (&self.pools[&id], request.size, self.max_size(id));
        if requested.max(1) > limit {
            return assert_eq!(error, Error::TooLarge { requested, limit });
        }
        if request.dedicated && pool.is_one_page() {
            return assert_matches!(error, Error::InvalidValue { name: "dedicated", .. });
        }
        // Above the budget, a page that has been emptied is not taken back into use.
        let planning = self.heap.is_defragmenting();
        let is_over = self.reserved() + self.withheld_from(id) > self.budget.unwrap_or(u64::MAX);
        let is_held = self.may_hold_room(id, planning) || planning && is_over;
        assert!(is_held || !self.fits_a_hole(id, request), "{request:?} fits, but: {error}");
        let demand = self.demand(id, request);
        let Error::PoolFull { remedy, .. } = error else {
            let least = pool.descriptor.page_size.filter(|_| !request.dedicated).unwrap_or(0);
            let page_size = pool.footprint(requested).max(least);
            return self.check_out_of_budget(demand, error, requested, page_size);
        };
        let max_pages = pool.descriptor.max_pages.unwrap();
        let only_page = pool.descriptor.page_size.filter(|_| pool.is_one_page());
        let outgrown = only_page.is_some_and(|size| requested > size);
        assert!(outgrown || pool.in_service().count() == max_pages as usize);
        assert_eq!(remedy == Remedy::Never, outgrown, "{error}");
        let live = self.records.values().filter(|record| record.location.page.pool() == id);
        let used: u64 = live.map(|record| self.range(record.location).size).sum();
        let capacity = only_page.unwrap_or(pool.pages.values().sum());
        let free = capacity - used;
        assert_eq!(error, Error::PoolFull { requested, max_pages, capacity, free, remedy });
        self.note_refusal(demand, 0);
    }

    pub(super) fn check_out_of_budget(
        &mut self,
        demand @ (id, ..): Demand,
        error: Error,
        requested: u64,
        page_size: u64,
    ) {
        let budget = self.budget.unwrap_or_else(|| panic!("there is no budget, but: {error}"));
        let (pool, reserved) = (&self.pools[&id], self.reserved());
        let own = self.pending.iter().filter(|range| range.page.pool() == id);
        let pending = own.map(|range| range.size).sum::<u64>();

        let cost = page_size + pool.tail;
        let others = self.refused.iter().filter(|&(&other, _)| other != demand);
        let held: u64 = others.map(|(_, bytes)| bytes).sum();
        let kept = match pool.reserved() + cost <= pool.minimum {
            true => 0,
            false => self.withheld_from(id) + held + self.reserve(budget),
        };
        assert!(reserved + cost + kept > budget, "there is room, but: {error}");

        let Error::OutOfBudget { reclaimable, remedy, .. } = error else { panic!("{error}") };
        assert_eq!(remedy == Remedy::Later, reclaimable >= requested.max(1), "{error}");
        assert_eq!(
            error,
            Error::OutOfBudget { requested, budget, reserved, pending, reclaimable, remedy }
        );
        self.note_refusal(demand, cost);
    }

    /// The most that the heap keeps of the budget in order to be able to replace a page.
    fn reserve(&self, budget: u64) -> u64 {
        let shrinkable = self.pools.values().filter(|pool| pool.descriptor.page_size.is_none());
        shrinkable.map(|pool| (budget / 32).max(4096) + pool.tail).max().unwrap_or(0)
    }

    fn note_refusal(&mut self, demand: Demand, cost: u64) {
        let held = self.refused.entry(demand).or_default();
        (*held, self.restful_frames) = (cost.max(*held), 0);
    }

    /// Whether alignment leaves only small gaps. The heap estimates them from a sample, so with
    /// large ones it can promise room that is not there.
    fn is_predictable(&self, id: Pool, request: &AllocationDescriptor) -> bool {
        let live = self.records.values().map(|one| (one.location.page.pool(), &one.descriptor));
        live.chain([(id, request)]).all(|(pool, descriptor)| {
            let (_, footprint, step) = self.demand(pool, descriptor);
            step <= self.pools[&pool].granule.max(footprint)
        })
    }

    /// Fills a pool and thins the heap out, so that larger requests are refused although there is
    /// room. Holds the heap to each [`Remedy::Later`] that they get.
    pub(super) fn insist(&mut self, pick: Pick, batch: Batch) {
        let Some(pool) = self.pick_pool(pick) else {
            return;
        };
        self.cancel();
        let batch: Vec<_> = batch.descriptors(self.pools[&pool].scale).collect();
        let plain = |request| AllocationDescriptor { alignment: 0, ..request };
        let is_limited = self.budget.is_some() || self.pools[&pool].descriptor.max_pages.is_some();
        let mut filling = batch.iter().cycle().take(if is_limited { 300 } else { 0 });
        if filling.any(|&request| self.allocate(pool, plain(request)).is_err()) {
            self.free_share(128);
        }
        for request in batch.into_iter().take(8) {
            let request = AllocationDescriptor { size: request.size.saturating_mul(3), ..request };
            let Err(error) = self.allocate(pool, request) else { continue };
            if error.remedy() != Remedy::Later || !self.is_predictable(pool, &request) {
                return;
            }
            self.tally.promises += 1;
            let is_placed = (0..self.patience()).any(|_| {
                self.defragment(Default::default());
                self.allocate(pool, request).is_ok()
            });
            assert!(is_placed, "{request:?} was never placed, after: {error}");
        }
    }
}
