//! One pool's allocations: making, checking, freeing and moving them.

use super::backing::Backing;
use super::blocks::{Block, NONE, State, bytes, with_state};
use super::defragmentation::Defragmenter;
use super::pages::{FreeSpace, Role};
use super::request::{Request, Rules, Shape, Traits};
use super::space::Space;
use crate::span::Span;
use crate::{Allocation, Error, Move, PageId, Pool, Result};

/// A running total of allocations. It wraps, as only differences matter.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    /// Narrower than `bytes`, or the compiler joins the two additions into six vector operations.
    count: u32,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, bytes: u64) {
        self.count = self.count.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add(bytes);
    }

    pub fn bytes_since(self, earlier: Self) -> u64 {
        self.bytes.wrapping_sub(earlier.bytes)
    }
}

/// The blocks freed in this frame, and their size in words.
#[derive(Clone, Default)]
pub(super) struct Pending {
    pub blocks: Vec<u32>,
    pub size: u64,
}

impl Pending {
    #[inline(always)]
    fn add(&mut self, index: u32, block: &mut Block) {
        block.set_state(State::Pending);
        self.size += u64::from(block.size);
        self.blocks.push(index);
    }
}

#[derive(Clone)]
pub(super) struct PoolState {
    pub id: Pool,
    pub rules: Rules,
    pub space: Space,
    /// By block index, and only as long as the tagged blocks need.
    tags: Vec<u64>,
    pub pending: Pending,
    /// All that was ever allocated and freed. They are apart so that an allocation need not wait
    /// for the cache miss of the free before it.
    pub allocated: Tally,
    pub freed: Tally,
    /// Those two when allocations last added a page.
    pub tallies_at_growth: (Tally, Tally),
    /// How often allocations were changed in another way.
    pub edited: u64,
    pub epoch: u64,
    pub defragmenter: Defragmenter,
}

impl PoolState {
    pub fn new(id: Pool, rules: Rules) -> Self {
        Self {
            id,
            rules,
            space: Space::new(),
            tags: Vec::new(),
            pending: Pending::default(),
            allocated: Tally::default(),
            freed: Tally::default(),
            tallies_at_growth: Default::default(),
            edited: 0,
            epoch: 0,
            defragmenter: Defragmenter::default(),
        }
    }

    pub fn allocation_count(&self) -> u64 {
        self.allocated.count.wrapping_sub(self.freed.count).into()
    }

    /// The requested bytes of the live allocations.
    pub fn live_bytes(&self) -> u64 {
        self.allocated.bytes_since(self.freed)
    }

    /// Differs after every change that the caller makes to the pool.
    pub fn changes(&self) -> u64 {
        u64::from(self.allocated.count) + u64::from(self.freed.count) + self.edited
    }

    pub fn name(&self) -> &str {
        self.rules.label.as_deref().unwrap_or("unlabelled")
    }

    /// The block of a live allocation of this pool.
    #[inline]
    pub fn block(&self, allocation: Allocation) -> Result<&Block> {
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
        Allocation { pool: self.id, index, stamp: self.space.blocks[index].stamp }
    }

    #[inline]
    pub fn page_id(&self, page: u32) -> PageId {
        PageId { pool: self.id, key: self.space.pages[page].key }
    }

    #[inline]
    pub fn span(&self, block: &Block) -> Span {
        Span { buffer: self.space.pages[block.page].buffer, offset: block.offset, size: block.size }
    }

    #[inline]
    pub fn tag(&self, index: u32) -> u64 {
        match self.space.blocks[index].has(Traits::TAGGED) {
            true => self.tags[index as usize],
            false => 0,
        }
    }

    /// Allocates in constant time, if that finds room. Returns the index and the stamp, or else
    /// the index [`NONE`], because an `Option` of them would be returned through memory.
    #[inline(always)]
    pub fn allocate_quickly(&mut self, request: Request) -> (u32, u32) {
        let Request { shape, traits, size } = request;
        if let Some((index, block)) = self.space.take_cached(shape) {
            self.allocated.add(size);
            (index, block.make_live(traits))
        } else if shape.step == 1 {
            self.allocate_in_hole::<false>(shape, traits)
        } else {
            self.allocate_in_hole::<true>(shape, traits)
        }
    }

    /// Not inlined, so that the compiler knows that nothing else reaches the pool. Most requests
    /// have no step, and get a copy of the code that leaves it out.
    #[inline(never)]
    fn allocate_in_hole<const STEPPED: bool>(
        &mut self,
        shape: Shape,
        traits: Traits,
    ) -> (u32, u32) {
        let shape = Shape { step: if STEPPED { shape.step } else { 1 }, ..shape };
        match self.space.take_hole(shape) {
            Some(index) => (index, self.activate(index, Request::new(shape, traits))),
            None => (NONE, 0),
        }
    }

    /// Makes an allocation of a block that was just taken. Returns its stamp.
    #[inline(always)]
    pub fn activate(&mut self, index: u32, request: Request) -> u32 {
        let stamp = self.space.blocks[index].make_live(request.traits);
        self.allocated.add(request.size);
        stamp
    }

    /// Records the pin and the tag of a new allocation.
    #[inline]
    pub fn annotate(&mut self, index: u32, pinned: bool, tag: u64) {
        if pinned {
            self.space.pages[self.space.blocks[index].page].pinned += 1;
            self.edited += 1;
        }
        if tag != 0 {
            self.store_tag(index, tag);
        }
    }

