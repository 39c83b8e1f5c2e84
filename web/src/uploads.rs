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

const SIZES: [usize; 7] = [64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 1 << 20];
const MOST_ITEMS: usize = 10_000;
const MOST_BYTES: usize = 32 << 20;
const WARM_UP_ROUNDS: usize = 3;
const TIMED_ROUNDS: usize = 21;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Work {
    /// `write` to every second allocation of a page, in random order.
    Scattered,
    /// `allocate_init` into free space. The peer is told the offsets for nothing.
    AllocateInit,
}

/// Each side has the nanoseconds for one item, in each timed round.
#[derive(Serialize)]
struct Row {
    work: Work,
    size: usize,
    count: usize,
    heap: Vec<f64>,
    write_buffer: Vec<f64>,
}

pub async fn run() -> Result<()> {
    let screen = open_screen().await?;
    let mut rows = Vec::new();
    for work in [Work::Scattered, Work::AllocateInit] {
        for size in SIZES {
            rows.push(Race::new(&screen, work, size)?.run().await?);
        }
    }
    dom::set_text("results", &serde_json::to_string(&rows)?);
    Ok(())
}

struct Race<'a> {
    screen: &'a Screen,
    row: Row,
    heap: Heap,
    pool: Pool,
    /// What is never written. The first keeps the pool's one page alive.
    bystanders: Vec<Allocation>,
    /// Where the items go.
    targets: Vec<Allocation>,
    peer: wgpu::Buffer,
}

impl<'a> Race<'a> {
    fn new(screen: &'a Screen, work: Work, size: usize) -> Result<Self> {
        let count = MOST_ITEMS.min(MOST_BYTES / size);
        let page_size = ((2 * count + 1) * size) as u64;
        let usage = Usages::VERTEX | Usages::COPY_SRC | Usages::COPY_DST;
        let Screen { adapter, device, queue, .. } = screen;
        let mut heap = Heap::new(adapter, device, queue, &HeapDescriptor::default());
        let descriptor = PoolDescriptor { usage, page_size: Some(page_size), ..Default::default() };
        let pool = heap.create_pool(&descriptor)?;
        let mut bystanders = vec![heap.allocate_init(pool, &vec![0u8; size])?];
        let mut targets = Vec::new();
        if work == Work::Scattered {
            for _ in 0..count {
                bystanders.push(heap.allocate(pool, size as u64)?);
                targets.push(heap.allocate(pool, size as u64)?);
            }
            fastrand::Rng::with_seed(1).shuffle(&mut targets);
        }
        let row = Row { work, size, count, heap: Vec::new(), write_buffer: Vec::new() };
        let peer = create_buffer(device, page_size, usage);
        Ok(Self { screen, row, heap, pool, bystanders, targets, peer })
    }

    async fn run(mut self) -> Result<Row> {
        const ROUNDS: usize = WARM_UP_ROUNDS + TIMED_ROUNDS;
        let length = self.row.size * self.row.count;
        let source = pattern::bytes(1, length + 4 * ROUNDS);
        for round in 0..ROUNDS {
            // Each round has other bytes, so that an earlier one cannot pass for the last.
            let data = &source[4 * round..][..length];
            let heap_time = self.time_heap(data).await?;
            let locate = |&target| Ok(self.heap.locate(target)?.offset);
            let offsets = self.targets.iter().map(locate).collect::<Result<Vec<_>>>()?;
            let peer_time = self.time_peer(data, &offsets).await;
            if round >= WARM_UP_ROUNDS {
                self.row.heap.push(heap_time);
                self.row.write_buffer.push(peer_time);
            }
            if round == ROUNDS - 1 {
                for buffer in [self.heap.locate(self.targets[0])?.buffer.clone(), self.peer.clone()]
                {
                    self.verify(&buffer, data, &offsets).await?;
                }
            }
        }
        self.targets.iter().chain(&self.bystanders).try_for_each(|&it| self.heap.free(it))?;
        self.heap.destroy();
        self.peer.destroy();
        Ok(self.row)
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

    /// Waits for an idle queue, and then for a frame: browsers delay long chains of timers, and a
    /// WebGL2 fence is polled by one.
    async fn start(&mut self) -> f64 {
        self.heap.flush().await;
        dom::next_frame().await;
        dom::seconds()
    }

    /// With no heap writes waiting, a flush is just a fence, so both sides wait in the same way.
    async fn stop(&mut self, start: f64) -> f64 {
        self.heap.flush().await;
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
        for (item, &offset) in data.chunks(self.row.size).zip(offsets) {
            let size = item.len();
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
