//! Giving an allocation, or the page of a one-page pool, another size.

use super::VirtualHeap;
use super::backing::Backing;
use super::blocks::{Block, State, WORD, bytes};
use super::lifecycle::{Context, Sweep};
use super::pages::Role;
use super::pool::PoolState;
use super::request::{Request, Shape, Traits};
use crate::error::require;
use crate::span::Span;
use crate::{Allocation, AllocationDescriptor, Error, Move, Pool, Result};

/// Moving data into a buffer that may turn out not to exist could lose it.
const UNCONFIRMED: Error = Error::WouldBlock {
    alternative: "WebGPU has yet to confirm a new buffer: await `flush()` and call again",
};

impl PoolState {
    /// The request for a live allocation at another size. An `element_size` other than 0 replaces
    /// a stride that was itself inferred from one.
    fn resized(&self, allocation: Allocation, size: u64, element_size: u64) -> Result<Request> {
        let old = Traits::of(self.block(allocation)?);
        let inferred = old.has(Traits::INFERRED_STRIDE);
        let mut request = self.rules.request(&AllocationDescriptor {
            size,
            alignment: old.alignment(),
            stride: match inferred && element_size != 0 {
                true => element_size,
                false => old.stride.into(),
            },
            tag: self.tag(allocation.index),
            pinned: old.has(Traits::PINNED),
            volatile: old.has(Traits::VOLATILE),
            dedicated: old.has(Traits::DEDICATED),
            contents: None,
        })?;
        request.traits.set(Traits::INFERRED_STRIDE, inferred);
        Ok(request)
    }

    /// Records that an allocation, which was `old`, now has the size of `request`.
    fn commit_size(&mut self, index: u32, old: &Block, request: Request) {
        request.traits.store(&mut self.space.blocks[index]);
        self.freed.add(old.requested());
        self.allocated.add(request.size);
        self.epoch += 1;
    }

    /// Changes the size of a block where it lies, if the hole above it allows.
    fn resize_in_place(&mut self, index: u32, size: u32, backing: &mut dyn Backing) -> bool {
        let old = self.space.blocks[index];
        if size < old.size {
            let rest = self.space.blocks.split_back(index, size);
            let range = self.space.blocks[rest];
            self.vacate(&range, backing);
            self.space.release(rest);
        } else if size > old.size {
            if self.space.pages[old.page].role == Role::Closed {
                self.withdraw_plans();
            }
            // The room may be any run of holes and cached blocks.
            if self.space.blocks.above(index).take(2).any(|(_, block)| block.is(State::Cached)) {
                self.space.drain_quick_lists();
            }
            let hole = self.space.blocks[index].above;
            let extra = Shape { size: size - old.size, step: 1 };
            if !self.space.blocks[hole].is(State::Free) || !extra.fits(&self.space.blocks[hole]) {
                return false;
            }
            self.space.carve(hole, extra);
            self.space.blocks.absorb_above(index);
        }
        true
    }

    /// Checks that the contents of one block can safely be copied to another.
    fn prepare_copy(&self, from: u32, to: u32, backing: &mut dyn Backing) -> Result<()> {
        let [from, to] = [from, to].map(|index| self.span(&self.space.blocks[index]).buffer);
        let ready = backing.is_confirmed(from)
            && backing.is_confirmed(to)
            && (from != to || backing.prepare_copies_within(from)?);
        if ready { Ok(()) } else { Err(UNCONFIRMED) }
    }

    fn page_with(&self, wanted: impl Fn(Role) -> bool) -> Option<u32> {
        let mut pages = self.space.pages.iter();
        pages.find(|(_, page)| wanted(page.role)).map(|(slot, _)| slot)
    }

    /// The bytes that the allocations of a page take when packed in their order.
    fn packed_bytes(&self, page: u32) -> u64 {
        bytes(
            self.space
                .live_blocks_of(page)
                .fold(0, |end, (_, block)| end + self.rules.shape_of(block).gap(end) + block.size),
        )
    }
}

impl VirtualHeap {
    /// Takes a block for an allocation that needs a new place.
    fn take(&mut self, backing: &mut dyn Backing, pool: Pool, request: Request) -> Result<u32> {
        let space = &mut self.pools.get_mut(pool)?.space;
        let Request { shape, traits, .. } = request;
        let take = || {
            let cached = space.take_cached(shape).map(|(index, _)| index);
            cached.or_else(|| space.take_hole(shape))
        };
        match (!traits.has(Traits::DEDICATED)).then(take).flatten() {
            Some(index) => Ok(index),
            None => self.take_slowly(backing, pool, shape, traits),
        }
    }

    pub(crate) fn replace_on(
        &mut self,
        backing: &mut dyn Backing,
        allocation: Allocation,
        size: u64,
        element_size: u64,
    ) -> Result<()> {
        let Allocation { pool, index, .. } = allocation;
        let request = self.pools.get(pool)?.resized(allocation, size, element_size)?;
        let other = self.take(backing, pool, request)?;
        let pool = self.pools.get_mut(pool)?;
        let old = pool.space.blocks[index];
        if old.has(Traits::PINNED) {
            pool.space.pages[old.page].pinned -= 1;
            pool.space.pages[pool.space.blocks[other].page].pinned += 1;
        }
        pool.space.blocks.swap_places(index, other);
        pool.commit_size(index, &old, request);
        pool.give_up(other);
        Ok(())
    }

