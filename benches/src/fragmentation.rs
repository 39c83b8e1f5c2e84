//! The workload of defragmenting: fill a heap, free part of it, and plan the moves.

use anyhow::Result;
use fastrand::Rng;
use wgpu_heap::{DefragmentationDescriptor, PoolDescriptor, VirtualHeap};

use crate::allocators::{Allocator, Deferred, Ours, PAIRS_PER_FRAME, Vma, Vulkan, free_all};
use crate::bench::Bench;
use crate::measure::timed;
use crate::process::Process;
use crate::sizes::{Draws, KIB, MIB, Sizes};

pub const MESHES: Sizes = Sizes::Between(KIB, 512 * KIB);

/// How a heap gets fragmented, and the limits within which it is then defragmented.
#[derive(Clone, Copy)]
pub struct Scenario<'a> {
    pub name: &'a str,
    pub sizes: Sizes<'a>,
    /// The bytes allocated at first.
    pub fill: u64,
    /// How many times each block is then replaced.
    pub replacements: usize,
    /// Each run of 150 blocks then draws one of these chances of being freed.
    pub losses: &'a [f64],
    /// Each block draws one of these.
    pub alignments: &'a [u64],
    pub pool: PoolDescriptor<'a>,
    pub limits: DefragmentationDescriptor,
    /// Whether VMA runs it too.
    pub has_peer: bool,
}

impl<'a> Scenario<'a> {
    /// Fills 1 GiB in pages of 16 MiB, frees half, and moves 8 MiB a pass.
    pub fn new(bench: &Bench, name: &'a str, sizes: Sizes<'a>) -> Self {
        Self {
            name,
            sizes,
            fill: bench.scaled(1024, 48) * MIB,
            replacements: 0,
            losses: &[0.5],
            alignments: &[0],
            pool: PoolDescriptor { page_size: Some(16 * MIB), ..Default::default() },
            limits: DefragmentationDescriptor { max_bytes_to_move: 8 * MIB, ..Default::default() },
            has_peer: true,
        }
    }

    /// The scenarios that rows B and C share.
    pub fn standard(bench: &Bench) -> [Self; 5] {
        [
            Self::new(bench, "small", Sizes::Between(64, 64 * KIB)),
            Self::new(bench, "mesh", MESHES),
            Self { replacements: 3, ..Self::new(bench, "churn", MESHES) },
            Self { losses: &[0.9, 0.1], ..Self::new(bench, "phased", MESHES) },
            Self::new(bench, "large", Sizes::Between(64 * KIB, 4 * MIB)),
        ]
    }

    /// Its blocks are so large that they need not pack perfectly, and so few that they plan fast.
    pub fn is_large(&self) -> bool {
        self.name == "large"
    }

    /// Returns the blocks that are left.
    pub fn fragment<A: Allocator>(&self, allocator: &mut A, random: Rng) -> Vec<A::Handle> {
        let mut draws = Draws::new(self.sizes, random);
        let mut allocate = |allocator: &mut A| {
            let alignment = self.alignments[draws.random.usize(..self.alignments.len())];
            let size = draws.size();
            (allocator.allocate(allocator.units(size), alignment), size)
        };
        let (mut blocks, mut filled) = (Vec::new(), 0);
        while filled < self.fill {
            let (block, size) = allocate(allocator);
            blocks.push(block);
            filled += size;
        }
        for step in 0..self.replacements * blocks.len() {
            let index = step % blocks.len();
            let old = std::mem::replace(&mut blocks[index], allocate(allocator).0);
            allocator.free(old);
            if step % PAIRS_PER_FRAME == PAIRS_PER_FRAME - 1 {
                allocator.end_frame();
            }
        }
        let (mut left, mut loss) = (Vec::new(), 0.0);
        for (index, block) in blocks.into_iter().enumerate() {
            if index % 150 == 0 {
                loss = self.losses[draws.random.usize(..self.losses.len())];
            }
            if draws.random.f64() < loss { allocator.free(block) } else { left.push(block) }
        }
        allocator.end_frame();
        left
    }

    pub fn run_ours(&self, random: Rng) -> Result<Process> {
        let mut ours = Ours::on_offsets(&self.pool)?;
        let live = self.fragment(&mut ours, random);
        let process = defragment(&mut ours.heap, &self.limits)?;
        ours.verify(&live)?;
        Ok(process)
    }

    pub fn run_vma(&self, vulkan: &Vulkan, random: Rng) -> Result<Process> {
        let mut vma = Deferred::new(Vma::new(vulkan, self.pool.page_size.unwrap_or(64 * MIB))?);
        let live = self.fragment(&mut vma, random);
        let process = vma.inner.defragment(&self.limits);
        free_all(&mut vma, live);
        process
    }
}

pub fn defragment(heap: &mut VirtualHeap, limits: &DefragmentationDescriptor) -> Result<Process> {
    let (start, ()) = timed(|| Ok(heap.begin_defragmentation(limits)?))?;
    let mut process = Process::time_passes(start, || {
        std::hint::black_box(heap.begin_defragmentation_pass()?);
        Ok(heap.end_defragmentation_pass()?)
    })?;
    process.bytes_moved = heap.defragmentation_report().map_or(0, |report| report.bytes_moved);
    process.reserved_bytes = heap.statistics().reserved_bytes;
    Ok(process)
}
