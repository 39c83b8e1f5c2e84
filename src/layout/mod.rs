//! Which bytes of one pool's pages belong to which allocation.
//!
//! [`Layout`] is all that the rest of the crate sees. This file has the life of an allocation,
//! [`paging`] that of a page, and [`moving`] the changes of an allocation's place or size.

mod bins;
#[cfg(feature = "gpu")]
mod bits;
mod block;
mod blocks;
mod check;
mod moving;
mod pages;
mod paging;
mod quick;
mod releasing;
mod request;
mod sample;
mod space;

pub(crate) use block::{Attributes, Block, Flags, NONE, Shape, State};
pub(crate) use blocks::Cursor;
pub(crate) use moving::Relocation;
pub(crate) use pages::{Page, Pages, Role};
pub(crate) use request::{Request, Rules};
pub(crate) use sample::Sample;

use block::with_state;
use space::Space;

use crate::span::Span;
use crate::{Allocation, Error, PageId, Pool, Result};

/// How many blocks a call that must not stall may visit, in the walks and searches whose length
/// would otherwise grow with the pool. That is some hundreds of microseconds if each misses the cache.
pub(crate) const EFFORT_OF_A_CALL: u32 = 3072;

/// A running total of allocations. It wraps around, since only differences matter.
#[derive(Clone, Copy, Default)]
struct Total {
    /// This is narrower than `bytes`, or the compiler would join the two additions into six vector
    /// operations.
    count: u32,
    bytes: u64,
}

impl Total {
    #[inline(always)]
    fn add(&mut self, bytes: u64) {
        self.count = self.count.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add(bytes);
    }
}

/// The totals of a layout. Sizes are in words unless their names say bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    /// The size of all pages.
    pub capacity: u64,
    /// The size of the live, pending and reserved blocks.
    pub used: u64,
    pub pending: u64,
    /// The size of the reserved blocks.
    pub destinations: u64,
    /// The requested bytes of all allocations that were ever made. It wraps around.
    pub allocated_bytes: u64,
    /// The same for those that were freed.
    pub freed_bytes: u64,
    /// A number that differs after every change that the caller makes to the pool.
    pub changes: u64,
    /// The part of `changes` that is neither an allocation nor a free.
    pub edits: u64,
}

impl Usage {
    /// The words that no live allocation occupies.
    pub fn unused(&self) -> u64 {
        self.capacity + self.pending + self.destinations - self.used
    }
}

/// The blocks, bins and pages of one pool.
#[derive(Clone)]
pub(crate) struct Layout {
    pub id: Pool,
    pub label: Option<String>,
    pub rules: Rules,
    /// The pool's public epoch, which the core raises.
    pub epoch: u64,
    space: Space,
    /// The tags by block index. It is only as long as the tagged blocks need.
    tags: Vec<u64>,
    /// The freed blocks that recorded commands may still use, and their size in words.
    pending: Vec<u32>,
    pending_size: u64,
    /// The freed blocks that no command uses any more, but that there was no time to release yet.
    backlog: Vec<u32>,
    backlog_size: u64,
    /// Whether the backlog is what an earlier call had no time for.
    is_behind: bool,
    /// The running total of changes when the records were last trimmed.
    trimmed_at: u64,
    /// The size in words of the blocks that are kept as destinations of moves.
    reserved_size: u64,
    /// `allocated` and `freed` are separate counters, so that an allocation need not wait for the
    /// cache miss of the free before it.
    allocated: Total,
    freed: Total,
    edits: u64,
    /// The ranges that must be cleared before they are used again.
    to_clear: Vec<Span>,
    /// The freed allocations that had [`Flags::IN_TABLE`].
    pub freed_from_tables: Vec<Allocation>,
}

