//! Meshing chunks on worker threads, each into an arena of its own.

use std::thread;

use bytemuck::{Pod, Zeroable};
use wgpu_heap::{Error, MemoryArena};

/// The terrain is a square with this many chunks on each side.
pub const SIDE: u32 = 16;
pub const CHUNKS: u32 = SIDE * SIDE;
/// The most chunks that are meshed at once.
pub const BATCH: usize = 64;
const WORKERS: usize = 4;

/// A position in clip space from its chunk's origin, and a height from 0 to 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Vertex([f32; 3]);

/// The corner of a chunk in clip space.
pub type Origin = [f32; 2];

/// A chunk's geometry, which lies in a worker's arena until the next batch.
pub struct Mesh<'arena> {
    pub chunk: u32,
    pub origin: Origin,
    pub vertices: &'arena [Vertex],
    pub indices: &'arena [u16],
}

pub struct Mesher {
    arenas: Vec<MemoryArena>,
}

impl Mesher {
    pub fn new() -> Result<Self, Error> {
        let arenas = (0..WORKERS).map(|_| MemoryArena::new(1 << 18));
        Ok(Self { arenas: arenas.collect::<Result<_, _>>()? })
    }

    pub fn mesh(&mut self, chunks: &[u32]) -> Result<Vec<Mesh<'_>>, Error> {
        assert!(chunks.len() <= BATCH, "the arenas have room for {BATCH} chunks");
        thread::scope(|scope| {
            let shares = self.arenas.iter_mut().zip(chunks.chunks(BATCH / WORKERS));
            let workers = Vec::from_iter(shares.map(|(arena, share)| {
                scope.spawn(move || {
                    arena.reset();
                    let arena = &*arena;
                    Vec::from_iter(share.iter().map(|&chunk| mesh_chunk(arena, chunk)))
                })
            }));
            workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
        })
    }
}

/// A grid of quads, whose level of detail differs from chunk to chunk.
fn mesh_chunk(arena: &MemoryArena, chunk: u32) -> Result<Mesh<'_>, Error> {
    let quads = fastrand::Rng::with_seed(chunk.into()).u16(4..=28);
    let row = quads + 1;

    let vertices = arena.allocate((row * row).into())?;
    let width = 2.0 / SIDE as f32;
    let origin = [chunk % SIDE, chunk / SIDE].map(|cell| cell as f32 * width - 1.0);
    for (index, vertex) in (0..).zip(vertices.iter_mut()) {
        let [right, up] =
            [index % row, index / row].map(|step: u16| width * f32::from(step) / f32::from(quads));
        let (x, y) = (origin[0] + right, origin[1] + up);
        *vertex = Vertex([right, up, 0.5 + 0.5 * (7.0 * x).sin() * (5.0 * y + x).cos()]);
    }

    let indices = arena.allocate((6 * quads * quads).into())?;
    for (quad, triangles) in (0..).zip(indices.chunks_mut(6)) {
        let corner = quad / quads * row + quad % quads;
        triangles.copy_from_slice(&[0, 1, row, row, 1, row + 1].map(|step| corner + step));
    }
    Ok(Mesh { chunk, origin, vertices, indices })
}
