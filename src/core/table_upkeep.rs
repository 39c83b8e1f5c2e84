//! Keeping the entries of tables right, when allocations change and when buffers fail.

use super::Core;
use super::tables::{self, ENTRY_BYTES, Entry};
use crate::backing::Backing;
use crate::span::{Span, WORD};
use crate::{Allocation, AllocationDescriptor, Error, Pool, Result};

impl<B: Backing> Core<B> {
    /// Makes sure that table entries can be written. Nothing may move if they cannot.
    pub(super) fn prepare_tables(&mut self) -> Result<()> {
        if self.tables.tables.is_empty() { Ok(()) } else { self.context.backing.prepare_write() }
    }

    /// Lists the writes of the table entries that are out of date, for the submit that has the moves.
    #[inline]
    pub(super) fn update_tables(&mut self) {
        for allocation in self.context.changes.for_tables.drain(..) {
            let Some(entry) = tables::entry(allocation, &self.pools) else { continue };
            // An encoder that is still open must not put an older entry back.
            let sources = self.tables.sources.get(&allocation).into_iter().flatten().copied();
            for span in self.tables.spans_of(allocation, &self.pools).chain(sources) {
                self.context.backing.write(span, bytemuck::bytes_of(&entry));
            }
        }
    }

    /// If an allocation is in a table, finds a range from which the caller's encoder can copy its
    /// next entry. The range is freed at once, and so lasts until the frame ends.
    pub(super) fn reserve_entry_source(&mut self, allocation: Allocation) -> Result<Option<Span>> {
        let Some((table, _)) = self.tables.slots_of(allocation).next() else { return Ok(None) };
        let descriptor = AllocationDescriptor { size: ENTRY_BYTES, ..Default::default() };
        let source = self.allocate(table, &descriptor, 0)?;
        let span = self.span_of(source)?;
        self.free(source).map(|()| Some(span))
    }

    /// Puts an allocation's new entry in `source`, and returns the copies that take it to the tables.
    /// The commands before those copies still find the old entry.
    pub(super) fn update_tables_from(
        &mut self,
        source: Span,
        allocation: Allocation,
    ) -> impl Iterator<Item = [Span; 2]> {
        self.context.changes.for_tables.retain(|&other| other != allocation);
        let entry = tables::entry(allocation, &self.pools).unwrap_or_default();
        self.context.backing.write(source, bytemuck::bytes_of(&entry));
        self.tables.sources.entry(allocation).or_default().push(source);
        self.tables.spans_of(allocation, &self.pools).map(move |target| [source, target])
    }

    pub(super) fn end_frame_of_tables(&mut self) {
        let mut freed = Vec::new();
        for pool in self.pools.iter_mut().chain(self.destroyed.iter_mut().map(Box::as_mut)) {
            freed.append(&mut pool.layout.freed_from_tables);
        }
        self.tables.end_frame(&mut freed, &self.pools, &mut self.context.backing);
        // The caller may have dropped the encoder that was to copy these entries.
        self.context.changes.for_tables.extend(std::mem::take(&mut self.tables.sources).keys());
        if !self.context.changes.for_tables.is_empty() && self.prepare_tables().is_ok() {
            self.update_tables();
        }
    }

    /// Allocates room for `count` entries, as zeros in a buffer of their own, which never moves.
    pub(super) fn allocate_entries(&mut self, table: Pool, count: u32) -> Result<Allocation> {
        let size = u64::from(count) * ENTRY_BYTES;
        let descriptor = AllocationDescriptor { size, dedicated: true, ..Default::default() };
        let entries = self.allocate(table, &descriptor, 0)?;
        self.make_zero(entries).map(|()| entries)
    }

    /// Writes a table to a new buffer with room for `capacity` entries. Recorded commands go on
    /// reading the old one.
    pub(super) fn rebuild_table(&mut self, table: Pool, capacity: u32) -> Result<()> {
        self.context.backing.prepare_write()?;
        let entries = self.allocate_entries(table, capacity)?;
        let span = self.span_of(entries)?;
        let state = self.tables.tables.get_mut(&table).ok_or(Error::StaleHandle)?;
        let entry = |slot: &Option<_>| slot.and_then(|handle| tables::entry(handle, &self.pools));
        let contents: Vec<Entry> =
            state.slots.iter().map(|slot| entry(slot).unwrap_or_default()).collect();
        let size = (size_of_val(&contents[..]) as u64 / WORD) as u32;
        self.context.backing.write(Span { size, ..span }, bytemuck::cast_slice(&contents));
        state.capacity = capacity;
        let old = std::mem::replace(&mut state.entries, entries);
        self.free(old)
    }

    /// Rebuilds the tables that were in `failed` buffers, which the caller could not do.
    pub(super) fn repair_tables(&mut self, failed: &[u32]) {
        for sources in self.tables.sources.values_mut() {
            sources.retain(|source| !failed.contains(&source.buffer));
        }
        let tables = &self.tables.tables;
        self.context.report.failed_allocations.retain(|one| !tables.contains_key(&one.pool));
        let broken = tables.iter().filter(|(_, state)| self.span_of(state.entries).is_err());
        let broken: Vec<_> = broken.map(|(&table, state)| (table, state.capacity)).collect();
        for (table, capacity) in broken {
            // Without room, the table gives `Error::PageFailed`, and its next insertion tries again.
            _ = self.rebuild_table(table, capacity);
        }
    }

    pub(super) fn span_of(&self, allocation: Allocation) -> Result<Span> {
        let layout = self.layout(allocation.pool)?;
        Ok(layout.span(layout.resolve(allocation)?))
    }
}
