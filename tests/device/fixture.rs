//! Heaps in the states that many tests start from, and the checks that many end with.

use std::sync::atomic::{AtomicU64, Ordering};

use support::pattern;
use wgpu_heap::{
    Allocation, DefragmentationDescriptor, DefragmentationStrategy, Error, Heap, HeapDescriptor,
    Move, MoveReport, Pool, PoolDescriptor,
};

use crate::rig::{Region, Rig, Usages, peek};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// Asserts that a call gave an error that matches a pattern.
macro_rules! assert_refused {
    ($result:expr, $pattern:pat $(if $guard:expr)? $(,)?) => {
        match $result.err() {
            Some($pattern) $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_refused;

/// An allocation, with the bytes that it should have.
#[derive(Clone)]
pub struct Block {
    pub handle: Allocation,
    pub bytes: Vec<u8>,
}

impl Block {
    pub fn first_word(&self) -> u32 {
        bytemuck::pod_read_unaligned(&self.bytes[..4])
    }

    /// Writes new contents through the heap.
    pub fn rewrite(&mut self, heap: &mut Heap) {
        self.bytes = unique_bytes(self.bytes.len() as u64);
        heap.write(self.handle, 0, &self.bytes).unwrap();
    }

    /// Writes new contents with `queue.write_buffer`.
    pub fn rewrite_directly(&mut self, rig: &Rig, heap: &Heap) {
        self.bytes = unique_bytes(self.bytes.len() as u64);
        let at = peek(heap, self.handle).unwrap();
        let _own = rig.unmonitored();
        rig.queue.write_buffer(at.buffer, at.offset, &self.bytes);
    }
}

/// Writes new bytes to a part of a block.
pub fn write(heap: &mut Heap, block: &mut Block, offset: u64, length: u64) {
    let data = unique_bytes(length);
    heap.write(block.handle, offset, &data).unwrap();
    block.bytes[offset as usize..][..data.len()].copy_from_slice(&data);
}

/// Bytes that no other call returns.
pub fn unique_bytes(size: u64) -> Vec<u8> {
    static SEEDS: AtomicU64 = AtomicU64::new(1);
    pattern::bytes(SEEDS.fetch_add(1, Ordering::Relaxed), size as usize)
}

pub fn paged(usage: Usages, page_size: u64) -> PoolDescriptor<'static> {
    PoolDescriptor { usage, page_size: Some(page_size), ..Default::default() }
}

pub fn strategy(strategy: DefragmentationStrategy) -> DefragmentationDescriptor {
    DefragmentationDescriptor { strategy, ..Default::default() }
}

pub fn try_block(heap: &mut Heap, pool: Pool, size: u64) -> Result<Block, Error> {
    let bytes = unique_bytes(size);
    Ok(Block { handle: heap.allocate_init(pool, &bytes)?, bytes })
}

#[track_caller]
pub fn block(heap: &mut Heap, pool: Pool, size: u64) -> Block {
    try_block(heap, pool, size).unwrap()
}

pub fn blocks(heap: &mut Heap, pool: Pool, count: usize, size: u64) -> Vec<Block> {
    (0..count).map(|_| block(heap, pool, size)).collect()
}

/// A plain `allocate`, which should read as zeros.
#[track_caller]
pub fn zeros(heap: &mut Heap, pool: Pool, size: u64) -> Block {
    Block { handle: heap.allocate(pool, size).unwrap(), bytes: vec![0; size as usize] }
}

/// Frees the blocks at the positions that `doomed` picks, and returns the others.
pub fn free_where(
    heap: &mut Heap,
    blocks: Vec<Block>,
    doomed: impl Fn(usize) -> bool,
) -> Vec<Block> {
    let survives = |(position, block): (usize, Block)| {
        if doomed(position) {
            heap.free(block.handle).unwrap();
            return None;
        }
        Some(block)
    };
    blocks.into_iter().enumerate().filter_map(survives).collect()
}

pub fn free_all(heap: &mut Heap, blocks: Vec<Block>) {
    free_where(heap, blocks, |_| true);
}

/// Makes `count` blocks, frees every other one, and returns the rest, with their pages confirmed.
pub async fn fragment(heap: &mut Heap, pool: Pool, count: usize, size: u64) -> Vec<Block> {
    let all = blocks(heap, pool, count, size);
    let survivors = free_where(heap, all, |position| position % 2 == 0);
    settle(heap).await;
    heap.end_frame();
    survivors
}

/// Lets the heap learn WebGPU's verdict on each buffer that it has created.
pub async fn settle(heap: &mut Heap) {
    heap.flush().await;
    heap.flush();
}

/// Rewrites many scattered blocks, so that WebGPU confirms the scatter shader's buffer.
pub async fn prepare_shader(heap: &mut Heap, blocks: impl IntoIterator<Item = &mut Block>) {
    blocks.into_iter().for_each(|block| block.rewrite(heap));
    settle(heap).await;
}

/// Runs a whole process, and returns the moves of each pass.
pub async fn defragment(heap: &mut Heap, descriptor: &DefragmentationDescriptor) -> Vec<Vec<Move>> {
    heap.begin_defragmentation(descriptor).unwrap();
    finish_process(heap).await
}

/// Runs the remaining passes of a process that is between two.
pub async fn finish_process(heap: &mut Heap) -> Vec<Vec<Move>> {
    let mut passes = Vec::new();
    loop {
        let pass = heap.begin_defragmentation_pass().unwrap();
        passes.push(pass.moves().to_vec());
        pass.fence().await;
        heap.check();
        if heap.end_defragmentation_pass().unwrap() {
            return passes;
        }
        assert!(passes.len() < 1000, "defragmentation does not end");
    }
}

/// Calls `defragment` for enough frames to finish any job in these tests, and joins the reports.
pub async fn run_frames(heap: &mut Heap) -> MoveReport {
    let mut all = MoveReport::default();
    for _ in 0..12 {
        let report = heap.defragment(&Default::default()).unwrap();
        all.moves.extend(report.moves);
        all.left.extend(report.left);
        heap.check();
        heap.flush().await;
    }
    all
}

pub fn first_words(blocks: &[Block]) -> Vec<u32> {
    blocks.iter().map(Block::first_word).collect()
}

/// Makes a call again for as long as it asks to await a flush first.
pub async fn once_confirmed<T>(
    heap: &mut Heap,
    mut call: impl FnMut(&mut Heap) -> Result<T, Error>,
) -> Result<T, Error> {
    for _ in 0..2 {
        match call(heap) {
            Err(Error::WouldBlock { .. }) => heap.flush().await,
            result => return result,
        }
    }
    call(heap)
}

impl Rig {
    pub fn heap(&self) -> Heap {
        self.heap_with(&HeapDescriptor::default())
    }

    /// A heap with one vertex pool, whose pages have `page_size` bytes.
    pub fn heap_with_pages(&self, page_size: u64) -> (Heap, Pool) {
        let mut heap = self.heap();
        let pool = heap.create_pool(&paged(Usages::VERTEX, page_size)).unwrap();
        (heap, pool)
    }

    /// A heap with one pool that shaders can bind, whose pages have `page_size` bytes.
    pub fn heap_for_shaders(&self, page_size: u64) -> (Heap, Pool) {
        let mut heap = self.heap();
        let pool = heap.create_pool(&paged(self.shader_usage(), page_size)).unwrap();
        (heap, pool)
    }

    /// Four pages of 64 KiB, in which every other KiB is free.
    pub async fn fragmented_heap(&self) -> (Heap, Pool, Vec<Block>) {
        let (mut heap, pool) = self.heap_with_pages(64 * KIB);
        let survivors = fragment(&mut heap, pool, 256, KIB).await;
        (heap, pool, survivors)
    }

    /// Flushes, and compares each block with what plain wgpu reads.
    pub async fn assert_intact(&self, heap: &mut Heap, blocks: &[Block]) {
        heap.flush();
        heap.check();
        self.assert_regions_hold(&regions(heap, blocks), blocks).await;
    }

    pub async fn assert_regions_hold(&self, regions: &[Region], blocks: &[Block]) {
        assert!(!blocks.is_empty() && regions.len() == blocks.len());
        let contents = self.read(regions).await;
        self.assert_no_errors();
        for (position, (block, actual)) in blocks.iter().zip(contents).enumerate() {
            if !actual.starts_with(&block.bytes) {
                let wrong = block.bytes.iter().zip(&actual).position(|(one, other)| one != other);
                panic!("block {position} of {} is wrong at byte {wrong:?}", blocks.len());
            }
        }
    }
}

pub fn regions(heap: &Heap, blocks: &[Block]) -> Vec<Region> {
    blocks.iter().map(|block| Region::of(heap, block.handle)).collect()
}
