//! The soak of `Heap`: pools that swell and drain, with `defragment` at the end of every frame.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use fastrand::Rng;
use support::headless::Gpu;
use support::pattern;
use wgpu_heap::wgpu::{self, BufferUsages as Usages};
use wgpu_heap::{
    Allocation, DefragmentationDescriptor, DefragmentationStrategy, Heap, Pool, PoolDescriptor,
    Rebinding,
};

use crate::memory::Watch;
use crate::validation;

const OPERATIONS_PER_FRAME: u64 = 100;
/// Verifying waits for the GPU, so most frames go without, and overlap as a program's do.
const FRAMES_PER_VERIFICATION: u64 = 4;
/// The number of allocations goes from the one to the other, and back, in each cycle.
const FEW: usize = 200;
const MANY: usize = 2500;
const FRAMES_PER_CYCLE: u64 = 160;

struct Soak {
    gpu: Gpu,
    heap: Heap,
    pools: Vec<Pool>,
    /// Each allocation, and what it must hold.
    live: Vec<(Allocation, Vec<u8>)>,
    random: Rng,
    moves: usize,
    verified_bytes: u64,
}

impl Soak {
    fn new(random: Rng) -> Result<Self> {
        let gpu = validation::open()?;
        let mut heap = gpu.heap(&Default::default());
        // No location is kept past a frame, so whatever was looked up may still move.
        let movable = PoolDescriptor { rebinding: Rebinding::Manual, ..Default::default() };
        let pools = [
            PoolDescriptor { usage: Usages::VERTEX, stride: 12, ..movable },
            PoolDescriptor { usage: Usages::STORAGE, page_size: Some(64 << 10), ..movable },
            PoolDescriptor {
                usage: Usages::INDEX,
                page_size: Some(4 << 20),
                max_pages: Some(1),
                ..movable
            },
        ];
        let pools = pools.iter().map(|pool| heap.create_pool(pool)).collect::<Result<_, _>>()?;
        Ok(Self { gpu, heap, pools, live: Vec::new(), random, moves: 0, verified_bytes: 0 })
    }

    /// Mostly small, and now and then large enough for another transfer route.
    fn contents(&mut self) -> Vec<u8> {
        let most = if self.random.u8(..) == 0 { 100_000 } else { 32 << self.random.u8(..8) };
        pattern::bytes(self.random.u64(..), self.random.usize(..most))
    }

    fn allocate(&mut self) -> Result<()> {
        let pool = self.pools[self.random.usize(..self.pools.len())];
        let mut contents = self.contents();
        let allocation = if self.random.u8(..4) == 0 {
            contents.fill(0);
            self.heap.allocate(pool, contents.len() as u64)?
        } else {
            self.heap.allocate_init(pool, &contents)?
        };
        self.live.push((allocation, contents));
        Ok(())
    }

    /// Overwrites some words of an allocation, through the heap or past it.
    fn write(&mut self, index: usize, directly: bool) -> Result<()> {
        let (allocation, contents) = &mut self.live[index];
        let words = contents.len() / 4;
        let start = self.random.usize(..=words);
        let data = pattern::bytes(self.random.u64(..), 4 * self.random.usize(..=words - start));
        contents[4 * start..][..data.len()].copy_from_slice(&data);
        let offset = 4 * start as u64;
        if directly {
            self.heap.flush();
            let at = self.heap.locate(*allocation)?;
            self.gpu.queue.write_buffer(at.buffer, at.offset + offset, &data);
            return Ok(());
        }
        Ok(self.heap.write(*allocation, offset, &data)?)
    }

    fn resize(&mut self, index: usize) -> Result<()> {
        let size = self.contents().len().next_multiple_of(4);
        let (allocation, contents) = &mut self.live[index];
        self.moves += self.heap.resize(*allocation, size as u64)?.moves.len();
        contents.resize(size, 0);
        Ok(())
    }

