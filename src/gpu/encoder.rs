//! The copies that `resize_in` records in the caller's encoder.

use std::sync::atomic::Ordering;

use super::pages::PageBuffers;
use crate::span::{Span, bytes};
use crate::wgpu;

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
