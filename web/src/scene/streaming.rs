//! Keeping the meshes around the camera in the heap.

use std::collections::BTreeMap;

use bytemuck::Pod;
use wgpu_heap::wgpu::BufferUsages;
use wgpu_heap::{AllocationDescriptor, Error, Heap, OwnedAllocation, Pool, PoolDescriptor};

use super::camera::Camera;
use super::mesh::Mesh;
use super::terrain::valley;

/// Small, so that a scene that a software adapter can draw still takes a few dozen pages.
const PAGE_SIZE: u64 = 64 << 10;
/// Landmarks stay loaded this far behind the camera, as a game keeps what has been discovered.
const LANDMARK_MEMORY: f32 = 22.0;

/// A mesh in the heap. Dropping it frees it.
pub struct Model {
    pub vertices: OwnedAllocation,
    pub indices: OwnedAllocation,
    pub index_count: u32,
}

pub struct World {
    /// For vertices and for indices, which WebGL2 cannot keep in one buffer.
    pub pools: [Pool; 2],
    /// Both by row and column, so that drawing goes from near to far.
    chunks: BTreeMap<(i32, i32), Model>,
    landmarks: BTreeMap<(i32, i32), Model>,
    models_loaded: u64,
}

impl World {
    pub fn new(heap: &mut Heap) -> Result<Self, Error> {
        let mut pool = |label, usage| {
            heap.create_pool(&PoolDescriptor {
                label: Some(label),
                usage,
                page_size: Some(PAGE_SIZE),
                ..Default::default()
            })
        };
        Ok(Self {
            pools: [pool("vertices", BufferUsages::VERTEX)?, pool("indices", BufferUsages::INDEX)?],
            chunks: BTreeMap::new(),
            landmarks: BTreeMap::new(),
            models_loaded: 0,
        })
    }

    /// Loads what has come near, and drops what has not stayed near.
    pub fn stream(&mut self, heap: &mut Heap, camera: &Camera) -> Result<(), Error> {
        self.chunks.retain(|&chunk, _| camera.is_near(chunk));
        self.landmarks
            .retain(|&(row, _), _| (row as f32 - camera.travelled).abs() < LANDMARK_MEMORY);
        let reach = camera.view_distance as i32 + 3;
        let (first_row, middle) = (camera.travelled as i32, valley(camera.travelled) as i32);
        for row in first_row..=first_row + reach {
            for chunk in (middle - reach..=middle + reach).map(|column| (row, column)) {
                if !camera.is_near(chunk) || self.chunks.contains_key(&chunk) {
                    continue;
                }
                let model = self.load(heap, &Mesh::chunk(chunk))?;
                self.chunks.insert(chunk, model);
                if let Some(mesh) = Mesh::landmark(chunk) {
                    let model = self.load(heap, &mesh)?;
                    self.landmarks.insert(chunk, model);
                }
            }
        }
        Ok(())
    }

    pub fn visible(&self, camera: &Camera) -> impl Iterator<Item = &Model> {
        let all = self.landmarks.iter().chain(&self.chunks);
        all.filter(|&(&chunk, _)| camera.sees(chunk)).map(|(_, model)| model)
    }

    fn load(&mut self, heap: &mut Heap, mesh: &Mesh) -> Result<Model, Error> {
        self.models_loaded += 1;
        Ok(Model {
            vertices: upload(heap, self.pools[0], &mesh.vertices, self.models_loaded)?,
            indices: upload(heap, self.pools[1], &mesh.indices, self.models_loaded)?,
            index_count: mesh.indices.len() as u32,
        })
    }
}

/// `allocate_init`, with a tag for the memory map.
fn upload<T: Pod>(
    heap: &mut Heap,
    pool: Pool,
    data: &[T],
    tag: u64,
) -> Result<OwnedAllocation, Error> {
    let contents = Some(bytemuck::cast_slice(data));
    let allocation =
        heap.allocate_with(pool, &AllocationDescriptor { contents, tag, ..Default::default() })?;
    heap.own(allocation)
}
