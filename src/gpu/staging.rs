//! Mapped buffers through which uploads reach the GPU: bounded, reused, and dropped when idle.

use std::collections::VecDeque;

use super::IDLE_FRAMES;
use super::buffers::{BufferKind, Factory, Status};
use super::signal::{CAN_BLOCK, Poller, Signal};
use crate::wgpu;

const MIN_CHUNK_BYTES: u64 = 64 << 10;
pub(super) const MAX_CHUNK_BYTES: u64 = 4 << 20;

struct Chunk {
    buffer: wgpu::Buffer,
    size: u64,
    filled: u64,
    last_frame: u64,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.buffer.destroy();
    }
}

struct InFlight {
    chunk: Chunk,
    /// Whether mapping it again succeeded.
    mapped: Signal<bool>,
    poller: Poller,
}

/// Bytes that were written to a chunk of the current batch.
#[derive(Clone, Copy)]
pub(super) struct Staged {
    pub chunk: u32,
    pub offset: u64,
    pub length: u64,
}

pub(super) struct Staging {
    /// The chunks of the batch that has yet to be submitted. The last is being filled.
    active: Vec<Chunk>,
    in_flight: VecDeque<InFlight>,
    free: Vec<Chunk>,
    /// The most that all chunks may take, and the most that one may.
    limit: u64,
    max_chunk: u64,
    frame: u64,
    /// Whether a chunk was refused since the last submit.
    refused: bool,
}

impl Staging {
    /// With a `limit` of 0 there is no staging, and [`write`](Self::write) always declines.
    pub fn new(limit: u64, max_buffer_size: u64) -> Self {
        Self {
            active: Vec::new(),
            in_flight: VecDeque::new(),
            free: Vec::new(),
            limit,
            max_chunk: MAX_CHUNK_BYTES.min(max_buffer_size & !7),
            frame: 0,
            refused: false,
        }
    }

    /// Whether [`write`](Self::write) declines until the next submit. Asking again for each write
    /// would poll the device each time, and in a browser no chunk returns within a task.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.limit == 0 || self.refused
    }

    /// Stages the start of `data`, padded with zeros to `length`: as much as one chunk takes.
    /// Declines if no chunk can be had.
    #[inline]
    pub fn write(&mut self, factory: &mut Factory, data: &[u8], length: u64) -> Option<Staged> {
        if self.room() == 0 {
            self.activate_chunk(factory, length)?;
        }
        let index = self.active.len() - 1;
        let chunk = &mut self.active[index];
        let (offset, length) = (chunk.filled, length.min(chunk.size - chunk.filled));
        let data = &data[..data.len().min(length as usize)];
        // No view outlives the call, as the caller may destroy the device between calls.
        let lead = offset % wgpu::MAP_ALIGNMENT;
        let mut view = chunk.buffer.get_mapped_range_mut(offset - lead..offset + length).ok()?;
        let (mut contents, mut padding) = view.slice(lead as usize..).split_at(data.len());
        contents.copy_from_slice(data);
        padding.fill(0);
        chunk.filled += length;
        #[cfg(feature = "testing")]
        {
            factory.faults.counters.staged += 1;
        }
        Some(Staged { chunk: index as u32, offset, length })
    }

    /// Like [`write`](Self::write), but into a new chunk if the present one would cut `data` short.
    pub fn write_unbroken(&mut self, factory: &mut Factory, data: &[u8]) -> Option<Staged> {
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
        if self.is_exhausted() {
            return None;
        }
        // The chunks of a batch double, so that a large one has few, and a small one stays small.
        let so_far = self.active.iter().map(|chunk| chunk.size).sum();
        let wanted =
            length.max(so_far).next_power_of_two().max(MIN_CHUNK_BYTES).min(self.max_chunk);
        let chunk = self.acquire(factory, wanted);
        self.refused = chunk.is_none();
        let mut chunk = chunk?;
        (chunk.filled, chunk.last_frame) = (0, self.frame);
        self.active.push(chunk);
        Some(())
    }

    fn acquire(&mut self, factory: &mut Factory, wanted: u64) -> Option<Chunk> {
        let mut polled = false;
        loop {
            self.collect();
            // A much larger chunk is passed over, so that it can fall idle and go.
            let suits = |chunk: &Chunk| (wanted..=2 * wanted).contains(&chunk.size);
            if let Some(index) = self.free.iter().rposition(suits) {
                return Some(self.free.remove(index));
            }
            let oldest = self.in_flight.front();
            if let Some(oldest) = oldest.filter(|_| !std::mem::replace(&mut polled, true)) {
                oldest.poller.poll();
            } else if self.bytes() + wanted <= self.limit {
                return Self::create(factory, wanted);
            } else if !self.free.is_empty() {
                return self.free.pop();
            } else {
                // The caller uploads faster than the GPU copies, and has to wait for it.
                let oldest = oldest.filter(|_| CAN_BLOCK)?;
                oldest.poller.block_until(|| oldest.mapped.is_set(None));
            }
        }
    }

    fn create(factory: &mut Factory, size: u64) -> Option<Chunk> {
        let usage = wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC;
        let buffer = factory.create(BufferKind::Staging, "wgpu-heap staging", size, usage).ok()?;
        (buffer.status == Status::Confirmed).then(|| Chunk {
            buffer: buffer.raw,
            size,
            filled: 0,
            last_frame: 0,
        })
    }

    /// Takes back the chunks that the GPU is done with.
    fn collect(&mut self) {
        while let Some(mapped) = self.in_flight.front().and_then(|oldest| oldest.mapped.get()) {
            let returned = self.in_flight.pop_front().filter(|_| mapped);
            self.free.extend(returned.map(|returned| returned.chunk));
        }
    }

    /// Whether no chunk is being filled.
    pub fn is_closed(&self) -> bool {
        self.active.is_empty()
    }

    /// Hands the batch's chunks to the GPU, before the submit.
    pub fn unmap(&self, factory: &Factory) {
        // wgpu 30 objects to unmapping and mapping the buffers of a lost device.
        let _muted = (!self.is_closed()).then(|| factory.mute());
        self.active.iter().for_each(|chunk| chunk.buffer.unmap());
    }

    /// Asks for the batch's chunks back, after the submit that `poller` awaits.
    pub fn recall(&mut self, factory: &Factory, poller: &Poller) {
        let _muted = (!self.is_closed()).then(|| factory.mute());
        self.refused = false;
        for chunk in self.active.drain(..) {
            let mapped = Signal::new();
            let signal = mapped.clone();
            chunk
                .buffer
                .map_async(wgpu::MapMode::Write, .., move |result| signal.set(result.is_ok()));
            self.in_flight.push_back(InFlight { chunk, mapped, poller: poller.clone() });
        }
    }

    pub fn end_frame(&mut self) {
        self.frame += 1;
        let idle = |chunk: &Chunk| self.frame - chunk.last_frame > IDLE_FRAMES;
        self.free.retain(|chunk| !idle(chunk));
        // Destroying a buffer in flight is safe, and nothing may be polling the device.
        self.in_flight.retain(|flying| !idle(&flying.chunk));
    }

    /// Drops every chunk that holds nothing unsubmitted.
    pub fn trim(&mut self) {
        self.free.clear();
        self.in_flight.clear();
    }

    pub fn bytes(&self) -> u64 {
        let in_flight = self.in_flight.iter().map(|flying| &flying.chunk);
        self.active.iter().chain(&self.free).chain(in_flight).map(|chunk| chunk.size).sum()
    }
}
