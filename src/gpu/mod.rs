//! Everything that touches the device. It knows buffers and ranges, and nothing of allocations.

mod batch;
mod buffers;
mod capabilities;
mod fence;
mod overlap;
mod pages;
mod readback;
mod scatter;
mod signal;
mod staging;
#[cfg(feature = "testing")]
pub mod testing;
mod transfer;
mod uploads;
mod version;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use batch::Batch;
use buffers::{BufferKind, Status};
use bytemuck::Pod;
use capabilities::{Capabilities, Routes};
use overlap::Origin;
use pages::PageBuffers;
use transfer::Transfer;
use uploads::Uploads;

pub use fence::Fence;
pub use readback::Readback;
pub use version::wgpu;

use crate::virtual_heap::{Backing, PageLimits, Span, WORD, bytes};
use crate::{Error, HeapDescriptor, Pool, PoolDescriptor, Result, Statistics};

/// Staging, scratch and arena memory goes when it has not been needed for this many frames.
const IDLE_FRAMES: u64 = 64;

/// What the buffers of a pool are like.
#[derive(Clone)]
struct PoolBuffers {
    label: String,
    usage: wgpu::BufferUsages,
}

pub(crate) struct Gpu {
    /// By the slot of the pool.
    pools: Vec<PoolBuffers>,
    pages: PageBuffers,
    uploads: Uploads,
    batch: Batch,
    transfer: Transfer,
    readback_bytes: Arc<AtomicU64>,
    frames_since_bounce: u64,
}

impl Gpu {
    pub fn new(
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        descriptor: &HeapDescriptor,
    ) -> Self {
        let uploads = Uploads::new(descriptor.max_pending_upload_bytes);
        Self {
            pools: Vec::new(),
            pages: PageBuffers::default(),
            batch: Batch::default(),
            transfer: Transfer::new(
                device,
                queue,
                Capabilities::new(adapter, device),
                uploads.limit,
            ),
            uploads,
            readback_bytes: Arc::default(),
            frames_since_bounce: 0,
        }
    }

    pub fn page_limits(&self, usage: wgpu::BufferUsages) -> Result<PageLimits> {
        self.transfer.capabilities.page_limits(usage)
    }

    pub fn add_pool(&mut self, pool: Pool, descriptor: &PoolDescriptor) {
        let buffers = PoolBuffers {
            label: descriptor.label.unwrap_or("wgpu-heap page").to_owned(),
            usage: descriptor.usage,
        };
        self.pools.resize(self.pools.len().max(pool.slot() + 1), buffers.clone());
        self.pools[pool.slot()] = buffers;
    }

    #[inline]
    pub fn usage(&self, pool: Pool) -> wgpu::BufferUsages {
        self.pools[pool.slot()].usage
    }

    #[inline]
    pub fn buffer(&self, number: u32) -> &wgpu::Buffer {
        &self.pages[number].checked.raw
    }

    /// The size with which an allocation of `size` bytes at `span` can be bound.
    pub fn binding_size(&self, pool: Pool, span: Span, size: u64) -> Result<u64> {
        let capabilities = &self.transfer.capabilities;
        let size = size.next_multiple_of(capabilities.binding_unit());
        let aligned = |&(alignment, _): &(u64, u64)| bytes(span.offset).is_multiple_of(alignment);
        let limit =
            capabilities.bindings(self.usage(pool)).filter(aligned).map(|(_, limit)| limit).max();
        match limit.filter(|_| size <= bytes(span.size)) {
            Some(limit) if size <= limit => Ok(size),
            Some(limit) => Err(Error::TooLarge { requested: size, limit }),
            None => Err(Error::UnsupportedUsage {
                reason: "a binding needs a UNIFORM or STORAGE pool, at its default alignment",
            }),
        }
    }

    /// Queues `data`, padded with zeros to the size of `target`.
    #[inline]
    pub fn write(&mut self, target: Span, data: &[u8]) {
        // Waiting costs a copy, and pays if the write can join a dispatch or its neighbour.
        let Routes { max_scattered, max_small_write, .. } = self.transfer.capabilities.routes;
        let waits = target.size <= max_small_write
            && (target.size <= max_scattered || self.uploads.ends_at(target));
        if target.size > 0 && !(waits && self.uploads.stage(target, data).is_ok()) {
            self.write_past_arena(target, data);
        }
        if self.uploads.is_due(self.transfer.capabilities.routes.head_start) {
            self.submit();
        }
    }

