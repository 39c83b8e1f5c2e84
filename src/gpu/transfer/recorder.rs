//! The heap's own commands, from recording to submit.
//!
//! They share no submit with the caller's, since one invalid command discards its whole submit.

use super::staging::Staging;
use crate::gpu::confirmation::Factory;
use crate::gpu::device::{CAN_BLOCK, Device};
use crate::span::{Span, bytes};
use crate::{Result, wgpu};

/// The most compute passes in one submit. wgpu makes up to three native command buffers for each,
/// and Metal loses the device at 4,096 of those. This stays below 1,024, to leave the caller room.
const MAX_PASSES: u32 = 256;

pub struct Recorder {
    pub factory: Factory,
    pub staging: Staging,
    /// It is created when the first command needs it.
    encoder: Option<wgpu::CommandEncoder>,
    /// The number of compute passes in the encoder.
    passes: u32,
    /// Whether `write_buffer` was called since the last submit.
    wrote_to_queue: bool,
}

impl Recorder {
    pub(super) fn new(device: Device, staging: Staging) -> Self {
        let factory = Factory::new(device);
        Self { factory, staging, encoder: None, passes: 0, wrote_to_queue: false }
    }

    pub(super) fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.encoder.get_or_insert_with(|| create_encoder(&self.factory.device))
    }

    /// Records one compute pass, and submits if the encoder can take no more.
    pub(super) fn compute_pass(&mut self, record: impl FnOnce(&mut wgpu::ComputePass)) {
        record(&mut self.encoder().begin_compute_pass(&Default::default()));
        self.passes += 1;
        if self.passes == MAX_PASSES {
            self.submit();
        }
    }

    pub(super) fn has_unsubmitted_passes(&self) -> bool {
        self.passes > 0
    }

    /// Makes sure that uploads can land without any more memory. See [`Staging::reserve`].
    #[inline]
    pub fn reserve_staging(&mut self) -> Result<()> {
        self.staging.reserve(&mut self.factory)
    }

    /// Stages the start of `data`. See [`Staging::write`].
    #[inline]
    pub fn stage(&mut self, data: &[u8], length: u64) -> Option<Span> {
        self.staging.write(&mut self.factory, data, length)
    }

    /// Whether a submit would let [`stage`](Self::stage) succeed after it has declined.
    pub fn submit_frees_staging(&self) -> bool {
        CAN_BLOCK && self.staging.has_unsubmitted_chunks()
    }

    /// Records an upload to a confirmed buffer, through staging as far as there is any. This may
    /// submit, so the copies of all that was staged before must have been recorded.
    pub fn upload(&mut self, buffer: &wgpu::Buffer, mut offset: u64, mut data: &[u8]) {
        while !data.is_empty() {
            let mut staged = self.stage(data, data.len() as u64);
            if staged.is_none() && self.submit_frees_staging() {
                self.submit();
                staged = self.stage(data, data.len() as u64);
            }
            let Some(staged) = staged else { return self.write_buffer(buffer, offset, data) };
            self.copy_staged(staged, buffer, offset);
            offset += bytes(staged.size);
            data = &data[bytes(staged.size) as usize..];
        }
    }

    /// Records the copy of a span of a staging chunk.
    pub fn copy_staged(&mut self, staged: Span, buffer: &wgpu::Buffer, offset: u64) {
        let encoder = self.encoder.get_or_insert_with(|| create_encoder(&self.factory.device));
        let (chunk, start) = (self.staging.buffer(staged.buffer), bytes(staged.offset));
        encoder.copy_buffer_to_buffer(chunk, start, buffer, offset, bytes(staged.size));
    }

    /// Writes through the queue, ahead of all commands of the next submit.
    ///
    /// This is for browsers. Natively, `write_buffer` loses the device if it finds no memory for
    /// its own staging, so an upload ends up here only when the device is already lost.
    pub fn write_buffer(&mut self, buffer: &wgpu::Buffer, offset: u64, data: &[u8]) {
        let device = &self.factory.device;
        debug_assert!(!CAN_BLOCK || device.is_lost(), "staging is reserved before each upload");
        let _ignored = device.ignore_errors_of_loss();
        #[cfg(all(feature = "webgpu", target_arch = "wasm32", target_os = "unknown"))]
        super::typed_array::write_buffer(&device.queue, buffer, offset, data);
        #[cfg(not(all(feature = "webgpu", target_arch = "wasm32", target_os = "unknown")))]
        device.queue.write_buffer(buffer, offset, data);
        self.wrote_to_queue = true;
    }

    /// Submits what has been recorded or written, if anything.
    #[inline]
    pub fn submit(&mut self) {
        if self.encoder.is_some() || self.wrote_to_queue || self.staging.has_unsubmitted_chunks() {
            self.submit_now();
        }
    }

    fn submit_now(&mut self) {
        let device = &self.factory.device;
        self.staging.unmap(device);
        // Commands may name buffers that were created after a loss, and wgpu would object to those.
        let encoder = self.encoder.take().filter(|_| !device.is_lost());
        device.queue.submit(encoder.map(wgpu::CommandEncoder::finish));
        self.staging.recall(device);
        (self.passes, self.wrote_to_queue) = (0, false);
    }
}

fn create_encoder(device: &Device) -> wgpu::CommandEncoder {
    device.raw.create_command_encoder(&wgpu::CommandEncoderDescriptor { label: Some("wgpu-heap") })
}
