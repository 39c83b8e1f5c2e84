//! Streams meshes in and out until the heap is mostly holes, defragments a little in each frame
//! while the streaming goes on, and checks that every mesh still reads back right.

mod map;

use std::error::Error;

use bytesize::ByteSize;
use support::headless::Gpu;
use support::pattern;
use wgpu_heap::{Allocation, DefragmentationDescriptor, Heap, Pool, PoolDescriptor, wgpu};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const VERTEX_BYTES: usize = 36;
/// Pages of one size make a tidy map. By default they grow with the pool.
const PAGE_BYTES: u64 = 2 << 20;
const BYTES_TO_MOVE_PER_FRAME: u64 = 256 << 10;

struct Mesh {
    allocation: Allocation,
    /// What its vertices are made from, so that no copy of them has to be kept.
    seed: u64,
    size: usize,
}

struct Scene {
    heap: Heap,
    pool: Pool,
    meshes: Vec<Mesh>,
    random: fastrand::Rng,
}

impl Scene {
    fn new(mut heap: Heap) -> Result<Self> {
        let pool = heap.create_pool(&PoolDescriptor {
            label: Some("meshes"),
            usage: wgpu::BufferUsages::VERTEX,
            stride: VERTEX_BYTES as u64,
            page_size: Some(PAGE_BYTES),
            ..Default::default()
        })?;
        Ok(Self { heap, pool, meshes: Vec::new(), random: fastrand::Rng::with_seed(1) })
    }

    /// One frame's loading and unloading. A renderer would then draw and submit.
    fn stream(&mut self, loads: usize, unloads: usize) -> Result<()> {
        for _ in 0..loads {
            let detail = self.random.u32(0..5);
            let size = VERTEX_BYTES * (self.random.usize(100..200) << detail);
            let seed = self.random.u64(..);
            let allocation = self.heap.allocate_init(self.pool, &pattern::bytes(seed, size))?;
            self.meshes.push(Mesh { allocation, seed, size });
        }
        for _ in 0..unloads {
            let mesh = self.meshes.swap_remove(self.random.usize(..self.meshes.len()));
            self.heap.free(mesh.allocation)?;
        }
        self.heap.flush();
        Ok(())
    }

    /// Prints the map and its figures. Returns the reserved bytes.
    fn show(&self, title: &str) -> u64 {
        map::print(title, &self.heap.snapshot());
        let now = self.heap.statistics();
        println!(
            " {} meshes, {} live in {} reserved: {}% used",
            now.allocation_count,
            ByteSize(now.live_bytes),
            ByteSize(now.reserved_bytes),
            100 * now.live_bytes / now.reserved_bytes,
        );
        now.reserved_bytes
    }

    fn verify(&mut self) -> Result<()> {
        for (index, mesh) in self.meshes.iter().enumerate() {
            if self.heap.read(mesh.allocation, ..)?.wait()? != pattern::bytes(mesh.seed, mesh.size)
            {
                return Err(format!("mesh {index} read back wrong").into());
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let gpu = pollster::block_on(Gpu::open())?;
    let info = gpu.adapter.get_info();
    println!("wgpu-heap on {}, {}\n{}", info.name, info.backend, map::LEGEND);
    let mut scene = Scene::new(gpu.heap(&Default::default()))?;

    // The camera flies into a city, and out again.
    for (frames, loads, unloads) in [(40, 24, 4), (30, 2, 23)] {
        for _ in 0..frames {
            scene.stream(loads, unloads)?;
            scene.heap.end_frame();
        }
    }
    let before = scene.show("Before: most meshes are gone, and the rest are scattered");

    let descriptor = DefragmentationDescriptor {
        max_bytes_to_move: BYTES_TO_MOVE_PER_FRAME,
        ..Default::default()
    };
    let (mut frames, mut moves, mut moved, mut most_moved) = (0, 0, 0, 0);
    while frames == 0 || scene.heap.is_defragmenting() {
        scene.stream(1, 1)?;
        // This takes the place of `end_frame`.
        let step = scene.heap.defragment(&descriptor)?;
        let bytes: u64 = step.moves.iter().map(|moved| moved.size).sum();
        frames += 1;
        moves += step.moves.len();
        moved += bytes;
        most_moved = most_moved.max(bytes);
    }
    let after = scene.show(&format!("After {frames} more frames, with `defragment` in each"));

    if after >= before || most_moved > BYTES_TO_MOVE_PER_FRAME {
        return Err("defragmentation returned no memory, or broke its limit".into());
    }
    scene.verify()?;
    let released = before - after;
    println!("\nReleased  {}, {}% of the memory", ByteSize(released), 100 * released / before);
    println!(
        "Moved     {} in {moves} moves, at most {} a frame (limit {})",
        ByteSize(moved),
        ByteSize(most_moved),
        ByteSize(BYTES_TO_MOVE_PER_FRAME),
    );
    println!("Verified  all {} meshes, byte for byte", scene.meshes.len());
    Ok(())
}
