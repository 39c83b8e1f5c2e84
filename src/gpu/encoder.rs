//! The commands that `resize_in` records in the caller's encoder.

use std::sync::atomic::Ordering;

use super::confirmation::Factory;
use super::pages::PageBuffers;
use crate::span::{Span, bytes};
use crate::{Result, wgpu};

/// Copies all of `from` to `to`, which does not overlap it.
pub(super) fn copy(encoder: &mut wgpu::CommandEncoder, pages: &PageBuffers, from: Span, to: Span) {
    let [source, target] = [from, to].map(|span| &pages[span.buffer].checked.raw);
    let (source_offset, target_offset, size) =
        (bytes(from.offset), bytes(to.offset), bytes(from.size));
    if from.buffer != to.buffer {
        return encoder.copy_buffer_to_buffer(source, source_offset, target, target_offset, size);
    }
    // wgpu refuses a copy within one buffer. The scratch buffer has to outlast the encoder.
    let scratch = pages.scratch_for(from.buffer);
    scratch.lent.store(true, Ordering::Relaxed);
    let scratch = &scratch.checked.raw;
    for done in (0..size).step_by(scratch.size() as usize) {
        let length = scratch.size().min(size - done);
        encoder.copy_buffer_to_buffer(source, source_offset + done, scratch, 0, length);
        encoder.copy_buffer_to_buffer(scratch, 0, target, target_offset + done, length);
    }
}

/// A mapped buffer that carries a few bytes from the host into one encoder.
pub(crate) struct Carrier(wgpu::Buffer);

impl Carrier {
    pub(super) fn new(factory: &mut Factory, size: u64) -> Result<Self> {
        let usage = wgpu::BufferUsages::MAP_WRITE | wgpu::BufferUsages::COPY_SRC;
        Ok(Self(factory.create_buffer("wgpu-heap table entry", size, usage)?.raw))
    }

    pub(super) fn write(
        self,
        encoder: &mut wgpu::CommandEncoder,
        pages: &PageBuffers,
        data: &[u8],
        targets: impl Iterator<Item = Span>,
    ) {
        // Only a buffer of a lost device has no mapped range.
        let Ok(mut view) = self.0.get_mapped_range_mut(..) else { return };
        view.copy_from_slice(data);
        drop(view);
        self.0.unmap();
        for Span { buffer, offset, size } in targets {
            encoder.copy_buffer_to_buffer(
                &self.0,
                0,
                &pages[buffer].checked.raw,
                bytes(offset),
                bytes(size),
            );
        }
    }
}