    fn operate(&mut self, wanted: usize) -> Result<()> {
        if self.live.is_empty() {
            return self.allocate();
        }
        let index = self.random.usize(..self.live.len());
        match self.random.u16(..400) {
            0 => self.resize(index),
            1 => self.write(index, true),
            2..80 => self.write(index, false),
            80..120 => {
                self.live[index].1 = self.contents();
                let (allocation, contents) = &self.live[index];
                Ok(self.heap.replace(*allocation, contents)?)
            }
            // One in five goes against the tide.
            choice if (self.live.len() < wanted) != (choice % 5 == 0) => self.allocate(),
            _ => Ok(self.heap.free(self.live.swap_remove(index).0)?),
        }
    }

    fn frame(&mut self, frame: u64) -> Result<()> {
        use DefragmentationStrategy::{Balanced, Fast, Full};
        let (cycle, phase) = (frame / FRAMES_PER_CYCLE, frame % FRAMES_PER_CYCLE);
        let wanted = if phase < FRAMES_PER_CYCLE / 2 { MANY } else { FEW };
        (0..OPERATIONS_PER_FRAME).try_for_each(|_| self.operate(wanted))?;
        let descriptor = DefragmentationDescriptor {
            strategy: [Balanced, Full, Fast][cycle as usize % 3],
            max_allocations_to_move: [0, 40][cycle as usize % 2],
            ..Default::default()
        };
        self.heap.flush();
        self.moves += self.heap.defragment(&descriptor)?.moves.len();
        Ok(())
    }

    /// Compares every allocation with its copy, reading whole pages with plain wgpu.
    fn verify(&mut self) -> Result<()> {
        let Gpu { device, queue, .. } = &self.gpu;
        let probe = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("all pages"),
            size: self.heap.statistics().reserved_bytes,
            usage: Usages::MAP_READ | Usages::COPY_DST,
            mapped_at_creation: false,
        });
        let mut encoder = device.create_command_encoder(&Default::default());
        let (mut starts, mut end) = (HashMap::new(), 0);
        for &pool in &self.pools {
            for (page, buffer) in self.heap.pages(pool)? {
                encoder.copy_buffer_to_buffer(buffer, 0, &probe, end, buffer.size());
                starts.insert(page, end);
                end += buffer.size();
            }
        }
        encoder.map_buffer_on_submit(&probe, wgpu::MapMode::Read, .., Result::unwrap);
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely())?;

        let pages = probe.get_mapped_range(..)?;
        for (allocation, contents) in &self.live {
            let at = self.heap.locate(*allocation)?;
            let found = &pages[(starts[&at.page] + at.offset) as usize..][..at.size as usize];
            ensure!(found == contents, "{allocation:?} has the wrong contents at {at:?}");
            self.verified_bytes += at.size;
        }
        self.heap.check();
        validation::check()
    }

    fn levels(&self) -> Vec<(&'static str, u64)> {
        let heap = self.heap.statistics();
        let buffers = heap.reserved_bytes + heap.staging_bytes + heap.scratch_bytes;
        let mut levels = vec![("device, by the heap's count", buffers)];
        // GL has no such report.
        let report = self.gpu.device.generate_allocator_report();
        levels
            .extend(report.map(|report| ("device, by wgpu's count", report.total_allocated_bytes)));
        levels
    }
}

pub fn run(operations: u64, random: Rng) -> Result<()> {
    let mut watch = Watch::new(operations);
    let mut soak = Soak::new(random)?;
    let frames = operations.div_ceil(OPERATIONS_PER_FRAME);
    for frame in 1..=frames {
        soak.frame(frame)?;
        if frame.is_multiple_of(FRAMES_PER_VERIFICATION) || frame == frames {
            soak.verify()?;
            watch.sample(frame * OPERATIONS_PER_FRAME, &soak.levels())?;
        }
    }
    ensure!(soak.moves as u64 > frames, "too little moved to prove anything");
    let wgpu::AdapterInfo { name, backend, .. } = soak.gpu.adapter.get_info();
    println!(
        "Heap on {backend} ({name}): {operations} operations in {frames} frames, {} moves, {} \
         verified, no validation message",
        soak.moves,
        bytesize::ByteSize(soak.verified_bytes),
    );
    watch.conclude()
}
