//! Where a write waits for its flush: in the arena, in staging, or on the queue.

use std::sync::atomic::Ordering;

use bytemuck::Pod;

use super::Gpu;
use super::capabilities::Routes;
use super::overlap::Origin;
use super::transfer::Transfer;
use crate::Result;
use crate::backing::Backing;
use crate::span::{Span, WORD, bytes};

/// The longest write that waits for want of staging if it carries on from the write before it, as
/// those after it are then likely to. It is in words.
const MAX_MERGING: u32 = (32 << 10) / WORD as u32;
/// The longest write that waits if its page is unconfirmed. It would otherwise take an error scope
/// of its own, which in a browser costs as much as copying this many words.
const MAX_UNCONFIRMED: u32 = (256 << 10) / WORD as u32;

impl Gpu {
    /// Makes sure that a write which follows can land. Call it before changing anything.
    #[inline]
    pub fn prepare_write(&mut self) -> Result<()> {
        Ok(())
    }

    /// Queues `data`, padded with zeros to the size of `target`.
    #[inline]
    pub fn write(&mut self, target: Span, data: &[u8]) {
        if target.size > 0 && !(self.waits(target) && self.uploads.stage(target, data).is_ok()) {
            self.write_past_arena(target, data);
        }
        if self.uploads.is_due(&self.transfer.capabilities.routes) {
            self.submit();
        }
    }

    /// Whether a write is worth a copy into the arena, where it can join a dispatch or its
    /// neighbours. If it would otherwise take a `write_buffer` of its own, longer ones are.
    #[inline]
    fn waits(&self, target: Span) -> bool {
        let Transfer { capabilities, staging, .. } = &self.transfer;
        let Routes { max_small_write, max_unstaged, .. } = capabilities.routes;
        if target.size <= max_small_write {
            return true;
        }
        let page = &self.pages[target.buffer];
        let can_stage = !staging.is_exhausted() && page.is_confirmed();
        let merges = || target.size <= MAX_MERGING && self.uploads.ends_at(target);
        let shares_a_scope = || {
            !page.is_confirmed()
                && target.size <= MAX_UNCONFIRMED
                && !self.uploads.exceeds_limit_with(bytes(target.size))
        };
        !can_stage && (target.size <= max_unstaged || merges() || shares_a_scope())
    }

    /// Copies a write straight to staging, or else to the queue, a piece at a time.
    fn write_past_arena(&mut self, mut target: Span, mut data: &[u8]) {
        loop {
            let (page, transfer) = (&self.pages[target.buffer], &mut self.transfer);
            let stage = || transfer.staging.write(&mut transfer.factory, data, bytes(target.size));
            let (origin, at, length) = match page.is_confirmed().then(stage).flatten() {
                Some(staged) => (Origin::Chunk(staged.chunk as u16), staged.offset, staged.length),
                None => (Origin::Queue, 0, transfer.write_piece(page, target, data)),
            };
            let size = (length / WORD) as u32;
            self.uploads.push(Span { size, ..target }, origin, (at / WORD) as u32);
            if size == target.size {
                return;
            }
            (target.offset, target.size) = (target.offset + size, target.size - size);
            data = data.get(length as usize..).unwrap_or_default();
            if self.uploads.is_due(&self.transfer.capabilities.routes) {
                self.submit();
            }
        }
    }

    /// Queues `count` zero values for `target`, and lends them out to be filled.
    pub fn write_in_place<T: Pod>(&mut self, target: Span, count: usize) -> Result<&mut [T]> {
        let is_due = self.uploads.is_due(&self.transfer.capabilities.routes);
        if is_due || self.uploads.exceeds_limit_with(bytes(target.size)) {
            self.submit();
        }
        self.uploads.stage_in_place(target, count)
    }

    /// For when the caller gets a range to record a command with.
    #[inline]
    pub fn note_binding(&self) {
        if !self.uploads.is_empty() {
            self.bound_unflushed.store(true, Ordering::Relaxed);
        }
    }

    /// For when the caller says that all is submitted. It cannot be an error, since the commands
    /// may have used none of what was written.
    pub fn warn_of_missing_flush(&mut self) {
        if *self.bound_unflushed.get_mut() && !std::mem::replace(&mut self.warned, true) {
            log::warn!("commands were submitted ahead of the heap's writes; call `flush` first");
        }
    }
}
