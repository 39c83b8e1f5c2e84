//! A set of indexed meshes that is drawn with a few calls, however the heap moves them.
//!
//! A [`mesh`] is one allocation, so its parts share a page. [`draws`] follows the meshes and their
//! moves, keeps their arguments in [`batches`] by page, and mirrors those in an [`indirect`] buffer.

mod batches;
mod draws;
mod format;
mod indirect;
mod mesh;
mod recorder;

use std::fmt;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use bytemuck::Pod;
use draws::Draws;
pub use format::DrawListDescriptor;
use format::Format;
use indirect::IndirectBuffer;
use mesh::{Geometry, Mesh, Pools};
use recorder::Recorder;
use slab::Slab;

use crate::wgpu::{self, BufferUsages as Usages, DownlevelFlags};
use crate::{Error, FrameReport, Heap, Pool, PoolDescriptor, Rebinding, Result};

/// Names a mesh of one [`DrawList`]. It stays the same when the mesh moves or is replaced, and is
/// never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct MeshId {
    list: Pool,
    slot: usize,
    serial: u64,
}

/// Indexed meshes that share a pipeline, and are drawn right wherever the heap moves them.
///
/// 1. Make a pipeline that takes the vertices from vertex buffer 0. If each mesh has data of its own,
///    such as a transform, take that from vertex buffer 1, which steps by instance.
/// 2. [`insert`](Self::insert), [`replace`](Self::replace) and [`remove`](Self::remove) meshes at any
///    time. A draw that is already recorded shows the meshes as they were then.
/// 3. Set the pipeline and its bind groups, and call [`draw`](Self::draw) or
///    [`draw_subset`](Self::draw_subset), in as many passes as you like.
/// 4. Submit, and end the frame with [`Heap::defragment`]. There is nothing to patch.
///
/// ```no_run
/// # use wgpu_heap::{DrawList, DrawListDescriptor, Error, Heap, wgpu};
/// # fn run(mut heap: Heap, mut pass: wgpu::RenderPass) -> Result<(), Error> {
/// let descriptor = DrawListDescriptor { vertex_size: 8, data_size: 16, ..Default::default() };
/// let mut shapes = DrawList::new(&mut heap, &descriptor)?;
///
/// let corners: [[f32; 2]; 3] = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]];
/// let red: [f32; 4] = [1.0, 0.0, 0.0, 1.0];
/// let triangle = shapes.insert(&mut heap, &corners, &[0_u32, 1, 2], &red)?;
///
/// shapes.draw(&heap, &mut pass)?;
/// # Ok(()) }
/// ```
///
/// # Speed
///
/// `draw` makes one multi-draw for each page, and uploads only the arguments that have changed. If the
/// meshes have data, that needs [`wgpu::Features::INDIRECT_FIRST_INSTANCE`], so request it where the
/// adapter has it. Without it, and on WebGL2, `draw` makes one plain draw for each mesh. So does a
/// second `draw` in one frame, for the pages that have changed since the first.
///
/// A shader's `vertex_index` and `instance_index` depend on where a mesh is, so do not use them.
///
/// Dropping the list frees its meshes. [`destroy`](Self::destroy) also removes its pools.
pub struct DrawList {
    format: Format,
    pools: Pools,
    /// Each mesh with the serial number of its id.
    meshes: Slab<(u64, Mesh)>,
    next_serial: u64,
    /// `draw` brings this up to date through a shared reference.
    draws: RwLock<Draws>,
}

const _: () = {
    const fn shares_everywhere<T: Send + Sync>() {}
    shares_everywhere::<DrawList>();
};

