//! Keeping the batches in step with the meshes and the heap, and drawing them.

use super::batches::{Batches, Place};
use super::format::Format;
use super::indirect::IndirectBuffer;
use super::mesh::Geometry;
use super::recorder::Recorder;
use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;
use crate::{Heap, PageId, Pool, Result};

/// All that a draw needs to know of one slot of the list, so that it finds that in one place.
#[derive(Clone, Copy, Default)]
struct Slot {
    /// `None` if the slot has no mesh, or one with nothing to draw.
    geometry: Option<Geometry>,
    place: Option<Place>,
    is_stale: bool,
}

pub(super) struct Draws {
    /// The pool of the meshes.
    pool: Pool,
    /// The pool's epoch when the batches were last brought up to date.
    epoch: u64,
    slots: Vec<Slot>,
    /// The slots whose mesh has been inserted, replaced or removed since then.
    stale: Vec<u32>,
    batches: Batches,
    /// A device without the indirect draws that the meshes need has none.
    pub indirect: Option<IndirectBuffer>,
}

impl Draws {
    pub fn new(pool: Pool, indirect: Option<IndirectBuffer>) -> Self {
        let (slots, stale, batches) = Default::default();
        Self { pool, epoch: 0, slots, stale, batches, indirect }
    }

    /// Notes what a slot has to draw from now on.
    pub fn note(&mut self, number: usize, geometry: Option<Geometry>) {
        if self.slots.len() <= number {
            self.slots.resize(number + 1, Slot::default());
        }
        let slot = &mut self.slots[number];
        slot.geometry = geometry.filter(|geometry| !geometry.is_empty());
        if !std::mem::replace(&mut slot.is_stale, true) {
            self.stale.push(number as u32);
        }
    }

    /// Whether [`catch_up`](Self::catch_up) has nothing to do.
    pub fn is_current(&self, heap: &Heap) -> bool {
        heap.epoch(self.pool) == Ok(self.epoch)
            && self.indirect.as_ref().is_none_or(|indirect| indirect.is_in_use(heap))
            && self.stale.is_empty()
    }

    /// Brings the batches up to date, and the indirect buffer if it is not in use.
    pub fn catch_up(&mut self, heap: &Heap, format: &Format) -> Result<()> {
        let mut stale = std::mem::take(&mut self.stale);
        match heap.changed_since(self.pool, self.epoch)? {
            Some(moved) => {
                stale.extend(moved.flat_map(|moved| heap.tag(moved)).map(|tag| tag as u32))
            }
            None => stale = (0..self.slots.len() as u32).collect(),
        }
        self.epoch = heap.epoch(self.pool)?;
        // A caller can get at the handles through reports, and may have changed a tag.
        stale.retain(|&number| (number as usize) < self.slots.len());

        // Each step runs over many meshes before the next begins, so that their cache misses overlap.
        let (mut geometries, mut draws) = (Vec::new(), Vec::new());
        for numbers in stale.chunks(256) {
            geometries.extend(numbers.iter().map(|&number| self.slots[number as usize].geometry));
            draws.extend(geometries.drain(..).map(|geometry| {
                let (location, arguments) = geometry?.locate(heap, format).ok()?;
                Some((location.page, arguments))
            }));
            numbers.iter().zip(draws.drain(..)).for_each(|(&number, draw)| self.set(number, draw));
        }

        if let Some(indirect) = &mut self.indirect
            && !indirect.is_in_use(heap)
            && let Err(error) = indirect.update(heap, &mut self.batches)
        {
            log::debug!("a draw list makes plain draws in this frame: {error}");
        }
        Ok(())
    }

    /// Gives the mesh in a slot its page and arguments, or with `None` takes it out.
    #[inline]
    fn set(&mut self, number: u32, draw: Option<(PageId, Arguments)>) {
        let Self { slots, batches, .. } = self;
        slots[number as usize].is_stale = false;
        if let Some(place) = slots[number as usize].place {
            if draw.is_some_and(|(page, arguments)| batches.overwrite(place, page, arguments)) {
                return;
            }
            if let Some(successor) = batches.remove(place) {
                slots[successor as usize].place = Some(place);
            }
        }
        slots[number as usize].place =
            draw.map(|(page, arguments)| batches.insert(page, number, arguments));
    }

    /// Draws each batch indirectly where it can, and otherwise one mesh at a time.
    pub fn record(&self, heap: &Heap, recorder: &mut Recorder) {
        for batch in self.batches.iter() {
            // A page that has meshes is gone only if WebGPU has failed to create it.
            let Ok(buffer) = heap.buffer(batch.page) else { continue };
            recorder.bind_page(batch.page, buffer);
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