/// Looking at the layout.
impl Layout {
    pub fn new(id: Pool, label: Option<&str>, rules: Rules) -> Self {
        Self {
            id,
            label: label.map(str::to_owned),
            rules,
            epoch: 0,
            space: Space::new(),
            tags: Vec::new(),
            pending: Vec::new(),
            pending_size: 0,
            backlog: Vec::new(),
            backlog_size: 0,
            is_behind: false,
            trimmed_at: 0,
            reserved_size: 0,
            allocated: Total::default(),
            freed: Total::default(),
            edits: 0,
            to_clear: Vec::new(),
            freed_from_tables: Vec::new(),
        }
    }

    /// What logs call the pool.
    pub fn name(&self) -> &str {
        self.label.as_deref().unwrap_or("unlabelled")
    }

    #[inline]
    pub fn usage(&self) -> Usage {
        Usage {
            capacity: self.space.capacity,
            used: self.space.used,
            pending: self.pending_size + self.backlog_size,
            destinations: self.reserved_size,
            allocated_bytes: self.allocated.bytes,
            freed_bytes: self.freed.bytes,
            changes: u64::from(self.allocated.count) + u64::from(self.freed.count) + self.edits,
            edits: self.edits,
        }
    }

    /// The size of the pool's buffers in bytes.
    pub fn reserved_bytes(&self) -> u64 {
        self.space.capacity * crate::span::WORD + self.pages().len() as u64 * self.rules.tail
    }

    /// Sets how many blocks the calls that follow may visit. See [`EFFORT_OF_A_CALL`].
    pub fn set_effort(&mut self, blocks: u32) {
        self.space.effort = blocks;
    }

    pub fn effort(&self) -> u32 {
        self.space.effort
    }

    /// Counts `blocks` against the effort. Returns false if there was none left.
    pub fn spend(&mut self, blocks: u32) -> bool {
        self.space.spend(blocks)
    }

    /// How many allocations were ever made. It wraps around.
    pub fn allocations_made(&self) -> u32 {
        self.allocated.count
    }

    pub fn allocation_count(&self) -> u64 {
        self.allocated.count.wrapping_sub(self.freed.count).into()
    }

    /// A value that differs once an allocation has changed its place or size or been freed, or the
    /// set of pages has changed.
    #[cfg(feature = "gpu")]
    #[inline(always)]
    pub fn version(&self) -> (u64, u32) {
        (self.epoch.wrapping_add(self.freed.bytes), self.freed.count)
    }

    /// Notes that the caller has looked an allocation up. Returns true the first time, after which
    /// the caller has to see to it that [`mark_bound`](Self::mark_bound) follows before the next
    /// allocation is made.
    #[cfg(feature = "gpu")]
    #[inline]
    pub fn note_lookup(&self, index: u32, block: &Block) -> bool {
        self.rules.keeps_bound && !block.has(Flags::BOUND) && self.space.blocks.looked_up.set(index)
    }

    #[cfg(feature = "gpu")]
    pub fn mark_bound(&mut self, allocation: Allocation) {
        self.space.blocks.looked_up.clear(allocation.index);
        if self.resolve(allocation).is_ok() {
            self.set_flag(allocation.index, Flags::BOUND, true);
        }
    }

    pub fn pending_count(&self) -> u64 {
        (self.pending.len() + self.backlog.len()) as u64
    }

    /// The requested bytes of the live allocations.
    pub fn live_bytes(&self) -> u64 {
        self.allocated.bytes.wrapping_sub(self.freed.bytes)
    }

    #[inline]
    pub fn pages(&self) -> &Pages {
        &self.space.pages
    }

    #[inline]
    pub fn page_id(&self, page: u32) -> PageId {
        PageId { pool: self.id, number: self.space.pages[page].number }
    }

    /// The blocks of a page with their indices, in address order.
    pub fn blocks_of(&self, page: u32) -> impl Iterator<Item = (u32, &Block)> {
        self.space.blocks_of(page)
    }

    /// The allocations of a page with their indices, in address order.
    pub fn live_blocks_of(&self, page: u32) -> impl Iterator<Item = (u32, &Block)> {
        self.blocks_of(page).filter(|(_, block)| block.is(State::Live))
    }

    #[inline(always)]
    pub fn block(&self, index: u32) -> &Block {
        &self.space.blocks[index]
    }