    /// Refuses what [`Self::resize_on`] can never do, before the frame is ended for it.
    pub(crate) fn check_resize(&self, allocation: Allocation, size: u64) -> Result<()> {
        self.pools.get(allocation.pool)?.resized(allocation, size, 0).map(drop)
    }

    /// Only for when a frame has just ended.
    pub(crate) fn resize_on(
        &mut self,
        backing: &mut dyn Backing,
        allocation: Allocation,
        size: u64,
    ) -> Result<Vec<Move>> {
        let Allocation { pool: id, index, .. } = allocation;
        let pool = self.pools.get_mut(id)?;
        let request = pool.resized(allocation, size, 0)?;
        let old = pool.space.blocks[index];
        let mut moves = Vec::new();
        if !pool.resize_in_place(index, request.shape.size, backing) {
            if old.has(Traits::PINNED) {
                return Err(Error::Pinned);
            }
            let destination = self.take(backing, id, request)?;
            let pool = self.pools.get_mut(id)?;
            pool.space.blocks[destination].set_state(State::Planned);
            if let Err(error) = pool.prepare_copy(index, destination, backing) {
                // The next attempt must find this buffer again, and not wait for yet another.
                let page = &mut pool.space.pages[pool.space.blocks[destination].page];
                if page.role == Role::Dedicated {
                    page.role = Role::Successor;
                }
                pool.space.release(destination);
                return Err(error);
            }
            moves.push(pool.relocate(index, destination, backing));
        }

        let pool = self.pools.get_mut(id)?;
        pool.commit_size(index, &old, request);
        let kept = old.requested().div_ceil(WORD) as u32;
        let cleared_whole = !moves.is_empty() && old.has(Traits::VOLATILE);
        if pool.rules.zeroed && size > bytes(kept) && !cleared_whole {
            let span = pool.span(&pool.space.blocks[index]);
            backing.clear(Span { offset: span.offset + kept, size: span.size - kept, ..span });
        }
        Ok(moves)
    }

    /// Refuses what [`Self::resize_pool_on`] cannot do, before the frame is ended for it.
    pub(crate) fn check_resize_pool(&self, id: Pool, size: u64) -> Result<()> {
        let pool = self.pools.get(id)?;
        let max_pages = pool.rules.max_pages.unwrap_or(0).into();
        require(pool.rules.is_one_page(), "max_pages", max_pages, "be 1 to resize a pool")?;
        pool.rules.check_page_size(size)?;
        let Some(page) = pool.page_with(|role| role != Role::Successor) else {
            return Ok(());
        };
        if pool.space.pages[page].pinned > 0 && bytes(pool.space.pages[page].size) != size {
            return Err(Error::Pinned);
        }
        match pool.packed_bytes(page) {
            requested if requested > size => Err(Error::TooLarge { requested, limit: size }),
            _ => Ok(()),
        }
    }

    /// Only for when a frame has just ended. The old page is left for the next sweep.
    pub(crate) fn resize_pool_on(
        &mut self,
        backing: &mut dyn Backing,
        id: Pool,
        size: u64,
    ) -> Result<Vec<Move>> {
        let pool = self.pools.get_mut(id)?;
        pool.withdraw_plans();
        let old = pool.page_with(|role| role != Role::Successor);
        let mut moves = Vec::new();
        if let Some(old) = old.filter(|&old| bytes(pool.space.pages[old].size) != size) {
            if pool.space.pages[old].used > 0 {
                let new = self.successor(backing, id, size)?;
                moves = self.pools.get_mut(id)?.pack_into(old, new, backing)?;
            }
            self.pools.get_mut(id)?.space.pages[old].role = Role::Closed;
        }
        let pool = self.pools.get_mut(id)?;
        pool.rules.page_size = Some(size);
        pool.edited += 1;
        let ledger = &mut self.ledger;
        pool.mark_idle(&Context { ledger, backing });
        Ok(moves)
    }

    /// The page that is to replace a pool's only one: left by an earlier attempt, or new.
    fn successor(&mut self, backing: &mut dyn Backing, id: Pool, size: u64) -> Result<u32> {
        let pool = self.pools.get(id)?;
        let waiting = pool.page_with(|role| role == Role::Successor);
        if let Some(page) = waiting.filter(|&page| bytes(pool.space.pages[page].size) == size) {
            return Ok(page);
        }
        if self.room_for(size) < size {
            return Err(self.out_of_budget(id, size));
        }
        self.make_room(backing, size);
        let pool = self.pools.get_mut(id)?;
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        pool.destroy_idle_pages(Sweep::All, context);
        let page = pool.create_page(size, Role::Successor, context)?;
        pool.space.note_empty(page);
        pool.mark_idle(context);
        Ok(page)
    }
}

impl PoolState {
    /// Moves everything in the page `old` to the start of the empty page `new`, in order.
    fn pack_into(&mut self, old: u32, new: u32, backing: &mut dyn Backing) -> Result<Vec<Move>> {
        let [from, to] = [old, new].map(|page| self.space.last_block_of(page));
        self.prepare_copy(from, to, backing)?;
        self.space.pages[old].role = Role::Closed;
        self.space.open(new);
        let live: Vec<u32> = self.space.live_blocks_of(old).map(|(index, _)| index).collect();
        let moves = live.into_iter().map(|index| {
            let shape = self.rules.shape_of(&self.space.blocks[index]);
            let destination = self.space.carve(self.space.last_block_of(new), shape);
            self.relocate(index, destination, backing)
        });
        Ok(moves.collect())
    }
}
