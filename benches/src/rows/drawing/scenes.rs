//! The two ways to keep and draw the meshes. Both hold each mesh in one allocation of a heap.

use anyhow::Result;
use wgpu_heap::wgpu::util::DrawIndexedIndirectArgs as Arguments;
use wgpu_heap::wgpu::{self, BufferUsages};
use wgpu_heap::{
    Allocation, DrawList, DrawListDescriptor, Heap, MeshId, PageId, Pool, PoolDescriptor, Rebinding,
};

/// A vertex, and the data of a mesh.
pub type Element = [u32; 4];
pub const ELEMENT_SIZE: u32 = size_of::<Element>() as u32;

/// Points that all lie on one pixel, and have the colour that the data starts with.
pub struct Geometry {
    vertices: Vec<Element>,
    indices: Vec<u32>,
    pub data: Element,
}

impl Geometry {
    pub fn new(pixel: usize, random: &mut fastrand::Rng) -> Self {
        let count = 4 * random.u32(1..=6);
        Self {
            vertices: vec![[pixel as u32; 4]; count as usize],
            indices: (0..count).collect(),
            data: [random.u32(1..); 4],
        }
    }
}

pub trait Scene: Sized {
    type Id: Copy;

    /// `meshes` is the most that will be drawn.
    fn new(heap: &mut Heap, meshes: usize) -> Result<Self>;
    fn insert(&mut self, heap: &mut Heap, geometry: &Geometry) -> Result<Self::Id>;
    fn replace(&mut self, heap: &mut Heap, id: Self::Id, geometry: &Geometry) -> Result<()>;
    fn remove(&mut self, heap: &mut Heap, id: Self::Id) -> Result<()>;
    /// Runs once after the unloading, before any clock starts.
    fn tidy(&mut self) {}
    fn draw(&mut self, heap: &Heap, pass: &mut wgpu::RenderPass) -> Result<()>;
}

pub struct Listed(DrawList);

impl Scene for Listed {
    type Id = MeshId;

    fn new(heap: &mut Heap, _: usize) -> Result<Self> {
        let size = ELEMENT_SIZE.into();
        let descriptor =
            DrawListDescriptor { vertex_size: size, data_size: size, ..Default::default() };
        Ok(Self(DrawList::new(heap, &descriptor)?))
    }

    fn insert(&mut self, heap: &mut Heap, mesh: &Geometry) -> Result<MeshId> {
        Ok(self.0.insert(heap, &mesh.vertices, &mesh.indices, &mesh.data)?)
    }

    fn replace(&mut self, heap: &mut Heap, id: MeshId, mesh: &Geometry) -> Result<()> {
        Ok(self.0.replace(heap, id, &mesh.vertices, &mesh.indices, &mesh.data)?)
    }

    fn remove(&mut self, heap: &mut Heap, id: MeshId) -> Result<()> {
        Ok(self.0.remove(heap, id)?)
    }

    fn draw(&mut self, heap: &Heap, pass: &mut wgpu::RenderPass) -> Result<()> {
        Ok(self.0.draw(heap, pass)?)
    }
}

/// Follows no moves: each frame it looks every mesh up, and writes all arguments again. Its meshes
/// are in a dense array, and it keeps its lists and its buffer from frame to frame.
pub struct Rewritten {
    pool: Pool,
    /// Each mesh's allocation, and its numbers of vertices and indices.
    meshes: Vec<(Allocation, u32, u32)>,
    /// The position of each id in `meshes`, and the id at each position.
    positions: Vec<usize>,
    ids: Vec<usize>,
    pages: Vec<(PageId, Vec<Arguments>)>,
    indirect: wgpu::Buffer,
    words: Vec<u32>,
}

impl Rewritten {
    fn upload(&mut self, heap: &mut Heap, mesh: &Geometry) -> Result<(Allocation, u32, u32)> {
        self.words.clear();
        self.words.extend(mesh.vertices.as_flattened());
        self.words.extend(mesh.data);
        self.words.extend(&mesh.indices);
        let allocation = heap.allocate_init(self.pool, &self.words)?;
        Ok((allocation, mesh.vertices.len() as u32, mesh.indices.len() as u32))
    }
}

