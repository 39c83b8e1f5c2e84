//! Row G: whole frames of a renderer that streams meshes, and then unloads most of them.

use anyhow::Result;
use wgpu_heap::{Allocation, Heap, wgpu};

use crate::allocators::{Allocator, Deferred, OffsetAllocator, Ours};
use crate::bench::Bench;
use crate::device::{Contents, Gpu, USAGE, mesh_pool};
use crate::measure::{Contender, Figure, interleave, quantile, timed};
use crate::report::{Line, Report, Target};
use crate::sizes::{Draws, KIB, MIB, Sizes};

const LARGEST_MESH: u64 = 16 * KIB;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let contents = Contents::new(bench.seed, LARGEST_MESH);
    let script = Script::new(bench, &contents);
    for gpu in &bench.gpus {
        let mut contenders: [Contender<Outcome>; 2] = [
            Box::new(|| script.play(gpu, Ours::on_device(gpu, &mesh_pool())?)),
            Box::new(|| script.play(gpu, Recipe::new(gpu, &script))),
        ];
        // A round is hundreds of frames, so fewer of them do.
        let samples = interleave(bench.rounds.div_ceil(2), &mut contenders)?;
        let compare = |what: &str, figure: fn(&[Outcome]) -> Figure| {
            let line = Line::new(format!("{}, {what}", gpu.backend), figure(&samples[0]));
            line.versus("the usual recipe", figure(&samples[1]))
        };
        let mean = compare("mean frame", |runs| Figure::time(runs.iter().map(|run| run.mean)));
        report.add(mean.target(Target::AtLeast(2.0)));
        let slow = |runs: &[Outcome]| Figure::time(runs.iter().map(|run| run.slow));
        report.add(compare("99th-percentile frame", slow).target(Target::AtLeast(1.0)));
        report.add(compare("memory before the unload", |runs| Figure::bytes(runs[0].bytes_before)));
        let after = compare("memory after the unload", |runs| Figure::bytes(runs[0].bytes_after));
        report.add(after.target(Target::AtLeast(3.0)));
    }
    Ok(())
}

/// Where a renderer keeps its meshes.
trait Store {
    type Mesh;

    fn load(&mut self, gpu: &Gpu, bytes: &[u8]) -> Result<Self::Mesh>;

    fn unload(&mut self, mesh: Self::Mesh);

    /// Makes the frame's own submit, with all that has to come before and after it.
    fn present(&mut self, gpu: &Gpu) -> Result<()>;

    fn locate(&self, mesh: &Self::Mesh) -> Result<(&wgpu::Buffer, u64)>;

    /// All of its device memory, staging included.
    fn device_bytes(&self) -> u64;
}

impl Store for Ours<Heap> {
    type Mesh = Allocation;

    fn load(&mut self, _: &Gpu, bytes: &[u8]) -> Result<Allocation> {
        Ok(self.heap.allocate_init(self.pool, bytes)?)
    }

    fn unload(&mut self, mesh: Allocation) {
        self.free(mesh);
    }

    fn present(&mut self, gpu: &Gpu) -> Result<()> {
        self.heap.submit([gpu.encoder().finish()]);
        self.heap.defragment(&Default::default())?;
        Ok(())
    }

    fn locate(&self, mesh: &Allocation) -> Result<(&wgpu::Buffer, u64)> {
        Ok(self.heap.locate(*mesh).map(|location| (location.buffer, location.offset))?)
    }

    fn device_bytes(&self) -> u64 {
        let statistics = self.heap.statistics();
        statistics.reserved_bytes + statistics.staging_bytes + statistics.scratch_bytes
    }
}

/// offset-allocator, one buffer that grows by half, and `write_buffer`.
struct Recipe {
    offsets: Deferred<OffsetAllocator>,
    buffer: wgpu::Buffer,
    /// The bytes written in this frame and in the last. wgpu stages them until a frame is done.
    staged: [u64; 2],
}

impl Recipe {
    const UNIT: u64 = 16;

    fn new(gpu: &Gpu, script: &Script) -> Self {
        let most_held = script.initial.len() + script.frames[0].len();
        let offsets = Deferred::new(OffsetAllocator::new(Self::UNIT, most_held));
        Self { offsets, buffer: gpu.buffer(MIB, USAGE), staged: [0; 2] }
    }
}

impl Store for Recipe {
    type Mesh = offset_allocator::Allocation;

