//! Tables: lists in GPU memory of where allocations are.
//!
//! Each table has a pool to itself, whose one allocation holds the entries. An entry is written when
//! its allocation changes, and cleared when the frame ends in which it was removed or freed.

use std::collections::{BTreeMap, BTreeSet};

use super::pools::Pools;
use crate::backing::Backing;
use crate::span::{Span, WORD, bytes};
use crate::{Allocation, Error, Pool, Result};

/// An entry as `shaders/table.wgsl` declares it.
pub(super) type Entry = [u32; 4];
pub(super) const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;
const ENTRY_WORDS: u32 = (ENTRY_BYTES / WORD) as u32;

#[derive(Default)]
pub(super) struct Tables {
    /// The tables by the pool that holds their entries.
    pub tables: BTreeMap<Pool, TableState>,
    /// Each allocation with the tables and slots that it is in.
    members: BTreeSet<(Allocation, Pool, u32)>,
    /// The slots that were given up in this frame. Recorded commands may still read them.
    removed: Vec<(Pool, u32)>,
    /// The ranges from which the caller's encoders copy new entries in this frame, by allocation.
    pub sources: BTreeMap<Allocation, Vec<Span>>,
}

pub(super) struct TableState {
    /// The pool whose allocations it lists.
    pub pool: Pool,
    /// The allocation that holds the entries.
    pub entries: Allocation,
    /// How many entries that allocation has room for.
    pub capacity: u32,
    pub slots: Vec<Option<Allocation>>,
    pub vacant: Vec<u32>,
}

impl Tables {
    pub fn get(&self, table: Pool, pools: &Pools) -> Result<&TableState> {
        pools.get(table)?;
        self.tables.get(&table).ok_or(Error::StaleHandle)
    }

    /// Puts an allocation into a slot of a table that exists, and returns the slot.
    pub fn insert(&mut self, table: Pool, allocation: Allocation) -> u32 {
        let state = self.tables.get_mut(&table).expect("the table was checked");
        let slot = state.vacant.pop().unwrap_or(state.slots.len() as u32);
        state.slots.resize(state.slots.len().max(slot as usize + 1), None);
        state.slots[slot as usize] = Some(allocation);
        self.members.insert((allocation, table, slot));
        slot
    }

    /// Gives up a slot, and returns the allocation that was in it.
    pub fn remove(&mut self, table: Pool, slot: u32) -> Option<Allocation> {
        let allocation = self.tables.get_mut(&table)?.slots.get_mut(slot as usize)?.take()?;
        self.members.remove(&(allocation, table, slot));
        self.removed.push((table, slot));
        Some(allocation)
    }

    pub fn destroy(&mut self, table: Pool) {
        let slots = self.tables.remove(&table).into_iter().flat_map(|state| (0..).zip(state.slots));
        for (slot, allocation) in slots {
            allocation.inspect(|&allocation| _ = self.members.remove(&(allocation, table, slot)));
        }
    }

    /// The tables and slots that an allocation is in.
    pub fn slots_of(&self, allocation: Allocation) -> impl Iterator<Item = (Pool, u32)> {
        let members = self.members.range((allocation, Pool::new(0, 0, 0), 0)..);
        members
            .take_while(move |member| member.0 == allocation)
            .map(|&(_, table, slot)| (table, slot))
    }

    /// Where the entry of a slot is, unless the table is gone or its page has failed.
    pub fn span(&self, table: Pool, slot: u32, pools: &Pools) -> Option<Span> {
        let layout = &pools.get(table).ok()?.layout;
        let span = layout.span(layout.resolve(self.tables.get(&table)?.entries).ok()?);
        Some(Span { offset: span.offset + slot * ENTRY_WORDS, size: ENTRY_WORDS, ..span })
    }

    /// Where the entries of an allocation are.
    pub fn spans_of(&self, allocation: Allocation, pools: &Pools) -> impl Iterator<Item = Span> {
        self.slots_of(allocation).filter_map(|(table, slot)| self.span(table, slot, pools))
    }

    /// Clears the entries that were removed in this frame, and makes their slots reusable.
    pub fn end_frame(
        &mut self,
        freed: &mut Vec<Allocation>,
        pools: &Pools,
        backing: &mut impl Backing,
    ) {
        for allocation in freed.drain(..) {
            for (table, slot) in self.slots_of(allocation).collect::<Vec<_>>() {
                self.remove(table, slot);
            }
        }
        for (table, slot) in std::mem::take(&mut self.removed) {
            self.span(table, slot, pools).into_iter().for_each(|span| backing.clear(span));
            self.tables.entry(table).and_modify(|state| state.vacant.push(slot));
        }
    }
}

/// The entry of a live allocation. An offset or size of 4 GiB or more, which no shader can reach,
/// reads as `u32::MAX`.
pub(super) fn entry(allocation: Allocation, pools: &Pools) -> Option<Entry> {
    let block = pools.get(allocation.pool).ok()?.layout.resolve(allocation).ok()?;
    let narrow = |bytes: u64| bytes.try_into().unwrap_or(u32::MAX);
    Some([
        block.page,
        narrow(bytes(block.offset)),
        narrow(block.requested()),
        block.attributes().stride,
    ])
}
