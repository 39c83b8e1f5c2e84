//! The calls that make and change a [`Table`].

use crate::{Allocation, Heap, Pool, PoolDescriptor, Result, Table};

impl Heap {
    /// Creates an empty table for allocations of `pool`.
    ///
    /// Its entries take 16 bytes each, in a buffer that starts at 16 KiB and doubles when it is
    /// full. Statistics show that buffer as a pool with one allocation, and the budget counts it. If
    /// WebGPU reports later that it could not create the buffer, the heap writes the table to another.
    ///
    /// # Errors
    ///
    /// Those of [`allocate`](Self::allocate).
    pub fn create_table(&mut self, pool: Pool) -> Result<Table> {
        self.take_notices();
        self.core.layout(pool)?;
        let (label, usage) = (Some("wgpu-heap table"), self.gpu().table_usage());
        // The entries get a buffer of their own. Pages hold only the new entries of `resize_in`.
        let (alignment, page_size) = (16, Some(4 << 10));
        let descriptor =
            PoolDescriptor { label, usage, alignment, page_size, ..Default::default() };
        let storage = self.create_pool(&descriptor)?;
        self.core.create_table(pool, storage)
    }

    /// Destroys a table, but not the allocations in it. Recorded commands can still read it.
    ///
    /// # Errors
    ///
    /// [`Error::StaleHandle`](crate::Error) if it is destroyed already.
    pub fn destroy_table(&mut self, table: Table) -> Result<()> {
        self.core.destroy_table(table)
    }

    /// Adds an allocation to a table, and returns its slot: the index of its entry on the GPU.
    ///
    /// From now on the entry changes in the same submit as the allocation's place or size. Freeing
    /// the allocation removes it when the frame ends. Slots count from 0, and are reused. The table
    /// may get a larger buffer, so ask your [`Cached`](crate::Cached) again before you use the slot.
    ///
    /// # Errors
    ///
    /// [`Error::UnsupportedUsage`](crate::Error) for an allocation of another pool, and those of
    /// [`allocate`](Self::allocate) if the table has to grow.
    pub fn table_insert(&mut self, table: Table, allocation: Allocation) -> Result<u32> {
        self.take_notices();
        let slot = self.core.table_insert(table, allocation)?;
        self.gpu_mut().send_unless_flushed();
        Ok(slot)
    }

    /// Gives up a slot, and returns the allocation that was in it. Recorded commands still see the
    /// entry. When the frame ends it becomes zeros, and the slot can be handed out again.
    ///
    /// # Errors
    ///
    /// [`Error::StaleHandle`](crate::Error) if the slot is not in use.
    pub fn table_remove(&mut self, table: Table, slot: u32) -> Result<Allocation> {
        self.core.table_remove(table, slot)
    }
}