    /// Checks a handle of this pool, and returns its block.
    #[inline]
    pub fn resolve(&self, allocation: Allocation) -> Result<&Block> {
        match self.space.blocks.get(allocation.index) {
            Some(block) if block.stamp == allocation.stamp => Ok(block),
            _ if self.has_failed(allocation.index, allocation.stamp) => Err(Error::PageFailed),
            _ => Err(Error::StaleHandle),
        }
    }

    #[cold]
    fn has_failed(&self, index: u32, stamp: u32) -> bool {
        let block = self.space.blocks.get(index);
        block.is_some_and(|block| block.stamp == with_state(stamp, State::Failed))
    }

    #[inline]
    pub fn handle(&self, index: u32) -> Allocation {
        Allocation { pool: self.id, index, stamp: self.block(index).stamp }
    }

    #[inline]
    pub fn span(&self, block: &Block) -> Span {
        Span { buffer: self.space.pages[block.page].buffer, offset: block.offset, size: block.size }
    }

    #[inline]
    pub fn tag(&self, index: u32) -> u64 {
        if self.block(index).has(Flags::TAGGED) { self.tags[index as usize] } else { 0 }
    }
}

/// Allocating and freeing.
impl Layout {
    /// Allocates in constant time, if that finds room. Returns the index and the stamp, or else
    /// the index [`NONE`], because an `Option` of the two would be returned through memory.
    #[inline(always)]
    pub fn allocate_quickly(&mut self, request: Request) -> (u32, u32) {
        let Request { shape, attributes } = request;
        if let Some((index, block)) = self.space.take_quick(shape) {
            self.allocated.add(request.size());
            (index, block.make_live(attributes))
        } else if shape.alignment == 1 {
            self.allocate_in_hole::<false>(shape, attributes)
        } else {
            self.allocate_in_hole::<true>(shape, attributes)
        }
    }

    /// This is not inlined, so that the compiler knows that nothing else reaches the layout. Most
    /// requests need no alignment beyond the pool's, and get a copy of the code that leaves it out.
    #[inline(never)]
    fn allocate_in_hole<const ALIGNED: bool>(
        &mut self,
        shape: Shape,
        attributes: Attributes,
    ) -> (u32, u32) {
        let shape = Shape { alignment: if ALIGNED { shape.alignment } else { 1 }, ..shape };
        match self.space.take_hole(shape) {
            Some(index) => (index, self.activate(index, Request { shape, attributes })),
            None => (NONE, 0),
        }
    }

    #[inline(always)]
    fn activate(&mut self, index: u32, request: Request) -> u32 {
        self.allocated.add(request.size());
        self.space.blocks[index].make_live(request.attributes)
    }

    /// Makes an allocation of a reserved block, and returns its stamp.
    pub fn allocate_reserved(&mut self, index: u32, request: Request) -> u32 {
        self.end_reservation(index);
        self.activate(index, request)
    }

    /// Records the pin and the tag of a new allocation.
    #[inline]
    pub fn annotate(&mut self, index: u32, pinned: bool, tag: u64) {
        if pinned {
            self.space.pages[self.space.blocks[index].page].pinned += 1;
            self.edits += 1;
        }
        if tag != 0 {
            self.set_tag(index, tag);
        }
    }

    pub fn set_tag(&mut self, index: u32, tag: u64) {
        self.tags.resize(self.tags.len().max(index as usize + 1), 0);
        self.tags[index as usize] = tag;
        self.store_flag(index, Flags::TAGGED, true);
    }

    pub fn set_flag(&mut self, index: u32, flag: Flags, on: bool) {
        let block = self.space.blocks[index];
        if block.has(flag) != on {
            self.store_flag(index, flag, on);
            self.space.pages[block.page].count(flag, if on { 1 } else { -1 });
            self.edits += 1;
        }
    }

    fn store_flag(&mut self, index: u32, flag: Flags, on: bool) {
        let block = &mut self.space.blocks[index];
        let mut attributes = block.attributes();
        attributes.flags.set(flag, on);
        block.make_live(attributes);
    }

