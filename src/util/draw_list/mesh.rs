//! One mesh in the heap: putting it there, and finding or drawing it.

use super::format::{Format, Parts, Shape};
use super::recorder::Recorder;
use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;
use crate::{
    Allocation, AllocationDescriptor, Error, Heap, Location, OwnedAllocation, Pool, Result,
};

/// The pools that hold a list's meshes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pools {
    pub geometry: Pool,
    /// Only a device that cannot draw from a whole page, such as WebGL2, has this one.
    pub indices: Option<Pool>,
}

pub(super) struct Mesh {
    /// Its tag is the mesh's slot in the list.
    geometry: OwnedAllocation,
    indices: Option<OwnedAllocation>,
    shape: Shape,
}

/// What it takes to work out the arguments of a mesh whose parts are in one allocation.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub allocation: Allocation,
    pub shape: Shape,
}

impl Mesh {
    /// Uploads all of the parts, or none.
    pub fn new(
        heap: &mut Heap,
        pools: Pools,
        format: &Format,
        parts: &Parts,
        slot: usize,
    ) -> Result<Self> {
        let Parts { vertices, data, indices, shape } = *parts;
        let inline_indices = if pools.indices.is_some() { &[] } else { indices };
        // No other mesh could use the rest of the last stride, and without gaps uploads merge.
        let size = (shape.index_offset as usize + inline_indices.len())
            .next_multiple_of(format.stride as usize);
        let tagged = AllocationDescriptor { tag: slot as u64, ..Default::default() };
        let descriptor = AllocationDescriptor { size: size as u64, ..tagged };
        let geometry = heap.allocate_with(pools.geometry, &descriptor)?;

        let mut fill = || {
            let bytes = heap.write_in_place::<u8>(geometry, 0, size)?;
            let offsets = [0, shape.data_offset, shape.index_offset];
            for (part, offset) in [vertices, data, inline_indices].into_iter().zip(offsets) {
                bytes[offset as usize..][..part.len()].copy_from_slice(part);
            }
            let descriptor = AllocationDescriptor { contents: Some(indices), ..tagged };
            pools.indices.map(|pool| heap.allocate_with(pool, &descriptor)).transpose()
        };
        let indices = fill().inspect_err(|_| _ = heap.free(geometry))?;
        let indices = indices.map(|indices| heap.own(indices)).transpose()?;
        Ok(Self { geometry: heap.own(geometry)?, indices, shape })
    }

    pub fn free(self, heap: &mut Heap) {
        for part in [Some(self.geometry), self.indices].into_iter().flatten() {
            // This fails only if the caller has taken the handle from a report and freed it.
            _ = heap.free(part.into_inner());
        }
    }

    /// Whether WebGPU has failed to create its page.
    pub fn has_failed(&self, heap: &Heap) -> bool {
        has_failed(heap, *self.geometry)
    }

    pub fn geometry(&self) -> Geometry {
        Geometry { allocation: *self.geometry, shape: self.shape }
    }

    /// Draws it, unless its page has failed.
    pub fn draw(&self, heap: &Heap, recorder: &mut Recorder) -> Result<()> {
        if self.geometry().is_empty() || self.has_failed(heap) {
            return Ok(());
        }
        if let Some(indices) = &self.indices {
            // Binding each part at its own offset needs no base vertex.
            let vertices = heap.slice(*self.geometry)?;
            let data = || vertices.slice(u64::from(self.shape.data_offset)..);
            recorder.bind(vertices, data, heap.slice(**indices)?);
            recorder.pass.draw_indexed(0..self.shape.index_count, 0, 0..1);
        } else {
            let (location, arguments) = self.geometry().locate(heap, recorder.format)?;
            recorder.bind_page(location.page, location.buffer);
            recorder.draw(&arguments);
        }
        Ok(())
    }
}

impl Geometry {
    pub fn is_empty(self) -> bool {
        self.shape.index_count == 0
    }

    /// Where it is, and the arguments that draw it with that whole page bound.
    #[inline]
    pub fn locate<'heap>(
        self,
        heap: &'heap Heap,
        format: &Format,
    ) -> Result<(Location<'heap>, Arguments)> {
        let location = heap.locate(self.allocation)?;
        Ok((location, format.arguments(self.shape, location.offset as u32)))
    }
}

/// Unlike a look-up, asking for the tag never makes the heap submit its waiting writes.
pub(super) fn has_failed(heap: &Heap, allocation: Allocation) -> bool {
    matches!(heap.tag(allocation), Err(Error::PageFailed))
}
