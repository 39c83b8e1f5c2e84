//! The benchmark of uploads in a browser: the heap against `Queue::write_buffer`.
//!
//! Both sides put the same bytes at the same offsets of one buffer, and are timed until the queue
//! is idle. The results go into the page as JSON, for `cargo xtask web --bench` to print.

use std::sync::mpsc;

use anyhow::{Result, ensure};
use serde::Serialize;
use support::pattern;
use wgpu_heap::wgpu::{self, BufferUsages as Usages};
use wgpu_heap::{Allocation, Heap, HeapDescriptor, Pool, PoolDescriptor};

use crate::page::{dom, open_screen};
use crate::scene::Screen;

const SIZES: [usize; 8] = [64, 256, 512, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 1 << 20];
const MOST_ITEMS: usize = 10_000;
const MOST_BYTES: usize = 32 << 20;
const WARM_UP_ROUNDS: usize = 4;
const TIMED_ROUNDS: usize = 61;
const ROUNDS: usize = WARM_UP_ROUNDS + TIMED_ROUNDS;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Work {
    /// `write` to every second allocation of a page, in random order.
    Scattered,
    /// `allocate_init` into free space. The peer is told the offsets for nothing.
    AllocateInit,
}

/// What has happened to both buffers before. Chromium's WebGPU on a software adapter copies
/// straight into a buffer that only the host has filled, and stages the writes to any other.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum History {
    HostFilled,
    GpuWritten,
}

/// Each side has the nanoseconds for one item, in each timed round.
#[derive(Serialize)]
struct Row {
    history: History,
    work: Work,
    size: usize,
    count: usize,
    heap: Vec<f64>,
    write_buffer: Vec<f64>,
}

pub async fn run() -> Result<()> {
    let screen = open_screen().await?;
    let histories = match is_webgpu(&screen) {
        true => [History::HostFilled, History::GpuWritten].as_slice(),
        false => &[History::HostFilled],
    };
    let mut rows = Vec::new();
    for &history in histories {
        for work in [Work::Scattered, Work::AllocateInit] {
            for size in SIZES {
                rows.push(Race::new(&screen, history, work, size).await?.run().await?);
            }
        }
    }
    dom::set_text("results", &serde_json::to_string(&rows)?);
    Ok(())
}

fn is_webgpu(screen: &Screen) -> bool {
    screen.adapter.get_info().backend == wgpu::Backend::BrowserWebGpu
}

struct Race<'a> {
    screen: &'a Screen,
    row: Row,
    heap: Heap,
    pool: Pool,
    /// What both buffers hold at first, so that wgpu has nothing left to zero in either.
    background: Vec<u8>,
    /// What keeps its first contents, and the pool's one page alive.
    bystanders: Vec<Allocation>,
    /// Where the items go.
    targets: Vec<Allocation>,
    page: wgpu::Buffer,
    peer: wgpu::Buffer,
}

impl<'a> Race<'a> {
    async fn new(screen: &'a Screen, history: History, work: Work, size: usize) -> Result<Self> {
        let count = MOST_ITEMS.min(MOST_BYTES / size);
        let mut background = pattern::bytes(2, (2 * count + 1) * size);
        // This is the word that the GPU may clear.
        background[..4].fill(0);
        let page_size = background.len() as u64;
        let usage = Usages::VERTEX | Usages::COPY_SRC | Usages::COPY_DST;
        let Screen { adapter, device, queue, .. } = screen;
        let mut heap = Heap::new(adapter, device, queue, &HeapDescriptor::default());
        let descriptor = PoolDescriptor { usage, page_size: Some(page_size), ..Default::default() };
        let pool = heap.create_pool(&descriptor)?;
        let (mut bystanders, mut targets) = (Vec::new(), Vec::new());
        for (slot, contents) in background.chunks(size).enumerate() {
            let is_target = if work == Work::Scattered { slot % 2 == 1 } else { slot > 0 };
            let list = if is_target { &mut targets } else { &mut bystanders };
            list.push(heap.allocate_init(pool, contents)?);
        }
        if work == Work::Scattered {
            fastrand::Rng::with_seed(1).shuffle(&mut targets);
        }
        heap.flush().await;
        let page = heap.locate(bystanders[0])?.buffer.clone();
        let peer = create_buffer(device, page_size, usage);
        queue.write_buffer(&peer, 0, &background);
        let mut encoder = device.create_command_encoder(&Default::default());
        if history == History::GpuWritten {
            encoder.clear_buffer(&page, 0, Some(4));
            encoder.clear_buffer(&peer, 0, Some(4));
        }
        queue.submit([encoder.finish()]);
        let row = Row { history, work, size, count, heap: Vec::new(), write_buffer: Vec::new() };
        Ok(Self { screen, row, heap, pool, background, bystanders, targets, page, peer })
    }

