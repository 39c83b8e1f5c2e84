//! What happens when no hole is at hand: a thorough search, then a new page within the limits.

use super::VirtualHeap;
use super::backing::Backing;
use super::blocks::{WORD, bytes};
use super::lifecycle::{Context, Sweep};
use super::pages::Role;
use super::pool::PoolState;
use super::request::{MAX_SHARED_PAGE_BYTES, Request, Shape, Traits};
use crate::error::require;
use crate::{Error, Pool, Result};

pub(super) const MIN_PAGE_BYTES: u64 = 256 << 10;

/// The most allocations in a pool, counting those freed in this frame. With the holes and planned
/// moves beside them, block indices still fit 32 bits. It is checked whenever the pool runs out of
/// slots or of room.
const MAX_ALLOCATIONS: u64 = 1 << 28;

impl PoolState {
    /// Takes a block if any free range of the pool fits, in a closed page if need be.
    fn take_thoroughly(&mut self, shape: Shape) -> Option<u32> {
        const PROBES: usize = 4;
        let mut hole = self.space.search(shape, PROBES);
        if hole.is_none() {
            self.space.drain_quick_lists();
        }
        loop {
            hole = hole.or_else(|| self.space.search(shape, usize::MAX));
            if hole.is_some() || !self.reopen_a_page_for(shape) {
                return Some(self.space.carve(hole?, shape));
            }
        }
    }

    /// The kind of page that a request needs. A pool with a page size shares no other pages, as it
    /// could never swap them for smaller ones.
    fn role_for(&self, request: Request) -> Role {
        let oversized = self.rules.page_size.is_some_and(|size| bytes(request.shape.size) > size);
        if oversized || request.traits.has(Traits::DEDICATED) {
            Role::Dedicated
        } else {
            Role::Open
        }
    }

    /// Takes the whole of a page that a resize left to wait for its confirmation.
    fn take_successor(&mut self, shape: Shape) -> Option<u32> {
        let pages = &mut self.space.pages;
        let waits =
            |&&page: &&u32| (pages[page].role, pages[page].size) == (Role::Successor, shape.size);
        let page = *self.space.emptied.iter().find(waits).filter(|_| !self.rules.is_one_page())?;
        pages[page].role = Role::Dedicated;
        Some(self.space.carve(self.space.last_block_of(page), shape))
    }

    /// The size that the pool would like its next page to have, and the least that will do.
    fn next_page_size(&self, request: Request) -> (u64, u64) {
        let needed = bytes(request.shape.size);
        if self.role_for(request) == Role::Dedicated {
            return (needed, needed);
        }
        if let Some(size) = self.rules.page_size {
            return (size, size);
        }
        // While a pool is loading, growing fast keeps its buffers few, and soon makes each a whole
        // block of driver memory, the only kind that wgpu gives back. One that mostly replaces its
        // contents needs just a little more room.
        let capacity = self.space.capacity * WORD;
        let (allocated, freed) = self.tallies_at_growth;
        let grown =
            match self.freed.bytes_since(freed) > self.allocated.bytes_since(allocated) / 4 * 3 {
                true => capacity / 6,
                false => capacity.min(32 << 20).max(capacity / 2 + MIN_PAGE_BYTES),
            };
        let grown = grown.clamp(MIN_PAGE_BYTES, MAX_SHARED_PAGE_BYTES);
        // Rounding to the nearest power of two ignores the bytes that fitting took off.
        let size = 1u64 << (grown + grown / 2).ilog2();
        let size = size.max((2 * needed).next_power_of_two());
        if size > MAX_SHARED_PAGE_BYTES {
            return (needed, needed);
        }
        (self.rules.fitted(size).min(self.rules.max_page_size), needed)
    }

    /// The words that no live allocation occupies.
    pub fn unused_size(&self) -> u64 {
        self.space.capacity + self.pending.size + self.defragmenter.planned_size - self.space.used
    }

    /// Whether the pool can have a page of `size` bytes once its idle ones are gone.
    fn may_grow(&self, size: u64) -> bool {
        let kept = || self.space.pages.len() - self.idle_pages().count();
        let outgrown = self.rules.is_one_page() && Some(size) > self.rules.page_size;
        !outgrown && self.rules.max_pages.is_none_or(|max| kept() < max as usize)
    }

