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
#[cfg(all(feature = "webgpu", target_arch = "wasm32", target_os = "unknown"))]
mod typed_array;
mod uploads;
mod writing;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use batch::Batch;
use buffers::BufferKind;
use capabilities::Capabilities;
use pages::PageBuffers;
use transfer::Transfer;
use uploads::Uploads;

pub use fence::Fence;
pub use readback::Readback;

use crate::backing::{Backing, PageLimits};
use crate::span::Span;
use crate::{HeapDescriptor, Pool, PoolDescriptor, Result, Statistics, wgpu};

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
    /// Whether an allocation was bound while writes were waiting, with no flush since.
    bound_unflushed: AtomicBool,
    /// Whether a frame has ended like that before. One warning is enough.
    warned: bool,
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
            bound_unflushed: false.into(),
            warned: false,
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

    /// The buffer of a page, for a caller who may use it whatever it holds.
    pub fn lend(&self, number: u32) -> &wgpu::Buffer {
        self.pages[number].lent.store(true, Ordering::Relaxed);
        self.buffer(number)
    }

    /// The size with which an allocation of `size` bytes at `span` can be bound.
    pub fn binding_size(&self, pool: Pool, span: Span, size: u64) -> Result<u64> {
        self.transfer.capabilities.binding_size(self.usage(pool), span, size)
    }

    /// A fence behind all that has been submitted.
    pub fn fence(&mut self) -> Fence {
        let transfer = &mut self.transfer;
        #[cfg(feature = "testing")]
        transfer.factory.faults.release_verdicts(&transfer.queue);
        let verdicts = transfer.factory.outstanding_verdicts();
        Fence::new(&transfer.queue, transfer.poller(), verdicts)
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
    fn submit(&mut self) {
        *self.bound_unflushed.get_mut() = false;
        let Self { pages, batch, transfer, uploads, .. } = self;
        if !uploads.is_empty() {
            uploads.drain(|writes, arena| batch.send_writes(writes, arena, pages, transfer));
        }
        if !batch.is_empty() {
            batch.send(pages, transfer);
        }
        transfer.submit();
    }

    fn take_failed_pages(&mut self) -> Vec<u32> {
        let failed = self.pages.settle();
        failed.iter().for_each(|&page| self.uploads.forget(page));
        failed
    }

    fn end_frame(&mut self, _frame: u64) {
        self.warn_of_missing_flush();
        self.submit();
        self.uploads.end_frame();
        self.transfer.staging.end_frame();
        self.transfer.scatter.end_frame();
        self.frames_since_bounce += 1;
        if self.frames_since_bounce == IDLE_FRAMES {
            self.pages.destroy_scratch();
        }
    }

    fn trim(&mut self) {
        self.uploads.trim();
        self.transfer.trim();
        self.pages.destroy_scratch();
        self.batch = Batch::default();
    }

    fn destroy_deferred_pages(&mut self) {
        self.pages.destroy_retired();
    }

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
        self.pages[buffer].is_confirmed()
    }

    fn prepare_copies_within(&mut self, buffer: u32) -> Result<bool> {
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
        // A panic may have come from this very batch, and a second one would abort.
        if !std::thread::panicking() {
            self.submit();
            self.trim();
        }
    }
}