    async fn run(mut self) -> Result<Row> {
        let length = self.row.size * self.row.count;
        let source = pattern::bytes(1, length + 4 * ROUNDS);
        let (mut data, mut offsets) = (&source[..0], Vec::new());
        for round in 0..ROUNDS {
            // Each round has other bytes, so that an earlier one cannot pass for the last.
            data = &source[4 * round..][..length];
            // The sides take turns to go first. The heap does in the first round and the last.
            let early =
                if round % 2 == 1 { Some(self.time_peer(data, &offsets).await) } else { None };
            let heap_time = self.time_heap(data).await?;
            offsets = self.offsets(&self.targets)?;
            let peer_time = match early {
                Some(time) => time,
                None => self.time_peer(data, &offsets).await,
            };
            if round >= WARM_UP_ROUNDS {
                self.row.heap.push(heap_time);
                self.row.write_buffer.push(peer_time);
            }
        }
        for buffer in [&self.page, &self.peer] {
            self.verify(buffer, data, &offsets).await?;
        }
        self.targets.iter().chain(&self.bystanders).try_for_each(|&it| self.heap.free(it))?;
        self.heap.destroy();
        self.peer.destroy();
        Ok(self.row)
    }

    fn offsets(&self, allocations: &[Allocation]) -> Result<Vec<u64>> {
        allocations.iter().map(|&allocation| Ok(self.heap.locate(allocation)?.offset)).collect()
    }

    async fn time_heap(&mut self, data: &[u8]) -> Result<f64> {
        if self.row.work == Work::AllocateInit {
            self.targets.drain(..).try_for_each(|target| self.heap.free(target))?;
        }
        self.heap.end_frame();
        let start = self.start().await;
        let items = data.chunks(self.row.size);
        match self.row.work {
            Work::Scattered => {
                for (item, &target) in items.zip(&self.targets) {
                    self.heap.write(target, 0, item)?;
                }
            }
            Work::AllocateInit => {
                for item in items {
                    self.targets.push(self.heap.allocate_init(self.pool, item)?);
                }
            }
        }
        Ok(self.stop(start).await)
    }

    async fn time_peer(&mut self, data: &[u8], offsets: &[u64]) -> f64 {
        let start = self.start().await;
        for (item, &offset) in data.chunks(self.row.size).zip(offsets) {
            self.screen.queue.write_buffer(&self.peer, offset, item);
        }
        self.screen.queue.submit([]);
        self.stop(start).await
    }

    /// Waits for an idle queue, and then for a frame, as a program that uploads in each one does.
    async fn start(&mut self) -> f64 {
        self.heap.flush().await;
        dom::next_frame().await;
        dom::seconds()
    }

    /// With no heap writes waiting, a flush is just a fence, so both sides wait in the same way.
    async fn stop(&mut self, start: f64) -> f64 {
        let fence = self.heap.flush();
        if is_webgpu(self.screen) {
            fence.await;
        } else {
            // Awaiting it would poll by a timer, whose steps of 4 ms are most of a round.
            while !fence.is_complete() {
                dom::next_task().await;
            }
        }
        (dom::seconds() - start) * 1e9 / self.row.count as f64
    }

    /// Reads `buffer` back with plain wgpu.
    async fn verify(&self, buffer: &wgpu::Buffer, data: &[u8], offsets: &[u64]) -> Result<()> {
        let Screen { device, queue, .. } = self.screen;
        let copy = create_buffer(device, buffer.size(), Usages::MAP_READ | Usages::COPY_DST);
        let mut encoder = device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, buffer.size());
        queue.submit([encoder.finish()]);
        let (sender, mapped) = mpsc::channel();
        copy.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        while mapped.try_recv().ok().transpose()?.is_none() {
            dom::next_frame().await;
            device.poll(wgpu::PollType::Poll)?;
        }
        let contents = copy.get_mapped_range(..)?;
        let size = self.row.size;
        let bystanders = self.offsets(&self.bystanders)?;
        let untouched = bystanders.iter().map(|at| (&self.background[*at as usize..][..size], at));
        for (item, &offset) in data.chunks(size).zip(offsets).chain(untouched) {
            ensure!(contents[offset as usize..][..size] == *item, "wrong {size} bytes at {offset}");
        }
        drop(contents);
        copy.destroy();
        Ok(())
    }
}

fn create_buffer(device: &wgpu::Device, size: u64, usage: Usages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}