    /// Copies a write straight to staging, or else to the queue, a piece at a time.
    fn write_past_arena(&mut self, mut target: Span, mut data: &[u8]) {
        loop {
            let (page, transfer) = (&self.pages[target.buffer], &mut self.transfer);
            let stage = || transfer.staging.write(&mut transfer.factory, data, bytes(target.size));
            let (origin, at, length) = match page.is_ordinary().then(stage).flatten() {
                Some(staged) => (Origin::Chunk(staged.chunk as u16), staged.offset, staged.length),
                None => (Origin::Queue, 0, transfer.write_piece(page, target, data)),
            };
            let size = (length / WORD) as u32;
            self.uploads.push(Span { size, ..target }, origin, (at / WORD) as u32);
            if size == target.size {
                return;
            }
            (target.offset, target.size) = (target.offset + size, target.size - size);
            data = data.get(length as usize..).unwrap_or_default();
            if self.uploads.is_due(self.transfer.capabilities.routes.head_start) {
                self.submit();
            }
        }
    }

    /// Queues `count` zero values for `target`, and lends them out to be filled.
    pub fn write_in_place<T: Pod>(&mut self, target: Span, count: usize) -> Result<&mut [T]> {
        if self.uploads.exceeds_limit_with(bytes(target.size)) {
            self.submit();
        }
        self.uploads.stage_in_place(target, count)
    }

    /// Submits the waiting writes, then the listed copies, then the listed clears.
    pub fn submit(&mut self) {
        let Self { pages, batch, transfer, uploads, .. } = self;
        if !uploads.is_empty() {
            uploads.drain(|writes, arena| batch.send_writes(writes, arena, pages, transfer));
        }
        if !batch.is_empty() {
            batch.send(pages, transfer);
        }
        transfer.submit();
    }

    /// A fence behind all that has been submitted.
    pub fn fence(&mut self) -> Fence {
        let transfer = &mut self.transfer;
        #[cfg(feature = "testing")]
        transfer.factory.faults.release_verdicts(&transfer.queue);
        let verdicts = transfer.factory.outstanding_verdicts();
        Fence::new(&transfer.queue, transfer.poller(), verdicts)
    }

    /// Takes in WebGPU's late verdicts. Returns the pages that failed, whose writes it drops.
    pub fn settle(&mut self) -> Vec<u32> {
        let failed = self.pages.settle();
        failed.iter().for_each(|&page| self.uploads.forget(page));
        failed
    }

    /// Lets go of the memory that has not been needed lately. Only for right after a submit.
    pub fn end_frame(&mut self) {
        self.uploads.end_frame();
        self.transfer.staging.end_frame();
        self.transfer.scatter.end_frame();
        self.frames_since_bounce += 1;
        if self.frames_since_bounce == IDLE_FRAMES {
            self.pages.destroy_scratch();
        }
    }

    /// Lets go of all memory that holds nothing.
    pub fn trim(&mut self) {
        self.uploads.trim();
        self.transfer.trim();
        self.pages.destroy_scratch();
        self.batch = Batch::default();
    }

    pub fn destroy_pages(&mut self) {
        self.submit();
        self.pages.destroy_all();
    }

    /// Completes the statistics of the layout.
    pub fn statistics(&self, layout: Statistics) -> Statistics {
        Statistics {
            staged_bytes: self.uploads.staged_bytes,
            staging_bytes: self.transfer.staging.bytes() + self.transfer.scatter.bytes(),
            arena_bytes: self.uploads.arena.capacity_bytes() as u64,
            scratch_bytes: self.pages.scratch_bytes(),
            readback_bytes: self.readback_bytes.load(Ordering::Relaxed),
            ..layout
        }
    }

    /// The bytes that wait to be uploaded to each buffer that has any.
    pub fn staged_bytes_by_buffer(&self) -> HashMap<u32, u64> {
        let mut staged = HashMap::new();
        for (buffer, size) in self.uploads.sizes() {
            *staged.entry(buffer).or_default() += size;
        }
        staged
    }
}

impl Backing for Gpu {
    fn create_page(&mut self, pool: Pool, size: u64) -> Result<u32> {
        let PoolBuffers { label, usage } = &self.pools[pool.slot()];
        let Transfer { capabilities, factory, .. } = &mut self.transfer;
        let buffer =
            factory.create(BufferKind::Page, label, size, capabilities.with_transfers(*usage))?;
        Ok(self.pages.insert(buffer, capabilities.is_index_only(*usage)))
    }

    fn destroy_page(&mut self, buffer: u32) {
        self.pages.destroy(buffer);
    }

    fn is_confirmed(&self, buffer: u32) -> bool {
        self.pages[buffer].checked.status == Status::Confirmed
    }

    fn prepare_bounce(&mut self, buffer: u32) -> Result<bool> {
        self.frames_since_bounce = 0;
        let Transfer { capabilities, factory, .. } = &mut self.transfer;
        self.pages.prepare_scratch(buffer, factory, capabilities)
    }

    fn copy(&mut self, from: Span, to: Span) {
        self.batch.copy(from, to);
    }

    fn clear(&mut self, span: Span) {
        self.batch.clear(span);
    }
}

impl Drop for Gpu {
    /// The pages are only dropped, since recorded commands may still use them.
    fn drop(&mut self) {
        self.submit();
        self.trim();
    }
}