impl DrawList {
    /// Makes an empty list, with pools of its own in `heap`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidValue`] if a size is not allowed, and those of [`Heap::create_pool`].
    pub fn new(heap: &mut Heap, descriptor: &DrawListDescriptor) -> Result<Self> {
        let format = Format::new(descriptor, &heap.device().limits())?;
        let flags = heap.downlevel_flags();
        let binds_pages =
            flags.contains(DownlevelFlags::BASE_VERTEX | DownlevelFlags::UNRESTRICTED_INDEX_BUFFER);
        let has_first_instance =
            heap.device().features().contains(wgpu::Features::INDIRECT_FIRST_INSTANCE);
        let is_indirect = binds_pages
            && flags.contains(DownlevelFlags::INDIRECT_EXECUTION)
            && (format.data_size == 0 || has_first_instance);

        let label = descriptor.label.unwrap_or("draw list");
        let mut pool = |part, usage, stride, page_size| {
            heap.create_pool(&PoolDescriptor {
                label: Some(&format!("{label}: {part}")),
                usage,
                stride,
                page_size,
                zeroed: false,
                rebinding: Rebinding::Manual,
                ..Default::default()
            })
        };
        let (stride, page_size) = (format.stride.into(), descriptor.page_size);
        let geometry = match binds_pages {
            true => pool("meshes", Usages::VERTEX | Usages::INDEX, stride, page_size)?,
            false => pool("vertices", Usages::VERTEX, 0, page_size)?,
        };
        let second = match binds_pages {
            true => is_indirect.then(|| pool("arguments", Usages::INDIRECT, 0, None)),
            false => Some(pool("indices", Usages::INDEX, 0, page_size)),
        };
        let second = second.transpose().inspect_err(|_| _ = heap.destroy_pool(geometry))?;
        let indirect = second.filter(|_| is_indirect).map(IndirectBuffer::new);
        Ok(Self {
            format,
            pools: Pools { geometry, indices: second.filter(|_| !binds_pages) },
            meshes: Slab::new(),
            next_serial: 0,
            draws: RwLock::new(Draws::new(geometry, indirect)),
        })
    }

    /// Adds a mesh, whose indices count from its own first vertex. Pass `&()` if the list has no
    /// `data_size`. The vertices and the indices may also be given as bytes, and may be empty.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidValue`] if a vertex, an index or the data has the wrong size, or if an index
    /// names no vertex, which rules out primitive restart. Also those of [`Heap::allocate`]. The
    /// list is then as it was.
    pub fn insert<V: Pod, I: Pod, D: Pod>(
        &mut self,
        heap: &mut Heap,
        vertices: &[V],
        indices: &[I],
        data: &D,
    ) -> Result<MeshId> {
        let parts = self.format.check(vertices, indices, data)?;
        let id = MeshId {
            list: self.pools.geometry,
            slot: self.meshes.vacant_key(),
            serial: self.next_serial,
        };
        let mesh = Mesh::new(heap, self.pools, &self.format, &parts, id.slot)?;
        if let Err(error) = self.fit(heap, self.meshes.len() + 1) {
            mesh.free(heap);
            return Err(error);
        }
        self.note(id.slot, Some(mesh.geometry()));
        self.meshes.insert((id.serial, mesh));
        self.next_serial += 1;
        Ok(id)
    }

    /// Gives a mesh new contents of any size, under the same id.
    ///
    /// # Errors
    ///
    /// Those of [`insert`](Self::insert) and [`remove`](Self::remove). The mesh is then as it was.
    pub fn replace<V: Pod, I: Pod, D: Pod>(
        &mut self,
        heap: &mut Heap,
        mesh: MeshId,
        vertices: &[V],
        indices: &[I],
        data: &D,
    ) -> Result<()> {
        self.get(mesh)?;
        let parts = self.format.check(vertices, indices, data)?;
        let new = Mesh::new(heap, self.pools, &self.format, &parts, mesh.slot)?;
        self.note(mesh.slot, Some(new.geometry()));
        std::mem::replace(&mut self.meshes[mesh.slot].1, new).free(heap);
        // The list has not grown, so it can do without a new indirect buffer.
        _ = self.fit(heap, self.meshes.len());
        Ok(())
    }

    /// Takes a mesh out, and frees its memory.
    ///
    /// # Errors
    ///
    /// [`Error::StaleHandle`] if it has been removed, and [`Error::ForeignHandle`] if it is from
    /// another list or this list is from another heap.
    pub fn remove(&mut self, heap: &mut Heap, mesh: MeshId) -> Result<()> {
        self.check_heap(heap)?;
        self.get(mesh)?;
        self.note(mesh.slot, None);
        self.meshes.remove(mesh.slot).1.free(heap);
        // If there is no room for a smaller indirect buffer, the old one serves.
        _ = self.fit(heap, self.meshes.len());
        Ok(())
    }

