//! Everything that touches the device. It knows buffers and ranges, and nothing of allocations.
//!
//! Writes wait in [`upload`], and copies and clears in [`moves`]. Both hand their ranges to
//! [`transfer`], which chooses a route, records the commands and submits them.

mod capabilities;
mod confirmation;
mod device;
mod fence;
mod idle;
mod moves;
mod pages;
mod readback;
mod transfer;
mod upload;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use bytemuck::Pod;
use capabilities::Capabilities;
use device::Device;
pub use fence::Fence;
use fence::Fences;
use moves::Moves;
use pages::PageBuffers;
pub use readback::Readback;
use readback::Readbacks;
use transfer::{Backlog, Transfer};
use upload::Uploads;

use crate::backing::{Backing, PageLimits};
use crate::span::{Span, bytes};
use crate::{HeapDescriptor, Pool, PoolDescriptor, Result, Statistics, wgpu};

/// What the buffers of a pool are like.
#[derive(Clone)]
struct PoolBuffers {
    label: String,
    usage: wgpu::BufferUsages,
}

pub(crate) struct Gpu {
    capabilities: Capabilities,
    /// Indexed by the slot of the pool.
    pools: Vec<PoolBuffers>,
    pages: PageBuffers,
    uploads: Uploads,
    moves: Moves,
    transfer: Transfer,
    readbacks: Readbacks,
    fences: Fences,
    /// Whether an allocation was bound while writes were waiting, with no flush since.
    bound_unflushed: AtomicBool,
    /// Whether the heap has warned of that. One warning is enough.
    warned: bool,
}

impl Gpu {
    pub fn new(
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        descriptor: &HeapDescriptor,
    ) -> Self {
        let (info, capabilities) = (adapter.get_info(), Capabilities::new(adapter, device));
        let device = Device { raw: device.clone(), queue: queue.clone(), backend: info.backend };
        let uploads = Uploads::new(descriptor.max_pending_upload_bytes);
        Self {
            transfer: Transfer::new(device, &info, &capabilities, uploads.batch.limit),
            readbacks: Readbacks::new(capabilities.limits.max_buffer_size),
            capabilities,
            pools: Vec::new(),
            pages: PageBuffers::default(),
            uploads,
            moves: Moves::default(),
            fences: Fences::default(),
            bound_unflushed: false.into(),
            warned: false,
        }
    }