    fn full(&self, requested: u64, max_pages: u32) -> Error {
        let taken = (self.space.capacity - self.unused_size()) * WORD;
        let capacity = match self.rules.page_size {
            Some(size) if self.rules.is_one_page() => size,
            _ => self.space.capacity * WORD,
        };
        Error::PoolFull { requested, max_pages, capacity, free: capacity - taken }
    }
}

impl VirtualHeap {
    /// Takes a block for a request that the constant-time search could not serve.
    #[cold]
    pub(super) fn take_slowly(
        &mut self,
        backing: &mut dyn Backing,
        id: Pool,
        shape: Shape,
        traits: Traits,
    ) -> Result<u32> {
        let request = Request::new(shape, traits);
        let pool = self.pools.get_mut(id)?;
        if pool.allocation_count() + pool.pending.blocks.len() as u64 >= MAX_ALLOCATIONS {
            return Err(Error::LimitReached {
                what: "allocations in a pool",
                limit: MAX_ALLOCATIONS,
            });
        }
        let dedicated = traits.has(Traits::DEDICATED) && pool.rules.is_one_page();
        require(!dedicated, "dedicated", 1, "be false in a one-page pool")?;
        let found = match pool.role_for(request) {
            Role::Dedicated => pool.take_successor(shape),
            _ => pool.take_thoroughly(shape),
        };
        if let Some(index) = found {
            return Ok(index);
        }

        let (wanted, least) = pool.next_page_size(request);
        let (may_grow, granule) = (pool.may_grow(least), pool.rules.granule);
        let room = self.room_for(2 * wanted);
        if may_grow && least <= room {
            // Room to grow takes half of what the budget has left at most, so that other pools,
            // and the swaps of defragmentation, still find some.
            let share = (room / 2).max(MIN_PAGE_BYTES).min(room) / granule * granule;
            let size = share.clamp(least, wanted);
            return self.grow(backing, id, size, request).or_else(|error| {
                // The device may still have room for less, or once the idle pages are gone.
                let modest = least.max(MIN_PAGE_BYTES).min(size);
                match self.trim_on(backing) > 0 || modest < size {
                    true => self.grow(backing, id, modest, request),
                    false => Err(error),
                }
            });
        }

        // The destinations of planned moves are the last thing that may be in the way.
        let pool = self.pools.get_mut(id)?;
        if pool.withdraw_plans() {
            return self.take_slowly(backing, id, shape, traits);
        }
        pool.note_refusal(shape.size);
        match pool.rules.max_pages {
            Some(max_pages) if !may_grow => Err(pool.full(request.size, max_pages)),
            _ => Err(self.out_of_budget(id, request.size)),
        }
    }

    fn grow(
        &mut self,
        backing: &mut dyn Backing,
        id: Pool,
        size: u64,
        request: Request,
    ) -> Result<u32> {
        self.make_room(backing, size);
        let pool = self.pools.get_mut(id)?;
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        let role = pool.role_for(request);
        // The pool's idle pages are too small for what it is now asked for.
        if role == Role::Open || pool.rules.max_pages.is_some() {
            pool.destroy_idle_pages(Sweep::All, context);
        }
        let page = pool.create_page(size, role, context)?;
        if role == Role::Open {
            pool.tallies_at_growth = (pool.allocated, pool.freed);
            pool.note_growth(size / WORD, context.ledger.frame);
        }
        Ok(pool.space.carve(pool.space.last_block_of(page), request.shape))
    }

    /// How much of a page of `size` bytes the budget allows once the idle pages are gone.
    pub(super) fn room_for(&self, size: u64) -> u64 {
        let mut idle = self.pools.iter().flat_map(PoolState::idle_pages);
        let mut room = self.ledger.headroom();
        while let Some(page) = idle.next().filter(|_| room < size) {
            room += bytes(page.size);
        }
        room.min(size)
    }

    /// Destroys the idle pages if the budget needs that for a new page of `size` bytes.
    pub(super) fn make_room(&mut self, backing: &mut dyn Backing, size: u64) {
        if size > self.ledger.headroom() {
            self.sweep(backing, Sweep::All);
        }
    }
}
