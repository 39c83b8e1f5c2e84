//! Keeping the meshes around the camera in the heap.

use std::collections::BTreeMap;

use wgpu_heap::{DrawList, DrawListDescriptor, Error, Heap, MeshId, wgpu};

use super::camera::Camera;
use super::mesh::{Mesh, Vertex};
use super::terrain::valley;

/// Small, so that a scene that a software adapter can draw still takes a few dozen pages.
const PAGE_SIZE: u64 = 64 << 10;
/// Landmarks stay loaded this far behind the camera, as a game keeps what has been discovered.
const LANDMARK_MEMORY: f32 = 22.0;

pub struct World {
    pub list: DrawList,
    /// Both by row and column, so that drawing goes from near to far.
    chunks: BTreeMap<(i32, i32), MeshId>,
    landmarks: BTreeMap<(i32, i32), MeshId>,
}

impl World {
    pub fn new(heap: &mut Heap) -> Result<Self, Error> {
        let descriptor = DrawListDescriptor {
            label: Some("land"),
            vertex_size: size_of::<Vertex>() as u64,
            index_format: wgpu::IndexFormat::Uint16,
            data_size: 0,
            page_size: Some(PAGE_SIZE),
        };
        let list = DrawList::new(heap, &descriptor)?;
        Ok(Self { list, chunks: BTreeMap::new(), landmarks: BTreeMap::new() })
    }

    /// Loads what has come near, and unloads what has not stayed near.
    pub fn stream(&mut self, heap: &mut Heap, camera: &Camera) -> Result<(), Error> {
        let Self { list, chunks, landmarks } = self;
        let is_forgotten = |row: i32| (row as f32 - camera.travelled).abs() >= LANDMARK_MEMORY;
        let far = chunks.extract_if(.., |&chunk, _| !camera.is_near(chunk));
        for (_, mesh) in far.chain(landmarks.extract_if(.., |&(row, _), _| is_forgotten(row))) {
            list.remove(heap, mesh)?;
        }
        let mut load = |mesh: Mesh| list.insert(heap, &mesh.vertices, &mesh.indices, &());
        let reach = camera.view_distance as i32 + 3;
        let (first_row, middle) = (camera.travelled as i32, valley(camera.travelled) as i32);
        for row in first_row..=first_row + reach {
            for chunk in (middle - reach..=middle + reach).map(|column| (row, column)) {
                if !camera.is_near(chunk) || chunks.contains_key(&chunk) {
                    continue;
                }
                chunks.insert(chunk, load(Mesh::chunk(chunk))?);
                if !landmarks.contains_key(&chunk)
                    && let Some(mesh) = Mesh::landmark(chunk)
                {
                    landmarks.insert(chunk, load(mesh)?);
                }
            }
        }
        Ok(())
    }

    pub fn visible(&self, camera: &Camera) -> impl Iterator<Item = MeshId> {
        let all = self.landmarks.iter().chain(&self.chunks);
        all.filter(|&(&chunk, _)| camera.sees(chunk)).map(|(_, &mesh)| mesh)
    }
}
