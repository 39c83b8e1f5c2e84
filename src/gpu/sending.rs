//! The calls that put work on the queue or in the caller's encoder: flushes, writes, reads and fences.

use std::ops::Range;

use bytemuck::Pod;

use super::transfer::Backlog;
use super::{Fence, Gpu, Readback, encoder, unlocked};
use crate::backing::Backing;
use crate::span::{Span, bytes};
use crate::{Result, wgpu};

impl Gpu {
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
}
