//! Allocating: the quick search, then a thorough one, then a new page within the limits.

use super::Core;
use super::budget::Refused;
use super::pool::{PoolState, Sweep};
use crate::backing::Backing;
use crate::error::require;
use crate::layout::{Attributes, EFFORT_OF_A_CALL, Flags, NONE, Page, Request, Role, Shape, Usage};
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
        let index = self.reserve_slowly(id, request, 0)?;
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

    /// Reserves a block for an allocation that needs a new place. `room` is how many more words it is
    /// expected to grow by.
    pub(super) fn reserve(&mut self, id: Pool, request: Request, room: u32) -> Result<u32> {
        let layout = &mut self.pools.get_mut(id)?.layout;
        layout.set_effort(EFFORT_OF_A_CALL);
        let found = match room {
            _ if request.is_dedicated() => None,
            0 => layout.reserve_quickly(request.shape),
            _ => layout.reserve_with_room(request.shape, room),
        };
        found.map_or_else(|| self.reserve_slowly(id, request, room), Ok)
    }

    /// Reserves a block for a request that the constant-time search could not serve.
    fn reserve_slowly(&mut self, id: Pool, request: Request, room: u32) -> Result<u32> {
        let pool = self.pools.get_mut(id)?;
        if pool.layout.allocation_count() + pool.layout.pending_count() >= MAX_ALLOCATIONS {
            let what = "allocations in a pool";
            return Err(Error::LimitReached { what, limit: MAX_ALLOCATIONS });
        }
        let is_one_page = pool.policy.sizes.is_one_page();
        let is_allowed = !(request.is_dedicated() && is_one_page);
        require(is_allowed, "dedicated", 1, "be false in a one-page pool")?;
        pool.layout.set_effort(EFFORT_OF_A_CALL);
        let found = match pool.policy.sizes.role_for(request) {
            Role::Dedicated if is_one_page => None,
            Role::Dedicated => reserve_standby_page(pool, request),
            _ => self.reserve_in_shared_page(id, request.shape)?,
        };
        found.map_or_else(|| self.reserve_in_new_page(id, request, room), Ok)
    }

    fn reserve_in_shared_page(&mut self, id: Pool, shape: Shape) -> Result<Option<u32>> {
        let pool = self.pools.get_mut(id)?;
        let demand = self.demands.position(id, shape);
        // Work for an earlier request is not undone for a later one.
        let may_reopen = !self.demands.any_needs_work();
        let mut found = demand.and_then(|position| self.demands.list[position].block.take());
        found = found.or_else(|| pool.reserve_anywhere(shape, may_reopen));
        if found.is_none() && pool.layout.release_backlog(EFFORT_OF_A_CALL as usize) > 0 {
            self.context.list_clears(&mut pool.layout);
            self.context.backing.submit();
            found = pool.layout.reserve_thoroughly(shape);
        }
        if let Some(position) = demand.filter(|_| found.is_some()) {
            self.demands.list.remove(position);
        }
        Ok(found)
    }

    pub(super) fn reserve_in_new_page(
        &mut self,
        id: Pool,
        request: Request,
        room: u32,
    ) -> Result<u32> {
        let pool = self.pools.get(id)?;
        let (sizes, tail) = (&pool.policy.sizes, pool.layout.rules.tail);
        // Pages that are empty say nothing about how fast the pool is growing.
        let usage = pool.layout.usage();
        let usage = Usage { capacity: usage.capacity - pool.empty_size(), ..usage };
        let (wanted, least) = sizes.next_page(request, bytes(room), usage);
        let may_grow = sizes.may_grow(least, || {
            let pages = pool.layout.pages().iter().filter(|(_, page)| page.is_in_service());
            pages.count() - pool.spare_pages().filter(|page| page.is_in_service()).count()
        });
        let [available, spare] = match may_grow {
            true => self.available(id, request.shape, least + tail, 2 * wanted + tail)?,
            false => [0; 2],
        }
        .map(|bytes| bytes.saturating_sub(tail));
        let pool = self.pools.get_mut(id)?;
        if least <= available {
            let size = pool.policy.sizes.share_of(available, spare, usage).clamp(least, wanted);
            return self.grow(id, size, request).or_else(|error| {
                // The device may still have room for less, or once the idle pages are gone.
                let modest = PageSizes::after_failure(size, least);
                let may_succeed = self.sweep(Sweep::Spare) > 0 || modest < size;
                if may_succeed { self.grow(id, modest, request) } else { Err(error) }
            });
        }
        // The destinations of planned moves are the last thing that may be in the way.
        if !self.demands.any_needs_work() && pool.planner.withdraw_plans(&mut pool.layout) {
            return self.reserve_slowly(id, request, room);
        }
        let can_share = pool.policy.sizes.role_for(request) != Role::Dedicated;
        let page = may_grow.then_some(least + tail);
        Err(self.refuse(Refused {
            pool: id,
            shape: request.shape,
            requested: request.size(),
            page,
            can_share,
        }))
    }

    /// Adds a page of `size` bytes, and reserves its start.
    fn grow(&mut self, id: Pool, size: u64, request: Request) -> Result<u32> {
        self.make_room(id, size + self.layout(id)?.rules.tail)?;
        let pool = self.pools.get_mut(id)?;
        let is_dedicated = pool.policy.sizes.role_for(request) == Role::Dedicated;
        let used = pool.layout.usage().used + u64::from(request.shape.size);
        if !is_dedicated {
            pool.policy.retention.note_growth(size / WORD, used, self.context.frame);
        }
        let may_keep =
            pool.policy.retention.may_keep_idle(pool.layout.usage().capacity + size / WORD);
        // The idle pages did not suit this request. The large ones may be kept for others.
        pool.sweep_where(&mut self.context, |policy, page, _, _| {
            let is_kept = is_dedicated || page.role == Role::Large && may_keep;
            policy.sizes.max_pages.is_some() || !is_kept
        });
        let role = if is_dedicated { Role::Dedicated } else { pool.policy.sizes.role_of(size) };
        let page = self.context.create_page(&mut pool.layout, size, role)?;
        if !is_dedicated {
            pool.policy.sizes.note_growth(pool.layout.usage());
        }
        let index = pool.layout.reserve_at_end(page, request.shape);
        self.forget_demands(|demand| (demand.pool, demand.shape) == (id, request.shape));
        Ok(index)
    }
}

/// Reserves the whole of a page that an earlier `resize` created and could not use yet.
fn reserve_standby_page(pool: &mut PoolState, request: Request) -> Option<u32> {
    let suits = |page: &Page| page.role == Role::Standby && page.size == request.shape.size;
    let (slot, _) = pool.layout.empty_pages().find(|(_, page)| suits(page))?;
    pool.layout.set_role(slot, Role::Dedicated);
    Some(pool.layout.reserve_at_end(slot, request.shape))
}