    pub fn page_limits(&self, usage: wgpu::BufferUsages) -> Result<PageLimits> {
        self.capabilities.page_limits(usage)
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

    /// The buffer of a page, for a caller who may use it even while the page is empty.
    pub fn lend(&self, number: u32) -> &wgpu::Buffer {
        self.pages[number].lent.store(true, Ordering::Relaxed);
        self.buffer(number)
    }

    /// The size with which an allocation of `size` bytes at `span` can be bound.
    pub fn binding_size(&self, pool: Pool, span: Span, size: u64) -> Result<u64> {
        self.capabilities.binding_size(self.usage(pool), span, size)
    }

    /// Notes that the caller has got a range to record a command with.
    #[inline]
    pub fn note_binding(&self) {
        if !self.uploads.batch.is_empty() {
            self.bound_unflushed.store(true, Ordering::Relaxed);
        }
    }

    /// Makes sure that the next write can land, however little memory is left by then. The heap
    /// calls this before it changes anything. It holds until the next `trim` or `end_frame`.
    #[inline]
    pub fn prepare_write(&mut self) -> Result<()> {
        self.transfer.recorder.reserve_staging()
    }

    /// Queues `data`, padded with zeros to the size of `target`.
    #[inline]
    pub fn write(&mut self, target: Span, data: &[u8]) {
        self.uploads.write(target, data, &self.pages, &mut self.transfer);
        if self.uploads.is_due(&self.transfer) {
            self.submit();
        }
    }

    /// Queues `count` zero values for `target`, and lends them out to be filled.
    pub fn write_in_place<T: Pod>(&mut self, target: Span, count: usize) -> Result<&mut [T]> {
        let is_due = self.uploads.is_due(&self.transfer);
        if is_due || self.uploads.batch.exceeds_limit_with(bytes(target.size)) {
            self.submit();
        }
        let lent = self.uploads.batch.push_zeros(target)?;
        Ok(bytemuck::cast_slice_mut(&mut lent[..count * size_of::<T>()]))
    }

    /// Reads a byte range of a page, in the caller's `encoder` or else in a submit of its own.
    pub fn read(
        &mut self,
        page: u32,
        range: Range<u64>,
        encoder: Option<&mut wgpu::CommandEncoder>,
    ) -> Result<Readback> {
        let recorder = &mut self.transfer.recorder;
        let request = self.readbacks.request(&self.pages[page], range, recorder, &self.fences)?;
        self.record_waiting_work();
        Ok(request.start(&mut self.transfer.recorder, encoder))
    }

    /// A fence behind all that has been submitted.
    pub fn fence(&mut self) -> Fence {
        self.fences.insert(&mut self.transfer.recorder.factory)
    }

    pub fn destroy_pages(&mut self) {
        self.submit();
        self.pages.destroy_all();
    }

    /// Completes the statistics of the layout.
    pub fn statistics(&self, layout: Statistics) -> Statistics {
        Statistics {
            staged_bytes: self.uploads.batch.waiting_bytes,
            staging_bytes: self.transfer.buffer_bytes(),
            arena_bytes: self.uploads.batch.arena.capacity_bytes() as u64,
            scratch_bytes: self.pages.scratch_bytes(),
            readback_bytes: self.readbacks.bytes(),
            ..layout
        }
    }

    /// The bytes that wait to be uploaded to each buffer that has any.
    pub fn staged_bytes_by_buffer(&self) -> HashMap<u32, u64> {
        let mut waiting = HashMap::new();
        for target in self.uploads.batch.targets() {
            *waiting.entry(target.buffer).or_default() += bytes(target.size);
        }
        waiting
    }

    fn record_waiting_work(&mut self) {
        *self.bound_unflushed.get_mut() = false;
        self.uploads.record(&self.pages, &mut self.transfer);
        self.moves.record(&self.pages, &mut self.transfer);
    }
}

impl Backing for Gpu {
    fn submit(&mut self) {
        self.record_waiting_work();
        self.transfer.recorder.submit();
    }

    fn take_failed_pages(&mut self) -> Vec<u32> {
        let failed = self.pages.take_failed();
        failed.iter().for_each(|&page| self.uploads.batch.forget(page));
        failed
    }

    fn end_frame(&mut self, frame: u64) {
        // This cannot be an error, since the commands may have used none of what was written.
        if *self.bound_unflushed.get_mut() && !std::mem::replace(&mut self.warned, true) {
            log::warn!("commands were submitted ahead of the heap's writes; call `flush` first");
        }
        self.submit();
        self.uploads.end_frame(frame);
        self.transfer.end_frame(frame);
        self.pages.end_frame(frame);
    }

    fn trim(&mut self) {
        self.uploads.trim();
        self.transfer.trim(!self.uploads.batch.is_empty());
        self.pages.destroy_scratch();
        self.moves = Moves::default();
    }

    fn destroy_deferred_pages(&mut self) {
        self.pages.destroy_deferred();
    }

    fn create_page(&mut self, pool: Pool, size: u64) -> Result<u32> {
        let PoolBuffers { label, usage } = &self.pools[pool.slot()];
        let factory = &mut self.transfer.recorder.factory;
        self.pages.create(label, size, *usage, factory, &self.capabilities)
    }

    fn destroy_page(&mut self, buffer: u32) {
        self.pages.destroy(buffer);
    }

    fn is_confirmed(&self, buffer: u32) -> bool {
        self.pages[buffer].is_confirmed()
    }

    fn prepare_copies_within(&mut self, buffer: u32) -> Result<bool> {
        self.pages.prepare_scratch(buffer, &mut self.transfer.recorder.factory, &self.capabilities)
    }

    fn copy(&mut self, from: Span, to: Span) {
        self.moves.copy(from, to);
    }

    fn clear(&mut self, span: Span) {
        self.moves.clear(span);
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
