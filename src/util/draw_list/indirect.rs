//! The copy of the batches on the GPU, from which one multi-draw a page reads its arguments.

use std::ops::Range;

use super::batches::{Batch, Batches};
use super::mesh::has_failed;
use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;
use crate::{AllocationDescriptor, Heap, OwnedAllocation, Pool, Result, wgpu};

const ENTRY_BYTES: u64 = size_of::<Arguments>() as u64;
const MIN_CAPACITY: usize = 256;
/// Changed entries share a write if at most this many lie between them, as copying those is cheaper
/// than another write.
const MAX_GAP: usize = 8;

pub(super) struct IndirectBuffer {
    pub pool: Pool,
    allocation: Option<OwnedAllocation>,
    /// The number of entries in the allocation.
    capacity: usize,
    /// The first entry after the room of every batch, or `None` if they have yet to get any.
    end: Option<usize>,
    /// The last frame that has drawn from the allocation. A write lands ahead of all commands that
    /// are not yet submitted, so the next one has to wait until that frame has ended.
    drawn_in: Option<u64>,
}

impl IndirectBuffer {
    pub fn new(pool: Pool) -> Self {
        Self { pool, allocation: None, capacity: 0, end: None, drawn_in: None }
    }

    /// Sizes the buffer for a number of meshes. A draw cannot, as it only has a shared `Heap`.
    pub fn fit(&mut self, heap: &mut Heap, meshes: usize) -> Result<()> {
        let capacity = (meshes + meshes / 2).next_power_of_two().max(MIN_CAPACITY);
        let is_sound = self.allocation.as_ref().is_some_and(|old| !has_failed(heap, **old));
        if is_sound && (capacity..=2 * capacity).contains(&self.capacity) {
            return Ok(());
        }
        let size = capacity as u64 * ENTRY_BYTES;
        let descriptor = AllocationDescriptor { size, dedicated: true, ..Default::default() };
        let new = heap.allocate_with(self.pool, &descriptor)?;
        if let Some(old) = self.allocation.replace(heap.own(new)?) {
            _ = heap.free(old.into_inner());
        }
        (self.capacity, self.end, self.drawn_in) = (capacity, None, None);
        Ok(())
    }

    /// Whether [`update`](Self::update) has had its one turn in this frame.
    pub fn is_in_use(&self, heap: &Heap) -> bool {
        self.drawn_in == Some(heap.frame())
    }

    /// Uploads the arguments that have changed, before the first draw of a frame. If this fails, they
    /// stay marked as changed.
    pub fn update(&mut self, heap: &Heap, batches: &mut Batches) -> Result<()> {
        self.drawn_in = Some(heap.frame());
        let Some(&allocation) = self.allocation.as_deref() else { return Ok(()) };
        self.end = self.end.and_then(|end| self.make_room(batches, end));
        self.end.get_or_insert_with(|| lay_out(batches));

        let mut writes = Vec::new();
        for batch in batches.iter() {
            for_each_run(batch, |run| {
                let offset = (batch.room.start + run.start) as u64 * ENTRY_BYTES;
                writes.push((offset, &batch.arguments[run]));
            });
        }
        if !writes.is_empty() {
            heap.write_now(allocation, &writes)?;
            batches.iter_mut().for_each(|batch| batch.changed.clear());
        }
        Ok(())
    }

    /// Moves each batch that has outgrown its room to the unused entries from `end` on. Returns the
    /// new end, or `None` if there are too few of them.
    fn make_room(&self, batches: &mut Batches, mut end: usize) -> Option<usize> {
        for batch in batches.iter_mut() {
            let count = batch.arguments.len();
            if count > batch.room.len() {
                let size =
                    Some((2 * count).min(self.capacity - end)).filter(|&size| size >= count)?;
                batch.move_to(end..end + size);
                end += size;
            }
        }
        Some(end)
    }

    /// The buffer and the offset of a batch's arguments, if they are up to date there.
    pub fn find<'heap>(
        &self,
        heap: &'heap Heap,
        batch: &Batch,
    ) -> Option<(&'heap wgpu::Buffer, u64)> {
        let location = heap.locate(*self.allocation.as_deref()?).ok()?;
        let offset = location.offset + batch.room.start as u64 * ENTRY_BYTES;
        batch.changed.is_clear().then_some((location.buffer, offset))
    }
}

/// Gives every batch new room, with a quarter to spare, and returns the end of the last.
fn lay_out(batches: &mut Batches) -> usize {
    batches.iter_mut().fold(0, |start, batch| {
        let end = start + batch.arguments.len() * 5 / 4;
        batch.move_to(start..end);
        end
    })
}

/// Calls `visit` with ranges of positions that cover the batch's changed arguments.
fn for_each_run(batch: &Batch, mut visit: impl FnMut(Range<usize>)) {
    let mut changed = batch.changed.ones();
    let Some(first) = changed.next() else { return };
    let mut run = first..first + 1;
    for position in changed {
        if position - run.end > MAX_GAP {
            visit(run.clone());
            run.start = position;
        }
        run.end = position + 1;
    }
    visit(run);
}
