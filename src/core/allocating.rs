//! Allocating: the quick search, then a thorough one, then a new page within the limits.

use super::Core;
use super::context::Sweep;
use super::pool::PoolState;
use crate::backing::Backing;
use crate::error::require;
use crate::layout::{Attributes, Flags, NONE, Page, Request, Role, Shape};
use crate::planner::Surroundings;
use crate::policy::PageSizes;
use crate::span::{WORD, bytes};
use crate::{Allocation, AllocationDescriptor, Error, Pool, Result};

/// The most allocations in a pool, counting those freed in this frame. With the holes and reserved
/// blocks beside them, block indices still fit 32 bits. It is checked whenever the pool runs out of
/// slots or of room.
const MAX_ALLOCATIONS: u64 = 1 << 28;

impl<B: Backing> Core<B> {
    /// An `element_size` other than 0 is the stride, if the pool has none.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        id: Pool,
        descriptor: &AllocationDescriptor,
        element_size: u64,
    ) -> Result<Allocation> {
        let layout = &mut self.pools.get_mut(id)?.layout;
        let inferred = element_size != 0 && layout.rules.stride == 0;
        let stride = if inferred { element_size } else { descriptor.stride };
        let mut request = layout.rules.request(&AllocationDescriptor { stride, ..*descriptor })?;
        request.attributes.flags.set(Flags::INFERRED_STRIDE, inferred);
        let (mut index, mut stamp) =
            if descriptor.dedicated { (NONE, 0) } else { layout.allocate_quickly(request) };
        if index == NONE {
            (index, stamp) = self.allocate_slowly(id, request.shape, request.attributes)?;
        }
        if descriptor.pinned || descriptor.tag != 0 {
            self.pools.get_mut(id)?.layout.annotate(index, descriptor.pinned, descriptor.tag);
        }
        Ok(Allocation { pool: id, index, stamp })
    }

    /// The request comes in two parts so that the caller can keep it in registers.
    #[cold]
    #[inline(never)]
    fn allocate_slowly(
        &mut self,
        id: Pool,
        shape: Shape,
        attributes: Attributes,
    ) -> Result<(u32, u32)> {
        let request = Request { shape, attributes };
        let index = self.reserve_slowly(id, request)?;
        Ok((index, self.pools.get_mut(id)?.layout.allocate_reserved(index, request)))
    }

    /// Sees to it that a new allocation reads as zeros. Any clears are submitted now, so that they
    /// cannot undo a write that the caller makes.
    #[inline(always)]
    pub fn make_zero(&mut self, allocation: Allocation) -> Result<()> {
        let layout = &mut self.pools.get_mut(allocation.pool)?.layout;
        if layout.rules.zeroed && layout.make_zero(allocation.index) {
            self.context.list_clears(layout);
            self.context.backing.submit();
        }
        Ok(())
    }

    /// Reserves a block for an allocation that needs a new place.
    pub(super) fn reserve(&mut self, id: Pool, request: Request) -> Result<u32> {
        let layout = &mut self.pools.get_mut(id)?.layout;
        let found =
            if request.is_dedicated() { None } else { layout.reserve_quickly(request.shape) };
        found.map_or_else(|| self.reserve_slowly(id, request), Ok)
    }

    /// Reserves a block for a request that the constant-time search could not serve.
    fn reserve_slowly(&mut self, id: Pool, request: Request) -> Result<u32> {
        let pool = self.pools.get_mut(id)?;
        if pool.layout.allocation_count() + pool.layout.pending_count() >= MAX_ALLOCATIONS {
            let what = "allocations in a pool";
            return Err(Error::LimitReached { what, limit: MAX_ALLOCATIONS });
        }
        let is_one_page = pool.policy.sizes.is_one_page();
        let is_allowed = !(request.is_dedicated() && is_one_page);
        require(is_allowed, "dedicated", 1, "be false in a one-page pool")?;
        let found = match pool.policy.sizes.role_for(request) {
            Role::Dedicated if is_one_page => None,
            Role::Dedicated => reserve_standby_page(pool, request),
            _ => pool.reserve_anywhere(request.shape),
        };
        match found {
            Some(index) => Ok(index),
            None => self.reserve_in_new_page(id, request).or_else(|error| {
                // The destinations of planned moves are the last thing that may be in the way.
                let PoolState { layout, planner, .. } = self.pools.get_mut(id)?;
                if planner.withdraw_plans(layout) {
                    self.reserve_slowly(id, request)
                } else {
                    Err(error)
                }
            }),
        }
    }

    pub(super) fn reserve_in_new_page(&mut self, id: Pool, request: Request) -> Result<u32> {
        let pool = self.pools.get(id)?;
        let (sizes, tail) = (&pool.policy.sizes, pool.layout.rules.tail);
        let is_one_page = sizes.is_one_page();
        let (wanted, least) = sizes.next_page(request, pool.layout.usage());
        let may_grow = sizes.may_grow(least, || {
            let in_service = |page: &&Page| page.is_in_service();
            pool.layout.pages().iter().map(|(_, page)| page).filter(in_service).count()
                - pool.idle_pages().filter(in_service).count()
        });
        let room = self.room_for(2 * wanted + tail).saturating_sub(tail);
        if may_grow && least <= room {
            let size = sizes.share_of(room).clamp(least, wanted);
            return self.grow(id, size, request).or_else(|error| {
                // The device may still have room for less, or once the idle pages are gone.
                let modest = PageSizes::after_failure(size, least);
                let may_succeed = self.sweep(Sweep::All) > 0 || modest < size;
                if may_succeed { self.grow(id, modest, request) } else { Err(error) }
            });
        }

        let PoolState { layout, policy, .. } = self.pools.get_mut(id)?;
        let usage = layout.usage();
        if policy.trigger.note_refusal(request.shape.size, usage) {
            layout.note_edit();
        }
        let requested = request.size();
        let Some(max_pages) = policy.sizes.max_pages.filter(|_| !may_grow) else {
            return Err(self.out_of_budget(id, requested));
        };
        let capacity = policy.sizes.fixed.filter(|_| is_one_page).unwrap_or(usage.capacity * WORD);
        let free = capacity.saturating_sub((usage.capacity - usage.unused()) * WORD);
        Err(Error::PoolFull { requested, max_pages, capacity, free })
    }

    /// Adds a page of `size` bytes, and reserves its start.
    fn grow(&mut self, id: Pool, size: u64, request: Request) -> Result<u32> {
        self.make_room(size + self.layout(id)?.rules.tail);
        let PoolState { layout, policy, .. } = self.pools.get_mut(id)?;
        let role = policy.sizes.role_for(request);
        // The pool's idle pages are too small for what it is now asked for.
        if role == Role::Open || policy.sizes.max_pages.is_some() {
            self.context.sweep(layout, Sweep::All);
        }
        let page = self.context.create_page(layout, size, role)?;
        if role == Role::Open {
            policy.sizes.note_growth(layout.usage());
            policy.trigger.note_growth(size / WORD, layout.usage(), self.context.frame);
        }
        Ok(layout.reserve_at_end(page, request.shape))
    }

    /// How much of a page of `size` bytes the budget allows once the idle pages are gone.
    pub(super) fn room_for(&self, size: u64) -> u64 {
        let mut unused = self.pools.iter().flat_map(PoolState::idle_pages);
        let mut room = self.context.headroom();
        while room < size
            && let Some(page) = unused.next()
        {
            room += bytes(page.size);
        }
        room.min(size)
    }

    /// Destroys the idle pages if the budget needs that for a new page of `size` bytes.
    pub(super) fn make_room(&mut self, size: u64) {
        if size > self.context.headroom() {
            self.sweep(Sweep::All);
        }
    }
}

/// Reserves the whole of a page that an earlier `resize` created and could not use yet.
fn reserve_standby_page(pool: &mut PoolState, request: Request) -> Option<u32> {
    let suits = |page: &Page| page.role == Role::Standby && page.size == request.shape.size;
    let (slot, _) = pool.layout.empty_pages().find(|(_, page)| suits(page))?;
    pool.layout.set_role(slot, Role::Dedicated);
    Some(pool.layout.reserve_at_end(slot, request.shape))
}
