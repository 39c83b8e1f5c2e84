//! Getting bytes back from the GPU.
//!
//! The buffer of a rejected submit maps like any other. So each readback's buffer ends in a marker
//! word, which is set beforehand and which only the commands of the copy clear.

mod result;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_channel::oneshot;
pub use result::Readback;
use result::{DEVICE_LOST, failure};

use super::device::CAN_BLOCK;
use super::fence::Fences;
use super::pages::PageBuffer;
use super::transfer::Recorder;
use crate::span::WORD;
use crate::{Error, Result, wgpu};

/// The most bytes that unfinished readbacks may take, unless a single one needs more.
const MAX_BYTES_IN_FLIGHT: u64 = 256 << 20;
const MARKER: [u8; WORD as usize] = [1; _];

pub(super) struct Readbacks {
    bytes_in_flight: Arc<AtomicU64>,
    max_buffer_size: u64,
}

impl Readbacks {
    pub fn new(max_buffer_size: u64) -> Self {
        Self { bytes_in_flight: Arc::default(), max_buffer_size }
    }

    /// The size of the buffers of unfinished readbacks.
    pub fn bytes(&self) -> u64 {
        self.bytes_in_flight.load(Ordering::Relaxed)
    }

    /// Gets all the memory that reading a byte range of `page` needs.
    pub fn request(
        &self,
        page: &PageBuffer,
        range: Range<u64>,
        recorder: &mut Recorder,
        fences: &Fences,
    ) -> Result<Request> {
        if page.index_only {
            let reason = "WebGL2 cannot read an index buffer back";
            return Err(Error::UnsupportedUsage { reason });
        }
        let start = range.start - range.start % WORD;
        let size = range.end.next_multiple_of(WORD) - start;
        let limit = isize::MAX as u64 - WORD;
        if size > limit {
            return Err(Error::TooLarge { requested: size, limit });
        }
        self.make_room(size, recorder, fences)?;

        let has_marker = size + WORD <= self.max_buffer_size;
        let total = if has_marker { size + WORD } else { size };
        let usage = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST;
        let buffer = recorder.factory.create_buffer("wgpu-heap readback", total, usage)?.raw;
        self.bytes_in_flight.fetch_add(total, Ordering::Relaxed);
        let target = Target {
            buffer,
            wanted: (range.start - start) as usize..(range.end - start) as usize,
            marker: has_marker.then_some(size),
            bytes_in_flight: Arc::clone(&self.bytes_in_flight),
        };
        recorder.reserve_staging()?;
        Ok(Request { page: page.checked.raw.clone(), start, size, target })
    }

    /// Keeps within the bound. A readback that finishes moves to host memory, and frees its buffer.
    fn make_room(&self, size: u64, recorder: &mut Recorder, fences: &Fences) -> Result<()> {
        let fits = || self.bytes() == 0 || self.bytes() + size <= MAX_BYTES_IN_FLIGHT;
        if !fits() {
            // A browser only polls, and gives an error if that was not enough.
            _ = fences.insert(&mut recorder.factory).wait();
        }
        if fits() || recorder.factory.device.is_lost() {
            return Ok(());
        }
        let what = "bytes in unfinished readbacks";
        Err(Error::LimitReached { what, limit: MAX_BYTES_IN_FLIGHT })
    }
}

/// A readback that has its memory, and has yet to be recorded.
pub(super) struct Request {
    page: wgpu::Buffer,
    /// The byte offset of the first whole word that is copied.
    start: u64,
    size: u64,
    target: Target,
}

impl Request {
    /// Submits the heap's recorded commands, and records the copy in the caller's `encoder` or else
    /// submits it alone. Either buffer may be unconfirmed, so it cannot join the heap's commands.
    pub fn start(
        self,
        recorder: &mut Recorder,
        encoder: Option<&mut wgpu::CommandEncoder>,
    ) -> Readback {
        let device = recorder.factory.device.clone();
        match self.target.marker {
            Some(offset) if CAN_BLOCK => recorder.upload(&self.target.buffer, offset, &MARKER),
            Some(offset) => {
                let _ignored = device.ignore_errors();
                recorder.write_buffer(&self.target.buffer, offset, &MARKER);
            }
            None => {}
        }
        recorder.submit();

        let (sender, receiver) = oneshot::channel();
        if device.is_lost() {
            // The buffer may be invalid, which would raise an error in the caller's submit.
            _ = sender.send(Err(DEVICE_LOST));
        } else if let Some(encoder) = encoder {
            self.record(encoder, sender);
        } else {
            let _ignored = device.ignore_errors();
            let mut encoder = device.raw.create_command_encoder(&Default::default());
            self.record(&mut encoder, sender);
            device.queue.submit([encoder.finish()]);
        }
        Readback::new(receiver, device)
    }

    fn record(self, encoder: &mut wgpu::CommandEncoder, sender: oneshot::Sender<Result<Vec<u8>>>) {
        let buffer = self.target.buffer.clone();
        encoder.copy_buffer_to_buffer(&self.page, self.start, &buffer, 0, self.size);
        if let Some(marker) = self.target.marker {
            encoder.clear_buffer(&buffer, marker, None);
        }
        // A dropped encoder drops these in order, so the memory is free when the error arrives.
        let delivery = (self.target, sender);
        encoder.map_buffer_on_submit(&buffer, wgpu::MapMode::Read, .., move |mapping| {
            let (target, sender) = { delivery };
            _ = sender.send(target.into_bytes(mapping.is_ok()));
        });
    }
}

/// The buffer into which a readback is copied.
struct Target {
    buffer: wgpu::Buffer,
    /// The bytes of the buffer that the caller asked for.
    wanted: Range<usize>,
    /// The offset of the marker word. A buffer of the largest size has no room for one.
    marker: Option<u64>,
    bytes_in_flight: Arc<AtomicU64>,
}

impl Target {
    fn into_bytes(self, is_mapped: bool) -> Result<Vec<u8>> {
        let view = is_mapped.then(|| self.buffer.get_mapped_range(..).ok());
        let view = view.flatten().ok_or(DEVICE_LOST)?;
        if self.marker.is_some_and(|marker| view[marker as usize] != 0) {
            return Err(failure("its submit was rejected, or the allocation's page failed"));
        }
        Ok(view[self.wanted.clone()].to_vec())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.buffer.destroy();
        self.bytes_in_flight.fetch_sub(self.buffer.size(), Ordering::Relaxed);
    }
}
