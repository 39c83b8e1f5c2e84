//! The mapped buffers, called chunks, through which uploads reach the GPU. They are bounded in
//! total, reused, and destroyed when idle.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use crate::gpu::confirmation::Factory;
use crate::gpu::device::{CAN_BLOCK, Device};
use crate::gpu::idle::LastUse;
use crate::span::{Span, WORD};
use crate::{Result, wgpu};

const MIN_CHUNK_BYTES: u64 = 64 << 10;
pub const MAX_CHUNK_BYTES: u64 = 4 << 20;

struct Chunk {
    buffer: wgpu::Buffer,
    size: u64,
    filled: u64,
    last_use: LastUse,
}

impl Chunk {
    /// Only WebGPU confirms a buffer late, and it uses no staging.
    fn new(factory: &mut Factory, size: u64) -> Result<Self> {
        let usage = wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC;
        let buffer = factory.create_buffer("wgpu-heap staging", size, usage)?.raw;
        Ok(Self { buffer, size, filled: 0, last_use: LastUse::default() })
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.buffer.destroy();
    }
}

/// A submitted chunk.
struct InFlight {
    chunk: Chunk,
    /// Whether mapping it again succeeded, once that is known.
    mapped: Arc<OnceLock<bool>>,
}

#[derive(Default)]
pub struct Staging {
    /// The chunks that have yet to be submitted. The last is being filled.
    active: Vec<Chunk>,
    in_flight: VecDeque<InFlight>,
    free: Vec<Chunk>,
    /// The most bytes that all chunks may take.
    limit: u64,
    /// The size of the largest chunk.
    max_chunk: u64,
    /// Whether a browser has run out of chunks since the last submit. None returns within a task.
    exhausted: bool,
    /// Whether the device has refused a chunk in this frame, so that it is not asked each time.
    out_of_memory: bool,
}

impl Staging {
    /// With a `limit` of 0 there is no staging, and [`write`](Self::write) always declines.
    pub fn new(limit: u64, max_buffer_size: u64) -> Self {
        Self { limit, max_chunk: MAX_CHUNK_BYTES.min(max_buffer_size & !7), ..Self::default() }
    }

    /// Whether [`write`](Self::write) is worth trying before the next submit.
    #[inline]
    pub fn is_available(&self) -> bool {
        self.limit > 0 && !self.exhausted
    }

    #[inline]
    pub fn has_unsubmitted_chunks(&self) -> bool {
        !self.active.is_empty()
    }

    /// Makes sure that a native device has a chunk. One is enough for any upload, which can fill
    /// it, submit it and wait for it as often as it takes. A browser has `write_buffer` instead.
    #[inline]
    pub fn reserve(&mut self, factory: &mut Factory) -> Result<()> {
        if CAN_BLOCK && self.free.is_empty() && self.active.is_empty() && self.in_flight.is_empty()
        {
            return self.create_first_chunk(factory);
        }
        Ok(())
    }

    #[cold]
    fn create_first_chunk(&mut self, factory: &mut Factory) -> Result<()> {
        self.free.push(Chunk::new(factory, MIN_CHUNK_BYTES.min(self.max_chunk))?);
        Ok(())
    }

    /// Stages the start of `data`, padded with zeros to `length` bytes: as much as one chunk takes.
    /// Returns where that is, with the number of the chunk as the buffer.
    ///
    /// It declines if no chunk can be had without a submit, or if the device is lost.
    #[inline]
    pub fn write(&mut self, factory: &mut Factory, data: &[u8], length: u64) -> Option<Span> {
        if self.room() == 0 {
            self.activate_chunk(factory, length)?;
        }
        let number = self.active.len() - 1;
        let chunk = &mut self.active[number];
        let (offset, length) = (chunk.filled, length.min(chunk.size - chunk.filled));
        let data = &data[..data.len().min(length as usize)];
        // No view outlives the call, as the caller may destroy the device between calls.
        let lead = offset % wgpu::MAP_ALIGNMENT;
        let mut view = chunk.buffer.get_mapped_range_mut(offset - lead..offset + length).ok()?;
        let (mut contents, mut padding) = view.slice(lead as usize..).split_at(data.len());
        contents.copy_from_slice(data);
        padding.fill(0);
        chunk.filled += length;
        let (offset, size) = ((offset / WORD) as u32, (length / WORD) as u32);
        Some(Span { buffer: number as u32, offset, size })
    }