    /// Counts something that happened outside the layout as a change to the pool.
    pub fn note_edit(&mut self) {
        self.edits += 1;
    }

    /// Returns false, and does nothing, if the handle is stale.
    #[inline(always)]
    pub fn free(&mut self, index: u32, stamp: u32) -> bool {
        let Some(block) = self.space.blocks.get_mut(index).filter(|block| block.stamp == stamp)
        else {
            return self.free_failed(index, stamp);
        };
        self.freed.add(block.requested());
        let exhausted = !block.advance_generation();
        if exhausted || block.has(Flags::PINNED | Flags::BOUND | Flags::IN_TABLE) {
            self.free_slowly(index, stamp, exhausted);
        } else if self.rules.immediate {
            self.space.release_one(index);
        } else {
            block.set_state(State::Pending);
            self.pending_size += u64::from(block.size);
            self.pending.push(index);
        }
        true
    }

    /// Frees a block that is counted or listed somewhere, or whose slot has no generation left.
    #[cold]
    fn free_slowly(&mut self, index: u32, stamp: u32, exhausted: bool) {
        let block = &self.space.blocks[index];
        self.space.pages[block.page].count(block.attributes().flags, -1);
        if block.has(Flags::IN_TABLE) {
            self.freed_from_tables.push(Allocation { pool: self.id, index, stamp });
        }
        let index = if exhausted { self.space.blocks.retire(index) } else { index };
        self.give_up(index);
    }

    /// An allocation whose page failed has only its slot left to free.
    #[cold]
    fn free_failed(&mut self, index: u32, stamp: u32) -> bool {
        let failed = self.has_failed(index, stamp);
        if failed && self.space.blocks[index].advance_generation() {
            self.space.blocks.recycle(index);
        }
        failed
    }

    /// Gives up the range of a block that recorded commands may still use.
    fn give_up(&mut self, index: u32) {
        if self.rules.immediate {
            return self.space.release_one(index);
        }
        let block = &mut self.space.blocks[index];
        block.set_state(State::Pending);
        self.pending_size += u64::from(block.size);
        self.pending.push(index);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{AllocationDescriptor, PoolDescriptor, Reuse};

    /// Real use takes 2^29 frees to get here, so the test sets the generations itself.
    #[test]
    fn slots_that_run_out_of_generations_never_revive_a_handle() {
        for reuse in [Reuse::AfterFrame, Reuse::Immediate] {
            let rules =
                Rules::new(&PoolDescriptor { reuse, ..Default::default() }, 4, 1 << 30, u64::MAX);
            let mut layout = Layout::new(Pool::new(0, 0, 0), None, rules.unwrap());
            layout.add_page(1 << 20, Role::Open, 0);
            layout.set_effort(u32::MAX);
            let mut random = fastrand::Rng::with_seed(1);
            let (mut live, mut past) = (Vec::new(), HashSet::new());
            for _ in 0..1000 {
                let (size, pinned) = (random.u64(1..8000), random.bool());
                let descriptor = AllocationDescriptor { size, pinned, ..Default::default() };
                let request = layout.rules.request(&descriptor).unwrap();
                let index = layout.reserve_thoroughly(request.shape).unwrap();
                let stamp = layout.allocate_reserved(index, request);
                layout.annotate(index, pinned, 0);
                let aged = with_state(u32::MAX - 8 * random.u32(1..4), State::Live);
                layout.space.blocks[index].stamp = stamp.max(aged);
                live.push(layout.handle(index));
                if live.len() > 20 {
                    let freed: Allocation = live.swap_remove(random.usize(..live.len()));
                    assert!(layout.free(freed.index, freed.stamp) && past.insert(freed));
                    layout.end_use_of_pending();
                    layout.release_backlog(usize::MAX);
                }
                layout.check();
                assert!(past.iter().all(|&old| layout.resolve(old).is_err()));
                assert!(live.iter().all(|&handle| layout.resolve(handle).is_ok()));
            }
        }
    }
}