impl Scene for Rewritten {
    type Id = usize;

    fn new(heap: &mut Heap, meshes: usize) -> Result<Self> {
        let pool = heap.create_pool(&PoolDescriptor {
            usage: BufferUsages::VERTEX | BufferUsages::INDEX,
            stride: ELEMENT_SIZE.into(),
            zeroed: false,
            rebinding: Rebinding::Manual,
            ..Default::default()
        })?;
        let indirect = heap.device().create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: (meshes * size_of::<Arguments>()) as u64,
            usage: BufferUsages::INDIRECT | BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let (meshes, positions, ids, pages, words) = Default::default();
        Ok(Self { pool, meshes, positions, ids, pages, indirect, words })
    }

    fn insert(&mut self, heap: &mut Heap, geometry: &Geometry) -> Result<usize> {
        let mesh = self.upload(heap, geometry)?;
        let id = self.positions.len();
        self.positions.push(self.meshes.len());
        self.meshes.push(mesh);
        self.ids.push(id);
        Ok(id)
    }

    fn replace(&mut self, heap: &mut Heap, id: usize, geometry: &Geometry) -> Result<()> {
        let mesh = self.upload(heap, geometry)?;
        Ok(heap.free(std::mem::replace(&mut self.meshes[self.positions[id]], mesh).0)?)
    }

    fn remove(&mut self, heap: &mut Heap, id: usize) -> Result<()> {
        let position = self.positions[id];
        self.positions[self.ids[self.ids.len() - 1]] = position;
        self.ids.swap_remove(position);
        Ok(heap.free(self.meshes.swap_remove(position).0)?)
    }

    /// Puts the meshes back in the order of their loading, in which the look-ups are fastest.
    fn tidy(&mut self) {
        self.ids.sort_unstable();
        self.meshes = self.ids.iter().map(|&id| self.meshes[self.positions[id]]).collect();
        for (position, &id) in self.ids.iter().enumerate() {
            self.positions[id] = position;
        }
    }

    fn draw(&mut self, heap: &Heap, pass: &mut wgpu::RenderPass) -> Result<()> {
        self.pages.retain(|(_, arguments)| !arguments.is_empty());
        self.pages.iter_mut().for_each(|(_, arguments)| arguments.clear());
        let mut current = 0;
        for &(allocation, vertex_count, index_count) in &self.meshes {
            let location = heap.locate(allocation)?;
            if self.pages.get(current).is_none_or(|&(page, _)| page != location.page) {
                let known = self.pages.iter().position(|&(page, _)| page == location.page);
                current = known.unwrap_or_else(|| {
                    self.pages.push((location.page, Vec::new()));
                    self.pages.len() - 1
                });
            }
            let base_vertex = location.offset as u32 / ELEMENT_SIZE;
            self.pages[current].1.push(Arguments {
                index_count,
                instance_count: 1,
                first_index: (base_vertex + vertex_count + 1) * (ELEMENT_SIZE / 4),
                base_vertex: base_vertex as i32,
                first_instance: base_vertex + vertex_count,
            });
        }
        let mut offset = 0;
        for (page, arguments) in self.pages.iter().filter(|(_, arguments)| !arguments.is_empty()) {
            let (bytes, whole) = (bytemuck::cast_slice(arguments), heap.buffer(*page)?.slice(..));
            heap.queue().write_buffer(&self.indirect, offset, bytes);
            pass.set_vertex_buffer(0, whole);
            pass.set_vertex_buffer(1, whole);
            pass.set_index_buffer(whole, wgpu::IndexFormat::Uint32);
            pass.multi_draw_indexed_indirect(&self.indirect, offset, arguments.len() as u32);
            offset += bytes.len() as u64;
        }
        Ok(())
    }
}
