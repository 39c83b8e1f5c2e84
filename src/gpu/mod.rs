//! Everything that touches the device. It knows buffers and ranges, and nothing of allocations.
//!
//! The core reaches it through [`backing`], and the heap's own calls through [`sending`].
//! Writes wait in [`upload`], and copies and clears in [`moves`]. Both hand their ranges to
//! [`transfer`], which chooses a route, records the commands and submits them.

mod backing;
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
mod sending;
mod transfer;
mod upload;

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard, PoisonError};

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
use transfer::Transfer;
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
