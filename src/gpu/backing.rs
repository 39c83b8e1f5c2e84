//! What the core asks of the device: pages, copies, clears and the end of a frame.

use super::{Gpu, PoolBuffers, unlocked};
use crate::backing::Backing;
use crate::span::Span;
use crate::{Pool, Result};

impl Backing for Gpu {
    const HAS_CONTENTS: bool = true;

    #[inline]
    fn prepare_write(&mut self) -> Result<()> {
        unlocked(&mut self.outbox).transfer.recorder.reserve_staging()
    }

    #[inline]
    fn write(&mut self, target: Span, data: &[u8]) {
        self.flushing.note_write();
        unlocked(&mut self.outbox).write(target, data, &self.pages);
    }

    fn waiting_bytes(&mut self) -> u64 {
        unlocked(&mut self.outbox).uploads.batch.waiting_bytes
    }

    fn submit(&mut self) {
        unlocked(&mut self.outbox).submit(&self.pages);
    }

    fn take_failed_pages(&mut self) -> Vec<u32> {
        let failed = self.pages.take_failed();
        failed.iter().for_each(|&page| unlocked(&mut self.outbox).uploads.batch.forget(page));
        failed
    }

    fn end_frame(&mut self, frame: u64) {
        let outbox = unlocked(&mut self.outbox);
        self.flushing.end_frame();
        outbox.submit(&self.pages);
        outbox.uploads.end_frame(frame);
        outbox.transfer.end_frame(frame);
        self.pages.end_frame(frame);
    }

    fn trim(&mut self) {
        unlocked(&mut self.outbox).trim();
        self.pages.destroy_scratch();
    }

    fn destroy_deferred_pages(&mut self) {
        self.pages.destroy_deferred();
    }

    fn create_page(&mut self, pool: Pool, size: u64) -> Result<u32> {
        let PoolBuffers { label, usage } = &self.pools[pool.slot()];
        let factory = &mut unlocked(&mut self.outbox).transfer.recorder.factory;
        self.pages.create(label, size, *usage, factory, &self.capabilities)
    }

    fn destroy_page(&mut self, buffer: u32) {
        if !unlocked(&mut self.outbox).moves.is_empty() {
            self.submit();
        }
        self.pages.destroy(buffer);
    }

    fn is_confirmed(&self, buffer: u32) -> bool {
        self.pages[buffer].is_confirmed()
    }

    fn prepare_copies_within(&mut self, buffer: u32) -> Result<bool> {
        self.pages.prepare_scratch(
            buffer,
            &mut unlocked(&mut self.outbox).transfer.recorder.factory,
            &self.capabilities,
        )
    }

    fn copy(&mut self, from: Span, to: Span) {
        unlocked(&mut self.outbox).moves.copy(from, to);
    }

    fn clear(&mut self, span: Span) {
        unlocked(&mut self.outbox).moves.clear(span);
    }
}
