//! The budget: what it has left for a new page, and what a refusal says and sets in motion.

use super::Core;
use super::context::unused_minimum;
use super::pool::{PoolState, Sweep};
use crate::backing::Backing;
use crate::layout::{EFFORT_OF_A_CALL, Shape};
use crate::policy::{Demand, HeapOutlook, PoolOutlook, Room, Route};
use crate::span::{WORD, bytes};
use crate::{Error, Pool, Remedy, Result};

/// A request that there is no room for.
pub(super) struct Refused {
    pub pool: Pool,
    pub shape: Shape,
    /// The bytes asked for.
    pub requested: u64,
    /// The bytes of the smallest new page that would do, if its pool may have another.
    pub page: Option<u64>,
    /// Whether a hole in a shared page would do.
    pub can_share: bool,
}

impl<B: Backing> Core<B> {
    pub fn set_budget(&mut self, budget: u64) -> Result<()> {
        self.check_minimums(budget)?;
        let context = &mut self.context;
        context.ceiling =
            if context.reserved > budget { context.ceiling.max(budget) } else { budget };
        context.budget = budget;
        for pool in self.pools.iter_mut() {
            pool.layout.rules.set_budget(budget);
            pool.policy.sizes.set_budget(budget, &pool.layout.rules);
            pool.policy.rest.end();
        }
        self.forget_demands(|_| true);
        Ok(())
    }

    /// Refuses a budget that cannot cover the pools' `min_bytes`.
    pub(super) fn check_minimums(&self, budget: u64) -> Result<()> {
        let requested =
            self.pools.iter().map(|pool| pool.layout.rules.min_bytes).fold(0, u64::saturating_add);
        if requested > budget { Err(Error::TooLarge { requested, limit: budget }) } else { Ok(()) }
    }

    fn room(&self, id: Pool, shape: Shape, needed: u64) -> Result<Room> {
        let withheld = self.context.withheld - unused_minimum(self.layout(id)?);
        let (reserved, held) = (self.context.reserved, self.demands.held_before(id, shape));
        Ok(Room { budget: self.context.budget.saturating_sub(withheld), reserved, held, needed })
    }

    /// The outlook of the whole heap. `each` is shown that of each pool.
    pub(super) fn outlook(&mut self, mut each: impl FnMut(Pool, PoolOutlook)) -> HeapOutlook {
        let (mut total, mut effort) = (HeapOutlook::default(), EFFORT_OF_A_CALL);
        for pool in self.pools.iter_mut().chain(self.destroyed.iter_mut().map(Box::as_mut)) {
            let outlook = pool.outlook(&self.context, &mut effort);
            total.add(&outlook);
            each(pool.layout.id, outlook);
        }
        total
    }

    /// The bytes that a new page for a request may take now, once the idle pages are gone, and
    /// those of them that may be room to spare. The request needs `needed`, and has no use for more than `wanted`.
    pub(super) fn available(
        &mut self,
        id: Pool,
        shape: Shape,
        needed: u64,
        wanted: u64,
    ) -> Result<[u64; 2]> {
        let room = self.room(id, shape, needed)?;
        let left = room.budget.saturating_sub(room.reserved);
        // No reserve is as large as a sixteenth of the budget.
        if left.saturating_sub(room.held + room.budget / 16) >= wanted {
            return Ok([wanted; 2]);
        }
        let idle_bytes = |PoolState { layout, .. }: &PoolState, pages: u64| match layout.id == id {
            true => pages,
            // What a pool's minimum covers is of no use to the others.
            false => pages.min(layout.reserved_bytes().saturating_sub(layout.rules.min_bytes)),
        };
        let idle = self.pools.iter().map(|pool| {
            idle_bytes(
                pool,
                pool.spare_pages().map(|page| bytes(page.size) + pool.layout.rules.tail).sum(),
            )
        });
        let reserved = room.reserved - idle.sum::<u64>();
        let own =
            unused_minimum(self.layout(id)?).min(self.context.budget.saturating_sub(reserved));
        let outlook = self.outlook(|_, _| {});
        let may_have_reserve = self.demands.may_have_reserve(id, shape);
        let untouchable = if may_have_reserve { room.held } else { outlook.untouchable(room) };
        let kept = [untouchable, room.held + outlook.reserve];
        Ok(kept.map(|kept| room.budget.saturating_sub(reserved + kept).max(own)))
    }

