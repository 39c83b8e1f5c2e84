//! Everything that touches the device. It knows buffers and ranges, and nothing of allocations.
//!
//! Writes wait in [`upload`], and copies and clears in [`moves`]. Both hand their ranges to
//! [`transfer`], which chooses a route, records the commands and submits them.

mod capabilities;
mod confirmation;
mod device;
mod encoder;
mod fence;
mod flushing;
mod idle;
mod moves;
mod outbox;
mod pages;
mod readback;
mod transfer;
mod upload;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use capabilities::Capabilities;
use device::Device;
pub use fence::Fence;
use fence::Fences;
use flushing::Flushing;
use moves::Moves;
use outbox::Outbox;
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
    device: Device,
    /// A look-up has only `&self`, and may have to send the waiting writes.
    outbox: Mutex<Outbox>,
    readbacks: Readbacks,
    fences: Fences,
    flushing: Flushing,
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
            outbox: Mutex::new(Outbox {
                transfer: Transfer::new(device.clone(), &info, &capabilities, uploads.batch.limit),
                uploads,
                moves: Moves::default(),
            }),
            device,
            readbacks: Readbacks::new(capabilities.limits.max_buffer_size),
            capabilities,
            pools: Vec::new(),
            pages: PageBuffers::default(),
            fences: Fences::default(),
            flushing: Flushing::default(),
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

    pub fn device(&self) -> &wgpu::Device {
        &self.device.raw
    }

    pub fn queue(&self) -> &wgpu::Queue {
        &self.device.queue
    }

    pub fn downlevel_flags(&self) -> wgpu::DownlevelFlags {
        self.capabilities.flags
    }

    /// The usage of the buffer of a table.
    pub fn table_usage(&self) -> wgpu::BufferUsages {
        let mut usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::VERTEX;
        usage.set(wgpu::BufferUsages::STORAGE, self.capabilities.has_storage());
        usage
    }

    /// The most bytes of a table that one binding can cover.
    pub fn max_table_binding(&self) -> u64 {
        let limits = &self.capabilities.limits;
        match self.capabilities.has_storage() {
            true => limits.max_storage_buffer_binding_size,
            false => limits.max_uniform_buffer_binding_size,
        }
    }

    /// Notes that the caller is getting a range to record a command with.
    #[inline]
    pub fn note_lookup(&self) {
        if self.flushing.lookup_must_send() {
            self.send_for_lookup();
        }
    }

    #[cold]
    fn send_for_lookup(&self) {
        // Look-ups on other threads wait here until the writes are on the queue.
        self.outbox().submit(&self.pages);
        self.flushing.note_lookup();
    }

    /// Submits because the caller has asked for it.
    pub fn flush(&mut self) {
        self.flushing.note_flush();
        self.submit();
    }

    /// Submits a write that commands may use without any further call to the heap, unless a flush is
    /// going to.
    #[inline]
    pub fn send_unless_flushed(&mut self) {
        if self.flushing.writes_go_at_once() {
            self.submit();
        }
    }

    /// Submits the waiting writes, and these after them.
    pub fn write_now(&self, writes: &[(Span, &[u8])]) -> Result<()> {
        let outbox = &mut *self.outbox();
        outbox.transfer.recorder.reserve_staging()?;
        for &(target, data) in writes {
            outbox.write(target, data, &self.pages);
        }
        outbox.submit(&self.pages);
        Ok(())
    }

    /// Queues `count` zero values for `target`, and lends them out to be filled. The start of them
    /// also goes to each of `copies`.
    pub fn write_in_place<T: Pod>(
        &mut self,
        target: Span,
        copies: &[Span],
        count: usize,
    ) -> Result<&mut [T]> {
        let outbox = unlocked(&mut self.outbox);
        if outbox.is_due() || outbox.uploads.batch.exceeds_limit_with(bytes(target.size)) {
            outbox.submit(&self.pages);
        }
        self.flushing.note_write();
        let lent = outbox.uploads.batch.push_zeros(target, copies)?;
        Ok(bytemuck::cast_slice_mut(&mut lent[..count * size_of::<T>()]))
    }

    /// Records a copy between pages in the caller's encoder. One within a page has been prepared.
    pub fn copy_in(&self, encoder: &mut wgpu::CommandEncoder, from: Span, to: Span) {
        encoder::copy(encoder, &self.pages, from, to);
    }

    /// Reads a byte range of a page, in the caller's `encoder` or else in a submit of its own.
    pub fn read(
        &mut self,
        page: u32,
        range: Range<u64>,
        encoder: Option<&mut wgpu::CommandEncoder>,
    ) -> Result<Readback> {
        let outbox = unlocked(&mut self.outbox);
        let request = self.readbacks.request(
            &self.pages[page],
            range,
            &mut outbox.transfer.recorder,
            &self.fences,
        )?;
        outbox.record(&self.pages);
        Ok(request.start(&mut outbox.transfer.recorder, encoder))
    }

    /// A fence behind all that has been submitted.
    pub fn fence(&mut self) -> Fence {
        self.fences.insert(&mut unlocked(&mut self.outbox).transfer.recorder.factory)
    }

    pub fn destroy_pages(&mut self) {
        self.submit();
        self.pages.destroy_all();
    }

    /// Completes the statistics of the layout.
    pub fn statistics(&self, layout: Statistics) -> Statistics {
        let outbox = self.outbox();
        Statistics {
            staged_bytes: outbox.uploads.batch.waiting_bytes,
            staging_bytes: outbox.transfer.buffer_bytes(),
            arena_bytes: outbox.uploads.batch.arena.capacity_bytes() as u64,
            scratch_bytes: self.pages.scratch_bytes(),
            readback_bytes: self.readbacks.bytes(),
            ..layout
        }
    }

    /// The bytes that wait to be uploaded to each buffer that has any.
    pub fn staged_bytes_by_buffer(&self) -> HashMap<u32, u64> {
        let mut waiting = HashMap::new();
        for target in self.outbox().uploads.batch.targets() {
            *waiting.entry(target.buffer).or_default() += bytes(target.size);
        }
        waiting
    }

    fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline(always)]
