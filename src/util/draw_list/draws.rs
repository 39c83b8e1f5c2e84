//! Keeping the batches in step with the meshes and the heap, and drawing them.

use std::hint::black_box;

use super::batches::Batches;
use super::format::Format;
use super::indirect::IndirectBuffer;
use super::mesh::Geometry;
use super::recorder::Recorder;
use crate::{Heap, Pool, Result};

/// The slot of a mesh, and what it has to draw. `None` means that the mesh is removed.
type Edit = (u32, Option<Geometry>);

/// The edits that may wait in any case. A larger list keeps one for each mesh.
const MIN_EDITS: usize = 256;
/// Each step of catching up runs over this many meshes before the next step begins, so that their
/// cache misses overlap.
const CHUNK: usize = 256;

pub(super) struct Draws {
    /// The pool of the meshes.
    pool: Pool,
    /// The pool's epoch when the batches were last brought up to date.
    epoch: u64,
    /// The edits since then, oldest first. `None` if there were so many that starting over is quicker.
    edits: Option<Vec<Edit>>,
    batches: Batches,
    /// A device without the indirect draws that the meshes need has none.
    pub indirect: Option<IndirectBuffer>,
}

impl Draws {
    pub fn new(pool: Pool, indirect: Option<IndirectBuffer>) -> Self {
        Self { pool, epoch: 0, edits: None, batches: Batches::default(), indirect }
    }

    /// Notes what a slot has to draw from now on, in a list of `count` meshes.
    pub fn note(&mut self, slot: usize, geometry: Option<Geometry>, count: usize) {
        self.edits.take_if(|edits| edits.len() > count.max(MIN_EDITS));
        if let Some(edits) = &mut self.edits {
            edits.push((slot as u32, geometry));
        }
    }

    /// Whether [`catch_up`](Self::catch_up) has nothing to do.
    pub fn is_current(&self, heap: &Heap) -> bool {
        heap.epoch(self.pool) == Ok(self.epoch)
            && self.indirect.as_ref().is_none_or(|indirect| indirect.is_in_use(heap))
            && self.edits.as_ref().is_some_and(Vec::is_empty)
    }

    /// Brings the batches up to date, and the indirect buffer if it is not in use. `all` gives every
    /// mesh, in case they have to be started over.
    pub fn catch_up(
        &mut self,
        heap: &Heap,
        format: &Format,
        all: impl Iterator<Item = (usize, Geometry)>,
    ) -> Result<()> {
        let moved = heap.changed_since(self.pool, self.epoch)?;
        self.epoch = heap.epoch(self.pool)?;
        if let Some((edits, moved)) = self.edits.replace(Vec::new()).zip(moved) {
            self.prefetch(heap, &edits);
            self.apply(heap, format, &edits);
            let moved = Vec::from_iter(
                moved.filter_map(|moved| Some((heap.tag(moved).ok()? as u32, moved))),
            );
            let mut edits = Vec::with_capacity(CHUNK);
            for moved in moved.chunks(CHUNK) {
                edits.clear();
                // The old arguments tell the mesh's shape, which spares a visit to its record.
                edits.extend(moved.iter().filter_map(|&(slot, allocation)| {
                    let shape = format.shape(self.batches.get(slot)?);
                    Some((slot, Some(Geometry { allocation, shape })))
                }));
                self.apply(heap, format, &edits);
            }
        } else {
            self.batches = Batches::default();
            let edits = Vec::from_iter(all.map(|(slot, geometry)| (slot as u32, Some(geometry))));
            self.apply(heap, format, &edits);
        }

        if let Some(indirect) = &mut self.indirect
            && !indirect.is_in_use(heap)
            && let Err(error) = indirect.update(heap, &mut self.batches)
        {
            log::debug!("a draw list makes plain draws in this frame: {error}");
        }
        Ok(())
    }

    /// Edits are scattered over the whole list, and `apply` branches on all that it reads. Reading that
    /// first, in loops that do not, has the processor fetch it for many meshes at once.
    fn prefetch(&self, heap: &Heap, edits: &[Edit]) {
        for &(slot, _) in edits {
            black_box(self.batches.get(slot));
        }
        for geometry in edits.iter().filter_map(|(_, geometry)| geometry.as_ref()) {
            black_box(heap.tag(geometry.allocation).is_ok());
        }
    }

    fn apply(&mut self, heap: &Heap, format: &Format, edits: &[Edit]) {
        let mut draws = Vec::with_capacity(edits.len().min(CHUNK));
        for edits in edits.chunks(CHUNK) {
            // A mesh cannot be found if its page has failed, or if a later edit has replaced it.
            draws.extend(edits.iter().map(|&(slot, geometry)| {
                let geometry = geometry.filter(|geometry| !geometry.is_empty());
                let found = geometry.and_then(|geometry| geometry.locate(heap, format).ok());
                (slot, found.map(|(location, arguments)| (location.page, arguments)))
            }));
            draws.drain(..).for_each(|(slot, draw)| self.batches.set(slot, draw));
        }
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