    fn store_tag(&mut self, index: u32, tag: u64) {
        self.tags.resize(self.tags.len().max(index as usize + 1), 0);
        self.tags[index as usize] = tag;
        let block = &mut self.space.blocks[index];
        let mut traits = Traits::of(block);
        traits.set(Traits::TAGGED, true);
        traits.store(block);
    }

    pub fn set_tag(&mut self, allocation: Allocation, tag: u64) -> Result<()> {
        self.block(allocation)?;
        self.store_tag(allocation.index, tag);
        Ok(())
    }

    /// Returns false, and does nothing, if the handle is stale.
    #[inline(always)]
    pub fn free(&mut self, index: u32, stamp: u32) -> bool {
        let Some(block) = self.space.blocks.get_mut(index).filter(|block| block.stamp == stamp)
        else {
            return self.free_failed(index, stamp);
        };
        self.freed.add(block.requested());
        let worn_out = !block.advance_generation();
        if worn_out || block.has(Traits::PINNED) {
            self.free_specially(index, worn_out);
        } else if self.rules.immediate {
            self.space.release_one(index);
        } else {
            self.pending.add(index, block);
        }
        true
    }

    #[cold]
    fn free_specially(&mut self, index: u32, worn_out: bool) {
        let block = &self.space.blocks[index];
        self.space.pages[block.page].pinned -= u32::from(block.has(Traits::PINNED));
        let index = if worn_out { self.space.blocks.retire(index) } else { index };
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
    pub fn give_up(&mut self, index: u32) {
        if self.rules.immediate {
            self.space.release_one(index);
        } else {
            self.pending.add(index, &mut self.space.blocks[index]);
        }
    }

    /// Makes the ranges freed in this frame reusable.
    pub fn release_pending(&mut self, backing: &mut dyn Backing) {
        if self.pending.blocks.is_empty() {
            return;
        }
        let mut pending = std::mem::take(&mut self.pending.blocks);
        if self.rules.zeroed {
            for &index in &pending {
                let block = self.space.blocks[index];
                self.vacate(&block, backing);
            }
        }
        self.space.release_all(&mut pending);
        pending.clear();
        self.pending = Pending { blocks: pending, size: 0 };
    }

    /// Keeps track of a range that held data and is about to be free.
    #[inline]
    pub fn vacate(&mut self, range: &Block, backing: &mut dyn Backing) {
        let page = &mut self.space.pages[range.page];
        // A page that is not open is on its way out, so clearing it would be wasted.
        if page.free_space == FreeSpace::KeptZero && page.role == Role::Open {
            backing.clear(self.span(range));
        } else {
            page.free_space = FreeSpace::Dirty;
        }
    }

    /// Sees to it that a new allocation reads as zeros. Returns whether that took clears.
    #[cfg(feature = "gpu")]
    pub fn make_zero(&mut self, index: u32, backing: &mut dyn Backing) -> bool {
        let page = self.space.blocks[index].page;
        let free_space = &mut self.space.pages[page].free_space;
        if std::mem::replace(free_space, FreeSpace::KeptZero) != FreeSpace::Dirty {
            return false;
        }
        for (other, block) in self.space.blocks_of(page) {
            if other == index || !(block.is(State::Live) || block.is(State::Pending)) {
                backing.clear(self.span(block));
            }
        }
        true
    }

    pub fn set_flag(&mut self, allocation: Allocation, flag: u32, on: bool) -> Result<()> {
        let block = *self.block(allocation)?;
        if block.has(flag) == on {
            return Ok(());
        }
        let mut traits = Traits::of(&block);
        traits.set(flag, on);
        traits.store(&mut self.space.blocks[allocation.index]);
        if flag == Traits::PINNED {
            let pinned = &mut self.space.pages[block.page].pinned;
            *pinned = if on { *pinned + 1 } else { *pinned - 1 };
        }
        self.edited += 1;
        Ok(())
    }

    /// Moves an allocation into a block that was taken for it, when no recorded command uses it.
    #[inline(always)]
    pub fn relocate(&mut self, index: u32, destination: u32, backing: &mut dyn Backing) -> Move {
        let old = self.space.blocks[index];
        self.space.blocks.swap_places(index, destination);
        self.vacate(&old, backing);
        match self.space.pages[old.page].role {
            Role::Closed => self.space.abandon(destination),
            _ => self.space.release(destination),
        }
        self.carry(index, &old, backing)
    }

    /// Has an allocation's contents follow it from its `old` range, and describes the move.
    #[inline(always)]
    pub fn carry(&mut self, index: u32, old: &Block, backing: &mut dyn Backing) -> Move {
        let new = &self.space.blocks[index];
        let volatile = old.has(Traits::VOLATILE);
        if !volatile {
            backing.copy(self.span(old), self.span(new));
        } else if self.rules.zeroed {
            backing.clear(self.span(new));
        }
        self.epoch += 1;
        Move {
            allocation: self.handle(index),
            tag: self.tag(index),
            size: old.requested(),
            old_page: self.page_id(old.page),
            old_offset: bytes(old.offset),
            new_page: self.page_id(new.page),
            new_offset: bytes(new.offset),
            volatile,
        }
    }
}
