//! Keeping the batches in step with the meshes and the heap, and drawing them.

use fixedbitset::FixedBitSet;

use super::batches::Batches;
use super::indirect::IndirectBuffer;
use super::recorder::Recorder;
use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;
use crate::{Heap, PageId, Pool, Result};

pub(super) struct Draws {
    /// The pool of the meshes.
    pool: Pool,
    /// The pool's epoch when the batches were last brought up to date.
    epoch: u64,
    /// The slots whose mesh has been inserted, replaced or removed since then.
    stale: FixedBitSet,
    batches: Batches,
    /// A device without the indirect draws that the meshes need has none.
    pub indirect: Option<IndirectBuffer>,
}

impl Draws {
    pub fn new(pool: Pool, indirect: Option<IndirectBuffer>) -> Self {
        Self { pool, epoch: 0, stale: FixedBitSet::new(), batches: Batches::default(), indirect }
    }

    /// Notes that the mesh in a slot has been inserted, replaced or removed.
    pub fn note(&mut self, slot: usize) {
        if self.stale.len() <= slot {
            self.stale.grow((slot + 1).next_power_of_two());
        }
        self.stale.insert(slot);
    }

    /// Whether [`catch_up`](Self::catch_up) has nothing to do.
    pub fn is_current(&self, heap: &Heap) -> bool {
        heap.epoch(self.pool) == Ok(self.epoch)
            && self.indirect.as_ref().is_none_or(|indirect| indirect.is_in_use(heap))
            && self.stale.is_clear()
    }

    /// `find` gives the page and the arguments of the mesh in a slot, if there is one to draw.
    pub fn catch_up(
        &mut self,
        heap: &Heap,
        find: impl Fn(usize) -> Option<(PageId, Arguments)>,
    ) -> Result<()> {
        if let Some(moved) = heap.changed_since(self.pool, self.epoch)? {
            for allocation in moved {
                self.stale.insert(heap.tag(allocation)? as usize);
            }
        } else {
            self.stale.insert_range(..);
        }
        for slot in self.stale.ones() {
            self.batches.set(slot, find(slot));
        }
        self.stale.clear();
        self.epoch = heap.epoch(self.pool)?;

        if let Some(indirect) = &mut self.indirect
            && !indirect.is_in_use(heap)
            && let Err(error) = indirect.update(heap, &mut self.batches)
        {
            log::debug!("a draw list makes plain draws in this frame: {error}");
        }
        Ok(())
    }

    /// Draws each batch indirectly where it can, and otherwise one mesh at a time.
    pub fn record(&self, heap: &Heap, recorder: &mut Recorder) {
        for (&page, batch) in &self.batches.by_page {
            // A page that has meshes is gone only if WebGPU has failed to create it.
            let Ok(buffer) = heap.buffer(page) else { continue };
            recorder.bind_page(page, buffer);
            match self.indirect.as_ref().and_then(|indirect| indirect.find(heap, batch)) {
                Some((buffer, offset)) => {
                    let count = batch.arguments.len() as u32;
                    recorder.pass.multi_draw_indexed_indirect(buffer, offset, count);
                }
                None => batch.arguments.iter().for_each(|arguments| recorder.draw(arguments)),
            }
        }
    }
}
