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

/// The kind of buffer that both sides write to.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// Chromium's WebGPU on a software adapter copies straight into one that only the host has
    /// filled, and stages the writes to any other.
    HostFilled,
    GpuWritten,
    /// Created in the same task as the writes, so that WebGPU has yet to confirm it.
    New,
    /// Filled by the host. WebGL2 cannot read it back, so its contents are not verified here.
    Index,
}

/// Each side has the nanoseconds for one item, in each timed round.
#[derive(Serialize)]
struct Row {
    kind: Kind,
    work: Work,
    size: usize,
    count: usize,
    heap: Vec<f64>,
    write_buffer: Vec<f64>,
}

pub async fn run() -> Result<()> {
    let screen = open_screen().await?;
    let special = if is_webgpu(&screen) { Kind::GpuWritten } else { Kind::Index };
    let mut rows = Vec::new();
    for kind in [Kind::HostFilled, special, Kind::New] {
        for work in [Work::Scattered, Work::AllocateInit] {
            for size in SIZES {
                rows.push(Race::new(&screen, kind, work, size).await?.run().await?);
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
    /// What both buffers hold at first. Unless they are new, wgpu has nothing left to zero.
    background: Vec<u8>,
    /// What keeps its first contents, and the pool's one page alive.
    bystanders: Vec<Allocation>,
    /// Where the items go.
    targets: Vec<Allocation>,
    peer: wgpu::Buffer,
}

impl<'a> Race<'a> {
    async fn new(screen: &'a Screen, kind: Kind, work: Work, size: usize) -> Result<Self> {
        let count = MOST_ITEMS.min(MOST_BYTES / size);
        let length = (2 * count + 1) * size;
        let mut background = pattern::bytes(2, length);
        // The GPU may clear the first word.
        background[..if kind == Kind::New { length } else { 4 }].fill(0);
        let role = if kind == Kind::Index { Usages::INDEX } else { Usages::VERTEX };
        let usage = role | Usages::COPY_SRC | Usages::COPY_DST;
        let Screen { adapter, device, queue, .. } = screen;
        let mut heap = Heap::new(adapter, device, queue, &HeapDescriptor::default());
        let peer = create_buffer(device, length as u64, usage);
        let pool = create_pool(&mut heap, &peer)?;
        let row = Row { kind, work, size, count, heap: Vec::new(), write_buffer: Vec::new() };
        let (bystanders, targets) = (Vec::new(), Vec::new());
        let mut race = Self { screen, row, heap, pool, background, bystanders, targets, peer };
        race.fill_page()?;
        race.heap.flush().await;
        queue.write_buffer(&race.peer, 0, &race.background);
        let mut encoder = device.create_command_encoder(&Default::default());
        if kind == Kind::GpuWritten {
            encoder.clear_buffer(race.page()?, 0, Some(4));
            encoder.clear_buffer(&race.peer, 0, Some(4));
        }
        queue.submit([encoder.finish()]);
        Ok(race)
    }

    fn fill_page(&mut self) -> Result<()> {
        let Row { kind, work, size, .. } = self.row;
        for (slot, contents) in self.background.chunks(size).enumerate() {
            let is_target = if work == Work::Scattered { slot % 2 == 1 } else { slot > 0 };
            let allocation = match kind {
                // The timed part allocates these, from space that was never used.
                Kind::New if is_target && work == Work::AllocateInit => break,
                Kind::New => self.heap.allocate(self.pool, size as u64)?,
                _ => self.heap.allocate_init(self.pool, contents)?,
            };
            if is_target { &mut self.targets } else { &mut self.bystanders }.push(allocation);
        }
        if work == Work::Scattered {
            fastrand::Rng::with_seed(1).shuffle(&mut self.targets);
        }
        Ok(())
    }

    fn page(&self) -> Result<&wgpu::Buffer> {
        Ok(self.heap.locate(self.bystanders[0])?.buffer)
    }

    fn release_page(&mut self) -> Result<()> {
        let mut all = self.targets.drain(..).chain(self.bystanders.drain(..));
        all.try_for_each(|allocation| self.heap.free(allocation))?;
        self.heap.destroy_pool(self.pool)?;
        self.pool = create_pool(&mut self.heap, &self.peer)?;
        Ok(())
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
        if self.row.kind != Kind::Index {
            self.verify(self.page()?, data, &offsets).await?;
            self.verify(&self.peer, data, &offsets).await?;
        }
        self.release_page()?;
        self.heap.destroy();
        self.peer.destroy();
        Ok(self.row)
    }

    fn offsets(&self, allocations: &[Allocation]) -> Result<Vec<u64>> {
        allocations.iter().map(|&allocation| Ok(self.heap.locate(allocation)?.offset)).collect()
    }

    async fn time_heap(&mut self, data: &[u8]) -> Result<f64> {
        if self.row.kind == Kind::New {
            self.release_page()?;
        } else if self.row.work == Work::AllocateInit {
            self.targets.drain(..).try_for_each(|target| self.heap.free(target))?;
        }
        self.heap.end_frame();
        self.rest().await;
        if self.row.kind == Kind::New {
            self.fill_page()?;
        }
        let start = dom::seconds();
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
        if self.row.kind == Kind::New {
            self.peer.destroy();
        }
        self.rest().await;
        if self.row.kind == Kind::New {
            self.peer = create_buffer(&self.screen.device, self.peer.size(), self.peer.usage());
        }
        let start = dom::seconds();
        for (item, &offset) in data.chunks(self.row.size).zip(offsets) {
            self.screen.queue.write_buffer(&self.peer, offset, item);
        }
        self.screen.queue.submit([]);
        self.stop(start).await
    }

    /// Waits for an idle queue, and then for a frame, as a program that uploads in each one does.
    async fn rest(&mut self) {
        self.heap.flush().await;
        dom::next_frame().await;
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

/// A pool whose pages are like `peer`.
fn create_pool(heap: &mut Heap, peer: &wgpu::Buffer) -> Result<Pool> {
    let (usage, page_size) = (peer.usage(), Some(peer.size()));
    Ok(heap.create_pool(&PoolDescriptor { usage, page_size, ..Default::default() })?)
}

fn create_buffer(device: &wgpu::Device, size: u64, usage: Usages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size,
        usage,
        mapped_at_creation: false,
    })
}
