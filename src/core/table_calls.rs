//! Creating and changing tables.

use super::Core;
use super::tables::{self, Entry, TableState};
use crate::backing::Backing;
use crate::layout::Flags;
use crate::span::Span;
use crate::{Allocation, AllocationDescriptor, Error, Pool, Result, Table};

/// A new table has as many entries as fit the smallest uniform binding of any device.
const MIN_ENTRIES: u64 = 1024;
const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;

impl<B: Backing> Core<B> {
    /// Makes a table of the allocations of `pool`, with its entries in the new pool `storage`.
    pub fn create_table(&mut self, pool: Pool, storage: Pool) -> Result<Table> {
        let entries = self
            .allocate_entries(storage, MIN_ENTRIES)
            .inspect_err(|_| _ = self.pools.remove(storage))?;
        let state = TableState { pool, entries, slots: Vec::new(), vacant: Vec::new() };
        self.tables.tables.insert(storage, state);
        Ok(Table(storage))
    }

    /// A buffer of its own reads as zeros, and is never moved.
    fn allocate_entries(&mut self, storage: Pool, count: u64) -> Result<Allocation> {
        let size = count * ENTRY_BYTES;
        self.allocate(
            storage,
            &AllocationDescriptor { size, dedicated: true, ..Default::default() },
            0,
        )
    }

    pub fn destroy_table(&mut self, table: Table) -> Result<()> {
        self.free(self.table_entries(table)?)?;
        self.tables.destroy(table.0);
        self.remove_pool(table.0)
    }

    /// The allocation that holds a table's entries, until the table grows.
    pub fn table_entries(&self, table: Table) -> Result<Allocation> {
        Ok(self.tables.get(table.0, &self.pools)?.entries)
    }

    pub fn table_insert(&mut self, table: Table, allocation: Allocation) -> Result<u32> {
        let state = self.tables.get(table.0, &self.pools)?;
        self.layout(allocation.pool)?.resolve(allocation)?;
        if allocation.pool != state.pool {
            let reason = "a table lists only allocations of the pool that it was created for";
            return Err(Error::UnsupportedUsage { reason });
        }
        let capacity = self.layout(table.0)?.resolve(state.entries)?.requested() / ENTRY_BYTES;
        let is_full = state.vacant.is_empty() && state.slots.len() as u64 == capacity;
        self.context.backing.prepare_write()?;
        if is_full {
            self.grow_table(table, 2 * capacity)?;
        }
        self.set_flag(allocation, Flags::IN_TABLE, true)?;
        let slot = self.tables.insert(table.0, allocation);
        let span = self.tables.span(table.0, slot, &self.pools);
        if let Some((span, entry)) = span.zip(tables::entry(allocation, &self.pools)) {
            self.context.backing.write(span, bytemuck::bytes_of(&entry));
        }
        Ok(slot)
    }

    /// Writes the entries to a larger buffer. Recorded commands go on reading the old one.
    fn grow_table(&mut self, table: Table, count: u64) -> Result<()> {
        let entries = self.allocate_entries(table.0, count)?;
        let state = self.tables.tables.get_mut(&table.0).ok_or(Error::StaleHandle)?;
        let entry = |slot: &Option<_>| slot.and_then(|handle| tables::entry(handle, &self.pools));
        let contents: Vec<Entry> =
            state.slots.iter().map(|slot| entry(slot).unwrap_or_default()).collect();
        let old = std::mem::replace(&mut state.entries, entries);
        let layout = &self.pools.get(table.0)?.layout;
        let span = layout.span(layout.resolve(entries)?);
        self.context
            .backing
            .write(Span { size: span.size / 2, ..span }, bytemuck::cast_slice(&contents));
        self.free(old)
    }

    pub fn table_remove(&mut self, table: Table, slot: u32) -> Result<Allocation> {
        self.tables.get(table.0, &self.pools)?;
        self.tables.remove(table.0, slot).ok_or(Error::StaleHandle)
    }

    /// The writes that bring the table entries of an allocation up to date.
    pub fn table_updates(&self, allocation: Allocation) -> Vec<(Span, Entry)> {
        self.tables.updates(allocation, &self.pools).collect()
    }

    /// Frees the entries of every table, so that they are not logged as leaks.
    pub fn free_tables(&mut self) {
        for state in std::mem::take(&mut self.tables).tables.into_values() {
            _ = self.free(state.entries);
        }
    }
}