    fn load(&mut self, gpu: &Gpu, bytes: &[u8]) -> Result<Self::Mesh> {
        let size = bytes.len() as u64;
        let mesh = self.offsets.allocate(size / Self::UNIT, 0);
        let offset = self.locate(&mesh)?.1;
        while offset + size > self.buffer.size() {
            let old_size = self.buffer.size();
            let larger = gpu.buffer((old_size + old_size / 2).next_multiple_of(Self::UNIT), USAGE);
            let mut encoder = gpu.encoder();
            encoder.copy_buffer_to_buffer(&self.buffer, 0, &larger, 0, old_size);
            gpu.queue.submit([encoder.finish()]);
            self.buffer = larger;
        }
        gpu.queue.write_buffer(&self.buffer, offset, bytes);
        self.staged[0] += size;
        Ok(mesh)
    }

    fn unload(&mut self, mesh: Self::Mesh) {
        self.offsets.free(mesh);
    }

    fn present(&mut self, gpu: &Gpu) -> Result<()> {
        gpu.queue.submit([gpu.encoder().finish()]);
        self.offsets.end_frame();
        self.staged = [0, self.staged[0]];
        Ok(())
    }

    fn locate(&self, mesh: &Self::Mesh) -> Result<(&wgpu::Buffer, u64)> {
        Ok((&self.buffer, u64::from(mesh.offset) * Self::UNIT))
    }

    fn device_bytes(&self) -> u64 {
        self.buffer.size() + self.staged[1]
    }
}

struct Script<'a> {
    initial: Vec<&'a [u8]>,
    /// For each frame, the meshes that it replaces and their new contents.
    frames: Vec<Vec<(usize, &'a [u8])>>,
    /// The frame that also unloads three quarters. Streaming goes on among the rest.
    unload_frame: usize,
    /// The order in which the meshes are kept: the unload takes the last ones.
    order: Vec<usize>,
}

/// The mean and the 99th-percentile frame, and the memory on either side of the unload.
struct Outcome {
    mean: f64,
    slow: f64,
    bytes_before: u64,
    bytes_after: u64,
}

impl<'a> Script<'a> {
    fn new(bench: &Bench, contents: &'a Contents) -> Self {
        let (meshes, replaced) = bench.scaled((20_000, 500), (400, 10));
        let (unload_frame, frame_count) = bench.scaled((200, 300), (5, 10));
        let (mut random, mut item) = (bench.random(), 0);
        let mut draws = Draws::new(Sizes::Between(64, LARGEST_MESH), random.fork());
        let mut mesh = || {
            item += 1;
            contents.of(item, draws.size())
        };
        let initial = (0..meshes).map(|_| mesh()).collect();
        let frame = |frame| {
            let live = if frame < unload_frame { meshes } else { meshes / 4 };
            (0..replaced).map(|_| (random.usize(..live), mesh())).collect()
        };
        let frames = (0..frame_count).map(frame).collect();
        let mut order: Vec<usize> = (0..meshes).collect();
        random.shuffle(&mut order);
        Self { initial, frames, unload_frame, order }
    }

    /// Loading the scene is not timed. Each frame after that is, until the queue is idle.
    fn play<S: Store>(&self, gpu: &Gpu, mut store: S) -> Result<Outcome> {
        let mut loaded = Vec::new();
        for (&rank, &bytes) in self.order.iter().zip(&self.initial) {
            loaded.push((rank, (store.load(gpu, bytes)?, bytes)));
        }
        loaded.sort_by_key(|&(rank, _)| rank);
        let mut live: Vec<_> = loaded.into_iter().map(|(_, mesh)| mesh).collect();
        store.present(gpu)?;
        gpu.wait()?;

        let (mut times, mut bytes_before) = (Vec::new(), 0);
        for (frame, replacements) in self.frames.iter().enumerate() {
            let mut kept = live.len();
            if frame == self.unload_frame {
                bytes_before = store.device_bytes();
                kept /= 4;
            }
            let (time, ()) = timed(|| {
                live.drain(kept..).for_each(|(mesh, _)| store.unload(mesh));
                for &(index, bytes) in replacements {
                    let new = (store.load(gpu, bytes)?, bytes);
                    store.unload(std::mem::replace(&mut live[index], new).0);
                }
                store.present(gpu)?;
                gpu.wait()
            })?;
            times.push(time);
        }

        let place = |(mesh, bytes): &(_, _)| store.locate(mesh).map(|at| (at.0, at.1, *bytes));
        gpu.verify(live.iter().map(place).collect::<Result<Vec<_>>>()?)?;
        Ok(Outcome {
            mean: times.iter().sum::<f64>() / times.len() as f64,
            slow: quantile(&times, 0.99),
            bytes_before,
            bytes_after: store.device_bytes(),
        })
    }
}
