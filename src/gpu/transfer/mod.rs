//! Getting regions into a buffer. Uploads, moves and clears differ only in their [`Source`].
//!
//! [`route`] chooses between the compute shader in [`scatter`] and one command for each region.
//! Either way, [`recorder`] holds the commands and submits them.

mod recorder;
mod region;
mod route;
mod scatter;
mod staging;
#[cfg(all(feature = "webgpu", target_arch = "wasm32", target_os = "unknown"))]
mod typed_array;

pub(super) use recorder::Recorder;
pub(super) use region::{Region, Source};
pub(super) use route::{Backlog, Routes, Store};
use scatter::Scatter;
use staging::{MAX_CHUNK_BYTES, Staging};

use super::capabilities::Capabilities;
use super::device::Device;
use super::pages::PageBuffer;
use crate::span::bytes;
use crate::wgpu;

pub(super) struct Transfer {
    pub routes: Routes,
    pub recorder: Recorder,
    scatter: Scatter,
}

impl Transfer {
    /// `batch_limit` is the most bytes of writes that wait at a time.
    pub fn new(
        device: Device,
        adapter: &wgpu::AdapterInfo,
        capabilities: &Capabilities,
        batch_limit: u64,
    ) -> Self {
        let routes = Routes::new(adapter, capabilities.compute);
        // One batch is filled while the one before it is copied.
        let limit = if routes.uses_staging { 2 * (batch_limit + MAX_CHUNK_BYTES) } else { 0 };
        let staging = Staging::new(limit, capabilities.limits.max_buffer_size);
        Self {
            routes,
            recorder: Recorder::new(device, staging),
            scatter: Scatter::new(capabilities.limits.max_storage_buffer_binding_size),
        }
    }

    /// Records the transfer of `regions`, which do not overlap in `target`, and empties the list.
    /// This may submit what was recorded before.
    pub fn record(&mut self, source: Source, target: &PageBuffer, regions: &mut Vec<Region>) {
        if regions.is_empty() {
            return;
        }
        if let Source::Buffer(source) = source {
            debug_assert!(source.is_confirmed() && target.is_confirmed());
        }
        let Self { routes, recorder, scatter } = self;
        let _ignored = (!target.is_confirmed()).then(|| recorder.factory.device.ignore_errors());
        if let Some(dispatch) = routes.dispatch(target, regions)
            && let Some(mut shader) = scatter.prepare(recorder, dispatch.lanes)
        {
            for region in regions.extract_if(.., |region| !dispatch.takes(region)) {
                record_command(recorder, source, target, region);
            }
            shader.record(recorder, source, target, regions);
        } else {
            regions.iter().for_each(|&region| record_command(recorder, source, target, region));
        }
        regions.clear();
    }

    pub fn end_frame(&mut self, frame: u64) {
        self.recorder.staging.end_frame(frame);
        self.scatter.end_frame(frame);
    }

    /// Releases the buffers that hold nothing. Waiting writes keep the staging that they need.
    pub fn trim(&mut self, writes_are_waiting: bool) {
        self.recorder.staging.trim(writes_are_waiting);
        self.scatter.trim();
    }

    /// The size of the staging buffers and of the scatter shader's input.
    pub fn buffer_bytes(&self) -> u64 {
        self.recorder.staging.bytes() + self.scatter.buffer_bytes()
    }
}

/// The route of one command for each region.
fn record_command(recorder: &mut Recorder, source: Source, page: &PageBuffer, region: Region) {
    let (buffer, offset, size) = (&page.checked.raw, bytes(region.target), bytes(region.size));
    match source {
        Source::Host(words) => {
            let data: &[u8] = bytemuck::cast_slice(region.words_in(words));
            for (number, piece) in (0..).zip(data.chunks(MAX_CHUNK_BYTES as usize)) {
                // A submit between the pieces of a long region bounds the queue's own staging.
                if number > 0 {
                    recorder.submit();
                }
                let offset = offset + number * MAX_CHUNK_BYTES;
                match Routes::direct_store(page, recorder.staging.is_available()) {
                    Store::Staging => recorder.upload(buffer, offset, piece),
                    Store::Queue | Store::Arena => recorder.write_buffer(buffer, offset, piece),
                }
            }
        }
        Source::Buffer(source) => {
            let (source, start) = (&source.checked.raw, bytes(region.source));
            recorder.encoder().copy_buffer_to_buffer(source, start, buffer, offset, size);
        }
        Source::Zeros if page.is_confirmed() => {
            recorder.encoder().clear_buffer(buffer, offset, Some(size));
        }
        Source::Zeros => {
            let zeros = vec![0; size.min(MAX_CHUNK_BYTES) as usize];
            for done in (0..size).step_by(zeros.len()) {
                let length = (size - done).min(MAX_CHUNK_BYTES) as usize;
                recorder.write_buffer(buffer, offset + done, &zeros[..length]);
            }
        }
    }
}
