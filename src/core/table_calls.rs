//! Creating and changing tables.

use super::Core;
use super::tables::{self, TableState};
use crate::backing::Backing;
use crate::layout::Flags;
use crate::{Allocation, Error, Pool, Result, Table};

/// A new table has as many entries as fit the smallest uniform binding of any device.
const MIN_ENTRIES: u32 = 1024;

impl<B: Backing> Core<B> {
    /// Makes a table of the allocations of `pool`, with its entries in the new pool `storage`.
    pub fn create_table(&mut self, pool: Pool, storage: Pool) -> Result<Table> {
        let entries = self
            .allocate_entries(storage, MIN_ENTRIES)
            .inspect_err(|_| _ = self.pools.remove(storage))?;
        let state = TableState {
            pool,
            entries,
            capacity: MIN_ENTRIES,
            slots: Vec::new(),
            vacant: Vec::new(),
        };
        self.tables.tables.insert(storage, state);
        Ok(Table(storage))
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
        let is_full = state.vacant.is_empty() && state.slots.len() == state.capacity as usize;
        if is_full || self.span_of(state.entries).is_err() {
            self.rebuild_table(table.0, state.capacity << u32::from(is_full))?;
        }
        self.context.backing.prepare_write()?;
        self.set_flag(allocation, Flags::IN_TABLE, true)?;
        let slot = self.tables.insert(table.0, allocation);
        let span = self.tables.span(table.0, slot, &self.pools);
        if let Some((span, entry)) = span.zip(tables::entry(allocation, &self.pools)) {
            self.context.backing.write(span, bytemuck::bytes_of(&entry));
        }
        Ok(slot)
    }

    pub fn table_remove(&mut self, table: Table, slot: u32) -> Result<Allocation> {
        self.tables.get(table.0, &self.pools)?;
        self.tables.remove(table.0, slot).ok_or(Error::StaleHandle)
    }

    #[inline]
    pub fn is_in_table(&self, allocation: Allocation) -> bool {
        self.tables.slots_of(allocation).next().is_some()
    }

    /// Frees the entries of every table, so that they are not logged as leaks.
    pub fn free_tables(&mut self) {
        for state in std::mem::take(&mut self.tables).tables.into_values() {
            _ = self.free(state.entries);
        }
    }
}
