//! Filling allocations with their patterns, and reading them back.
//!
//! Both work in pieces, so host memory stays bounded whatever the sizes are. Reading uses plain
//! wgpu, so that the heap does not vouch for itself.

use anyhow::{Result, anyhow};
use support::headless::Gpu;
use support::pattern;
use wgpu_heap::{Allocation, Heap, wgpu};

use crate::options::{Options, Reuse};
use crate::report::Mismatch;

const WORD: u64 = wgpu::COPY_BUFFER_ALIGNMENT;
/// Small enough to be still in the processor's cache when it is copied.
const PIECE_BYTES: u64 = 256 << 10;
const READBACK_BYTES: u64 = 16 << 20;
/// wgpu keeps a staging buffer for each `write_buffer` until its submit has finished.
const MAX_DIRECT_WRITES: u32 = 128;

/// An allocation, and the line that made it, which is the seed of its pattern.
#[derive(Clone, Copy)]
pub struct Live {
    pub allocation: Allocation,
    pub line: u64,
}

/// A range of the pattern of one allocation.
#[derive(Clone, Copy)]
struct Piece {
    line: u64,
    offset: u64,
    length: u64,
}

impl Piece {
    fn split(line: u64, size: u64) -> impl Iterator<Item = Self> {
        let offsets = (0..size).step_by(PIECE_BYTES as usize);
        offsets.map(move |offset| Self { line, offset, length: PIECE_BYTES.min(size - offset) })
    }

    /// Copies take whole words, for which the heap pads each allocation.
    fn padded_length(self) -> u64 {
        self.length.next_multiple_of(WORD)
    }

    /// Its bytes, padded, made in `words`.
    fn generate(self, words: &mut Vec<u32>) -> &[u8] {
        let indices = self.offset / WORD..(self.offset + self.padded_length()) / WORD;
        words.clear();
        words.extend(indices.map(|index| pattern::word(self.line, index)));
        bytemuck::cast_slice(words)
    }
}

pub struct Device {
    pub heap: Heap,
    gpu: Gpu,
    /// A `Reuse::Immediate` pool refuses the heap's writes, so it is filled through the queue.
    writes_directly: bool,
    direct_writes: u32,
    words: Vec<u32>,
    readback: wgpu::Buffer,
}

impl Device {
    pub fn open(options: &Options) -> Result<Self> {
        let gpu = pollster::block_on(Gpu::open()).map_err(|error| anyhow!("{error}"))?;
        let readback = gpu.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("replay readback"),
            size: READBACK_BYTES,
            usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        Ok(Self {
            heap: gpu.heap(&options.heap()),
            gpu,
            writes_directly: options.reuse == Reuse::Immediate,
            direct_writes: 0,
            words: Vec::new(),
            readback,
        })
    }

    pub fn name(&self) -> String {
        let info = self.gpu.adapter.get_info();
        format!("{}, {}", info.name, info.backend)
    }

    pub fn fill(&mut self, live: Live) -> Result<()> {
        for piece in Piece::split(live.line, self.heap.locate(live.allocation)?.size) {
            let bytes = piece.generate(&mut self.words);
            if !self.writes_directly {
                self.heap.write(live.allocation, piece.offset, &bytes[..piece.length as usize])?;
                continue;
            }
            let at = self.heap.locate(live.allocation)?;
            self.gpu.queue.write_buffer(at.buffer, at.offset + piece.offset, bytes);
            self.direct_writes += 1;
            if self.direct_writes == MAX_DIRECT_WRITES {
                self.submit_direct_writes()?;
            }
        }
        Ok(())
    }

    /// Has to come before a frame ends, since that may destroy the pages written to.
    pub fn submit_direct_writes(&mut self) -> Result<()> {
        if std::mem::take(&mut self.direct_writes) > 0 {
            self.gpu.queue.submit([]);
            self.gpu.device.poll(wgpu::PollType::wait_indefinitely())?;
        }
        Ok(())
    }

    /// Reads allocations back, many to a submit. Returns one mismatch for each that is wrong.
    pub fn verify(&mut self, allocations: &[Live]) -> Result<Vec<Mismatch>> {
        self.heap.flush();
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        let mut mismatches = Vec::new();
        for &Live { allocation, line } in allocations {
            for piece in Piece::split(line, self.heap.locate(allocation)?.size) {
                if batch_bytes + piece.padded_length() > READBACK_BYTES {
                    mismatches.extend(self.compare(&std::mem::take(&mut batch))?);
                    batch_bytes = 0;
                }
                batch.push((allocation, piece, batch_bytes));
                batch_bytes += piece.padded_length();
            }
        }
        mismatches.extend(self.compare(&batch)?);
        mismatches.dedup_by_key(|mismatch| mismatch.line);
        Ok(mismatches)
    }

    /// Copies each piece to its position in the readback buffer, and compares it with its pattern.
    fn compare(&mut self, batch: &[(Allocation, Piece, u64)]) -> Result<Vec<Mismatch>> {
        let Some(&(_, last, last_position)) = batch.last() else { return Ok(Vec::new()) };
        let used = ..last_position + last.padded_length();
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        for &(allocation, piece, position) in batch {
            let at = self.heap.locate(allocation)?;
            let (offset, length) = (at.offset + piece.offset, piece.padded_length());
            encoder.copy_buffer_to_buffer(at.buffer, offset, &self.readback, position, length);
        }
        // If mapping fails, so does `get_mapped_range`.
        encoder.map_buffer_on_submit(&self.readback, wgpu::MapMode::Read, used, drop);
        self.gpu.queue.submit([encoder.finish()]);
        self.gpu.device.poll(wgpu::PollType::wait_indefinitely())?;

        let view = self.readback.get_mapped_range(used)?;
        let mut mismatches = Vec::new();
        for &(_, piece, position) in batch {
            let actual = &view[position as usize..][..piece.length as usize];
            let expected = &piece.generate(&mut self.words)[..actual.len()];
            if actual != expected {
                let equal = actual.iter().zip(expected).take_while(|(left, right)| left == right);
                let offset = piece.offset + equal.count() as u64;
                mismatches.push(Mismatch { line: piece.line, offset });
            }
        }
        drop(view);
        self.readback.unmap();
        Ok(mismatches)
    }
}