fn unlocked(outbox: &mut Mutex<Outbox>) -> &mut Outbox {
    outbox.get_mut().unwrap_or_else(PoisonError::into_inner)
}

impl Backing for Gpu {
    const HAS_CONTENTS: bool = true;

    #[inline]
    fn prepare_write(&mut self) -> Result<()> {
        unlocked(&mut self.outbox).transfer.recorder.reserve_staging()
    }

    #[inline]
    fn write(&mut self, target: Span, data: &[u8]) {
        self.flushing.note_write();
        unlocked(&mut self.outbox).write(target, data, &self.pages);
    }

    fn waiting_bytes(&mut self) -> u64 {
        unlocked(&mut self.outbox).uploads.batch.waiting_bytes
    }

    fn submit(&mut self) {
        unlocked(&mut self.outbox).submit(&self.pages);
    }

    fn take_failed_pages(&mut self) -> Vec<u32> {
        let failed = self.pages.take_failed();
        failed.iter().for_each(|&page| unlocked(&mut self.outbox).uploads.batch.forget(page));
        failed
    }

    fn end_frame(&mut self, frame: u64) {
        let outbox = unlocked(&mut self.outbox);
        self.flushing.end_frame();
        outbox.submit(&self.pages);
        outbox.uploads.end_frame(frame);
        outbox.transfer.end_frame(frame);
        self.pages.end_frame(frame);
    }

    fn trim(&mut self) {
        unlocked(&mut self.outbox).trim();
        self.pages.destroy_scratch();
    }

    fn destroy_deferred_pages(&mut self) {
        self.pages.destroy_deferred();
    }

    fn create_page(&mut self, pool: Pool, size: u64) -> Result<u32> {
        let PoolBuffers { label, usage } = &self.pools[pool.slot()];
        let factory = &mut unlocked(&mut self.outbox).transfer.recorder.factory;
        self.pages.create(label, size, *usage, factory, &self.capabilities)
    }

    fn destroy_page(&mut self, buffer: u32) {
        self.pages.destroy(buffer);
    }

    fn is_confirmed(&self, buffer: u32) -> bool {
        self.pages[buffer].is_confirmed()
    }

    fn prepare_copies_within(&mut self, buffer: u32) -> Result<bool> {
        self.pages.prepare_scratch(
            buffer,
            &mut unlocked(&mut self.outbox).transfer.recorder.factory,
            &self.capabilities,
        )
    }

    fn copy(&mut self, from: Span, to: Span) {
        unlocked(&mut self.outbox).moves.copy(from, to);
    }

    fn clear(&mut self, span: Span) {
        unlocked(&mut self.outbox).moves.clear(span);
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
