//! The loaded chunks: their geometry in two one-page pools, and a table of indirect draws that is
//! kept in step with it.

use std::collections::HashMap;
use std::mem::offset_of;

use bytemuck::Pod;
use wgpu_heap::wgpu::util::DrawIndexedIndirectArgs as Draw;
use wgpu_heap::wgpu::{self, BufferUsages};
use wgpu_heap::{Allocation, Error, Heap, Move, OwnedAllocation, Pool, PoolDescriptor};

use crate::mesher::{CHUNKS, Mesh};

/// Far too small for the terrain, so that the pools have to grow.
const FIRST_PAGE_SIZE: u64 = 64 << 10;
const DRAW_SIZE: u64 = size_of::<Draw>() as u64;

pub struct World {
    /// The vertices and indices of each loaded chunk. Their tag is the chunk's number.
    chunks: HashMap<u32, [OwnedAllocation; 2]>,
    /// One draw for each chunk, which is all zeros while the chunk is not loaded.
    draws: OwnedAllocation,
    vertices: Pool,
    indices: Pool,
    pub heap: Heap,
}

impl World {
    pub fn new(mut heap: Heap) -> Result<Self, Error> {
        let one_page = |label, usage| PoolDescriptor {
            label: Some(label),
            usage,
            page_size: Some(FIRST_PAGE_SIZE),
            max_pages: Some(1),
            ..Default::default()
        };
        let vertices = heap.create_pool(&one_page("vertices", BufferUsages::VERTEX))?;
        let indices = heap.create_pool(&one_page("indices", BufferUsages::INDEX))?;
        let tables = heap.create_pool(&one_page("draws", BufferUsages::INDIRECT))?;
        let draws = heap.allocate(tables, u64::from(CHUNKS) * DRAW_SIZE)?;
        Ok(Self { chunks: HashMap::new(), draws: heap.own(draws)?, vertices, indices, heap })
    }

    /// Only for between frames, because growing a pool ends the frame.
    pub fn load(&mut self, mesh: &Mesh) -> Result<(), Error> {
        let vertices = self.upload(self.vertices, mesh.chunk, mesh.vertices)?;
        let indices = self.upload(self.indices, mesh.chunk, mesh.indices)?;
        let draw = Draw {
            index_count: mesh.indices.len() as u32,
            instance_count: 1,
            first_index: self.heap.locate(indices)?.first_element(),
            base_vertex: self.heap.locate(vertices)?.first_element() as i32,
            first_instance: 0,
        };
        self.chunks.insert(mesh.chunk, [self.heap.own(vertices)?, self.heap.own(indices)?]);
        self.heap.write(*self.draws, u64::from(mesh.chunk) * DRAW_SIZE, &[draw])
    }

    pub fn unload(&mut self, chunk: u32) -> Result<(), Error> {
        self.chunks.remove(&chunk);
        self.heap.write(*self.draws, u64::from(chunk) * DRAW_SIZE, &[Draw::default()])
    }

    /// Records one call that draws every loaded chunk.
    pub fn draw(&self, pass: &mut wgpu::RenderPass) -> Result<(), Error> {
        let (Some(vertices), Some(indices)) = (self.page(self.vertices)?, self.page(self.indices)?)
        else {
            return Ok(());
        };
        pass.set_vertex_buffer(0, vertices.slice(..));
        pass.set_index_buffer(indices.slice(..), wgpu::IndexFormat::Uint16);
        let draws = self.heap.locate(*self.draws)?;
        pass.multi_draw_indexed_indirect(draws.buffer, draws.offset, CHUNKS);
        Ok(())
    }

    /// Ends the frame, and returns how many allocations moved.
    pub fn defragment(&mut self) -> Result<usize, Error> {
        let moves = self.heap.defragment(&Default::default())?.moves;
        self.patch_draws(&moves)?;
        Ok(moves.len())
    }

    /// Gives memory back. A one-page pool keeps its size until it is told otherwise.
    pub fn shrink(&mut self) -> Result<(), Error> {
        for pool in [self.vertices, self.indices] {
            let roomy = self.heap.pool_statistics(pool)?.live_bytes * 5 / 4 + 1;
            self.resize(pool, roomy.next_multiple_of(FIRST_PAGE_SIZE))?;
        }
        Ok(())
    }

    /// Uploads part of a chunk, and doubles the pool until it fits.
    fn upload<T: Pod>(&mut self, pool: Pool, chunk: u32, data: &[T]) -> Result<Allocation, Error> {
        let allocation = loop {
            match self.heap.allocate_init(pool, data) {
                Err(Error::PoolFull { capacity, .. }) => self.resize(pool, 2 * capacity)?,
                outcome => break outcome?,
            }
        };
        self.heap.set_tag(allocation, chunk.into())?;
        Ok(allocation)
    }

    fn resize(&mut self, pool: Pool, page_size: u64) -> Result<(), Error> {
        let moves = self.heap.resize_pool(pool, page_size)?.moves;
        self.patch_draws(&moves)
    }

    /// The tag of a move says which draw has gone stale, and its pool says which field.
    fn patch_draws(&mut self, moves: &[Move]) -> Result<(), Error> {
        for moved in moves {
            let field = match moved.allocation.pool() {
                pool if pool == self.vertices => offset_of!(Draw, base_vertex),
                pool if pool == self.indices => offset_of!(Draw, first_index),
                _ => continue,
            };
            let first = self.heap.locate(moved.allocation)?.first_element();
            self.heap.write(*self.draws, moved.tag * DRAW_SIZE + field as u64, &[first])?;
        }
        Ok(())
    }

    /// The buffer of a one-page pool. An empty pool may have none.
    fn page(&self, pool: Pool) -> Result<Option<&wgpu::Buffer>, Error> {
        Ok(self.heap.pages(pool)?.next().map(|(_, buffer)| buffer))
    }
}
