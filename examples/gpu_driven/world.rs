//! All that a streaming renderer with indirect draws has to say to the heap.

use std::collections::HashMap;

use wgpu_heap::{DrawList, DrawListDescriptor, Error, Heap, MeshId, wgpu};

use crate::mesher::{Mesh, Origin, Vertex};

pub struct World {
    list: DrawList,
    /// The mesh of each loaded chunk.
    chunks: HashMap<u32, MeshId>,
    pub heap: Heap,
}

impl World {
    pub fn new(mut heap: Heap) -> Result<Self, Error> {
        let descriptor = DrawListDescriptor {
            vertex_size: size_of::<Vertex>() as u64,
            index_format: wgpu::IndexFormat::Uint16,
            data_size: size_of::<Origin>() as u64,
            ..Default::default()
        };
        Ok(Self { list: DrawList::new(&mut heap, &descriptor)?, chunks: HashMap::new(), heap })
    }

    /// Adds a chunk that is not loaded.
    pub fn load(&mut self, mesh: &Mesh) -> Result<(), Error> {
        let id = self.list.insert(&mut self.heap, mesh.vertices, mesh.indices, &mesh.origin)?;
        self.chunks.insert(mesh.chunk, id);
        Ok(())
    }

    pub fn unload(&mut self, chunk: u32) -> Result<(), Error> {
        self.chunks.remove(&chunk).map_or(Ok(()), |id| self.list.remove(&mut self.heap, id))
    }

    /// Records one indirect call for each page.
    pub fn draw(&self, pass: &mut wgpu::RenderPass) -> Result<(), Error> {
        self.list.draw(&self.heap, pass)
    }

    /// Submits the frame and ends it. Returns how many chunks have moved.
    pub fn finish_frame(&mut self, commands: wgpu::CommandBuffer) -> Result<usize, Error> {
        self.heap.submit([commands]);
        Ok(self.heap.defragment(&Default::default())?.moves.len())
    }
}