    /// Draws every mesh, in no particular order, with the pipeline and the bind groups that the pass
    /// has. It sets the index buffer and vertex buffer 0, and 1 if the meshes have data.
    ///
    /// It may submit the heap's waiting writes, as [`Heap::write_now`] does. It needs no flush after
    /// it that the meshes would not need anyway.
    ///
    /// # Errors
    ///
    /// [`Error::ForeignHandle`] if the list is from another heap.
    pub fn draw(&self, heap: &Heap, pass: &mut wgpu::RenderPass) -> Result<()> {
        self.check_heap(heap)?;
        let recorder = &mut Recorder::new(pass, &self.format);
        if self.pools.indices.is_some() {
            return self.meshes.iter().try_for_each(|(_, (_, mesh))| mesh.draw(heap, recorder));
        }
        // Threads that find nothing to do record their passes side by side.
        let mut draws = self.draws.read().unwrap_or_else(PoisonError::into_inner);
        if !draws.is_current(heap) {
            drop(draws);
            let mut behind = self.draws.write().unwrap_or_else(PoisonError::into_inner);
            let all = self.meshes.iter().map(|(slot, (_, mesh))| (slot, mesh.geometry()));
            behind.catch_up(heap, &self.format, all)?;
            draws = RwLockWriteGuard::downgrade(behind);
        }
        draws.record(heap, recorder);
        Ok(())
    }

    /// Like [`draw`](Self::draw), but draws only these meshes, in this order, with a plain draw each.
    /// It serves a caller who culls or sorts.
    ///
    /// # Errors
    ///
    /// Those of [`remove`](Self::remove). Nothing is recorded then.
    pub fn draw_subset(
        &self,
        heap: &Heap,
        pass: &mut wgpu::RenderPass,
        meshes: impl IntoIterator<Item = MeshId>,
    ) -> Result<()> {
        self.check_heap(heap)?;
        let meshes: Vec<_> = meshes.into_iter().map(|id| self.get(id)).collect::<Result<_>>()?;
        let recorder = &mut Recorder::new(pass, &self.format);
        meshes.into_iter().try_for_each(|mesh| mesh.draw(heap, recorder))
    }

    /// The meshes whose page WebGPU failed to create after `insert` or `replace` had returned. Draws
    /// skip them until you replace or remove them.
    ///
    /// This looks at every mesh, so call it only when [`FrameReport::failed_allocations`] lists any.
    pub fn failed_meshes(&self, heap: &Heap) -> Vec<MeshId> {
        let failed = self.meshes.iter().filter(|(_, (_, mesh))| mesh.has_failed(heap));
        failed
            .map(|(slot, &(serial, _))| MeshId { list: self.pools.geometry, slot, serial })
            .collect()
    }

    /// The list's one or two pools, for statistics or to defragment them alone. The allocations in them
    /// are the list's alone, so add none and change none.
    pub fn pools(&self) -> Vec<Pool> {
        let draws = self.draws.read().unwrap_or_else(PoisonError::into_inner);
        let arguments = draws.indirect.as_ref().map(|indirect| indirect.pool);
        [Some(self.pools.geometry), self.pools.indices, arguments].into_iter().flatten().collect()
    }

    /// Frees the meshes and destroys the pools. Draws that are already recorded stay valid until the
    /// frame ends.
    ///
    /// # Errors
    ///
    /// [`Error::ForeignHandle`] if the list is from another heap. It is then only dropped.
    pub fn destroy(self, heap: &mut Heap) -> Result<FrameReport> {
        let (pools, mut report) = (self.pools(), FrameReport::default());
        drop(self);
        for pool in pools {
            let more = heap.destroy_pool(pool)?;
            report.destroyed_pages.extend(more.destroyed_pages);
            report.failed_allocations.extend(more.failed_allocations);
            report.late_bytes += more.late_bytes;
        }
        Ok(report)
    }

    fn check_heap(&self, heap: &Heap) -> Result<()> {
        heap.epoch(self.pools.geometry).map(drop)
    }

    fn get(&self, id: MeshId) -> Result<&Mesh> {
        match self.meshes.get(id.slot) {
            _ if id.list != self.pools.geometry => Err(Error::ForeignHandle),
            Some((serial, mesh)) if *serial == id.serial => Ok(mesh),
            _ => Err(Error::StaleHandle),
        }
    }

    fn draws_mut(&mut self) -> &mut Draws {
        self.draws.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&mut self, slot: usize, geometry: Option<Geometry>) {
        let count = self.meshes.len();
        self.draws_mut().note(slot, geometry, count);
    }

    /// Sizes the indirect buffer, if there is one, for `count` meshes.
    fn fit(&mut self, heap: &mut Heap, count: usize) -> Result<()> {
        self.draws_mut().indirect.as_mut().map_or(Ok(()), |indirect| indirect.fit(heap, count))
    }
}

impl fmt::Debug for DrawList {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("DrawList");
        fields
            .field("format", &self.format)
            .field("meshes", &self.meshes.len())
            .finish_non_exhaustive()
    }
}