    /// Destroys the idle pages if the budget needs that for a new page of `size` bytes in a pool.
    pub(super) fn make_room(&mut self, id: Pool, size: u64) -> Result<()> {
        let withheld = self.context.withheld - unused_minimum(self.layout(id)?);
        if self.context.reserved + withheld + size > self.context.budget {
            self.sweep(Sweep::Spare);
        }
        Ok(())
    }

    /// Works out what a refusal should say, and has `defragment` make room if that may be possible.
    #[cold]
    pub(super) fn refuse(&mut self, refused: Refused) -> Error {
        let Refused { pool: id, shape, requested, page, can_share } = refused;
        let Ok(room) = self.room(id, shape, page.unwrap_or(0)) else { return Error::StaleHandle };
        let mut own = PoolOutlook::default();
        let heap = self.outlook(|pool, outlook| own = if pool == id { outlook } else { own });
        let freed = self
            .pools
            .iter()
            .map(|pool| pool.layout.usage().freed_bytes)
            .fold(0, u64::wrapping_add);
        let Ok(pool) = self.pools.get_mut(id) else { return Error::StaleHandle };

        let (recoverable, is_page_sure) = heap.promise(room);
        let (is_hole_sure, is_hole_possible) =
            if can_share { own.hole_prospects(shape) } else { (false, false) };
        // Near the budget, making a hole costs as much as making room for a page.
        let is_costly = page.is_some() && heap.is_crowded(room);
        // Above the budget, a page that the frees empty is released at once.
        let has_pending_fit = room.reserved <= room.budget && pool.layout.has_pending_fit(shape);
        // The estimates waver while pages are being replaced, but a promise stands while it can be kept.
        let promised = self.demands.promised_route(id, shape).filter(|route| match route {
            Route::Page(_) => page.is_some() && heap.is_possible(room),
            Route::Hole => is_hole_possible && page.is_none(),
        });
        let (route, is_sure) = match page {
            _ if can_share && has_pending_fit => (Some(Route::Hole), true),
            Some(page) if is_page_sure => (Some(Route::Page(page)), true),
            _ if is_hole_sure && !is_costly => (Some(Route::Hole), true),
            _ if promised.is_some() => (promised, true),
            Some(page) if heap.is_possible(room) => (Some(Route::Page(page)), false),
            _ => (is_hole_possible.then_some(Route::Hole), false),
        };
        let asked = self.context.frame;
        let postponed = (is_costly && !is_sure).then_some((asked, freed));

        let (usage, sample) = (pool.layout.usage(), pool.sample(&mut 0));
        let sizes = &pool.policy.sizes;
        let error = match sizes.max_pages.filter(|_| page.is_none()) {
            Some(max_pages) => {
                let capacity =
                    sizes.fixed.filter(|_| sizes.is_one_page()).unwrap_or(usage.capacity * WORD);
                let free = capacity.saturating_sub((usage.capacity - usage.unused()) * WORD);
                let remedy = match () {
                    _ if is_sure => Remedy::Later,
                    _ if sizes.is_one_page() && !can_share => Remedy::Never,
                    _ if can_share => {
                        own.remedy_when_full(bytes(shape.size), sample, max_pages.into())
                    }
                    // A whole page has to go.
                    _ => Remedy::Free { bytes: own.live.max(1) },
                };
                Error::PoolFull { requested, max_pages, capacity, free, remedy }
            }
            None => Error::OutOfBudget {
                requested,
                budget: self.context.budget,
                reserved: room.reserved,
                pending: usage.pending * WORD,
                reclaimable: if is_sure {
                    recoverable.max(requested).max(1)
                } else {
                    recoverable.min(requested.saturating_sub(1))
                },
                remedy: if is_sure { Remedy::Later } else { heap.remedy(room) },
            },
        };
        match route {
            Some(route) => self.demands.insert(Demand {
                pool: id,
                shape,
                can_share,
                route,
                reserve: Some(heap.untouchable(room) - room.held),
                is_promised: is_sure,
                block: None,
                postponed,
                asked,
                met: None,
            }),
            None => self.forget_demands(|demand| (demand.pool, demand.shape) == (id, shape)),
        }
        error
    }

    /// Drops the demands that are `chosen`, and gives back the blocks that were held for them.
    pub(super) fn forget_demands(&mut self, chosen: impl Fn(&Demand) -> bool) {
        for demand in self.demands.list.extract_if(.., |demand| chosen(demand)) {
            if let Some((block, pool)) = demand.block.zip(self.pools.get_mut(demand.pool).ok()) {
                pool.layout.cancel_reservation(block);
                // The block may have been in the way of a job, which is now worth repeating.
                pool.layout.note_edit();
            }
        }
    }
}