    /// Like [`write`](Self::write), but into a new chunk if the present one would cut `data` short.
    pub fn write_unbroken(&mut self, factory: &mut Factory, data: &[u8]) -> Option<Span> {
        let length = data.len() as u64;
        if self.room() < length {
            self.activate_chunk(factory, length)?;
        }
        self.write(factory, data, length)
    }

    #[inline]
    fn room(&self) -> u64 {
        self.active.last().map_or(0, |chunk| chunk.size - chunk.filled)
    }

    pub fn buffer(&self, chunk: u32) -> &wgpu::Buffer {
        &self.active[chunk as usize].buffer
    }

    #[cold]
    fn activate_chunk(&mut self, factory: &mut Factory, length: u64) -> Option<()> {
        if !self.is_available() {
            return None;
        }
        // The chunks of a batch double, so that a large one has few, and a small one stays small.
        let so_far = self.active.iter().map(|chunk| chunk.size).sum();
        let wanted =
            length.max(so_far).next_power_of_two().max(MIN_CHUNK_BYTES).min(self.max_chunk);
        let chunk = self.acquire(factory, wanted);
        self.exhausted = !CAN_BLOCK && chunk.is_none();
        let mut chunk = chunk?;
        chunk.filled = 0;
        chunk.last_use.set_to_now();
        self.active.push(chunk);
        Some(())
    }

    /// Finds a chunk of about the `wanted` size, or else of any size. It polls the device only as
    /// the last resort, since that runs the caller's callbacks; every submit brings chunks back.
    fn acquire(&mut self, factory: &mut Factory, wanted: u64) -> Option<Chunk> {
        self.collect();
        // A much larger chunk is passed over, so that it can fall idle and be destroyed.
        let suits = |chunk: &Chunk| (wanted..=2 * wanted).contains(&chunk.size);
        if let Some(index) = self.free.iter().rposition(suits) {
            return Some(self.free.remove(index));
        }
        if !self.out_of_memory && self.bytes() + wanted <= self.limit {
            match Chunk::new(factory, wanted) {
                Ok(chunk) => return Some(chunk),
                Err(_) => self.out_of_memory = true,
            }
        }
        if CAN_BLOCK
            && self.free.is_empty()
            && let Some(oldest) = self.in_flight.front()
        {
            factory.device.block_until(|| oldest.mapped.get().is_some());
            self.collect();
        }
        self.free.pop()
    }

    /// Takes back the chunks that the GPU is done with.
    fn collect(&mut self) {
        let has_returned = |oldest: &mut InFlight| oldest.mapped.get().is_some();
        while let Some(InFlight { chunk, mapped }) = self.in_flight.pop_front_if(has_returned) {
            self.free.extend((mapped.get() == Some(&true)).then_some(chunk));
        }
    }

    /// Hands the active chunks to the GPU, before their submit.
    pub fn unmap(&self, device: &Device) {
        let _ignored = self.has_unsubmitted_chunks().then(|| device.ignore_errors_of_loss());
        self.active.iter().for_each(|chunk| chunk.buffer.unmap());
    }

    /// Asks for the active chunks back, after their submit.
    pub fn recall(&mut self, device: &Device) {
        let _ignored = self.has_unsubmitted_chunks().then(|| device.ignore_errors_of_loss());
        self.exhausted = false;
        for chunk in self.active.drain(..) {
            let mapped = Arc::new(OnceLock::new());
            let result = Arc::clone(&mapped);
            let callback =
                move |mapping: std::result::Result<(), _>| _ = result.set(mapping.is_ok());
            chunk.buffer.map_async(wgpu::MapMode::Write, .., callback);
            self.in_flight.push_back(InFlight { chunk, mapped });
        }
    }

    pub fn end_frame(&mut self, frame: u64) {
        self.out_of_memory = false;
        self.free.retain_mut(|chunk| !chunk.last_use.is_idle_after(frame));
        // Destroying a buffer in flight is safe, and it may stay there if nothing polls the device.
        self.in_flight.retain_mut(|sent| !sent.chunk.last_use.is_idle_after(frame));
    }

    /// Destroys the chunks that hold nothing unsubmitted. With `keep_reserve`, at least one chunk
    /// stays, as [`reserve`](Self::reserve) promised.
    pub fn trim(&mut self, keep_reserve: bool) {
        let kept = usize::from(CAN_BLOCK && keep_reserve && self.active.is_empty());
        self.free.truncate(kept);
        self.in_flight.truncate(kept - self.free.len());
    }

    pub fn bytes(&self) -> u64 {
        let in_flight = self.in_flight.iter().map(|sent| &sent.chunk);
        self.active.iter().chain(&self.free).chain(in_flight).map(|chunk| chunk.size).sum()
    }
}
