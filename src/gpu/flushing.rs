//! Getting writes onto the queue in time for a caller who does not flush.
//!
//! A command can use an allocation only after a look-up. So until the caller shows that it flushes,
//! a look-up sends the waiting writes. Once there has been a look-up, a write to an existing
//! allocation goes at once, since the caller may have kept what it found.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub(super) struct Flushing {
    /// Whether the caller can be expected to flush before it submits.
    is_expected: bool,
    has_flushed_in_frame: bool,
    has_written_in_frame: bool,
    /// Whether the first look-up has happened, and no write that it should send has come since.
    is_sent: AtomicBool,
    has_looked_up: AtomicBool,
}

impl Flushing {
    #[inline]
    pub fn lookup_must_send(&self) -> bool {
        !self.is_expected && !self.is_sent.load(Ordering::Acquire)
    }

    pub fn note_lookup(&self) {
        self.has_looked_up.store(true, Ordering::Relaxed);
        self.is_sent.store(true, Ordering::Release);
    }

    #[inline]
    pub fn note_write(&mut self) {
        *self.is_sent.get_mut() = false;
        self.has_written_in_frame = true;
    }

    #[inline]
    pub fn writes_go_at_once(&mut self) -> bool {
        !self.is_expected && *self.has_looked_up.get_mut()
    }

    pub fn note_flush(&mut self) {
        // Look-ups are not tracked while flushes are expected, so one has to be assumed.
        *self.has_looked_up.get_mut() = true;
        (self.is_expected, self.has_flushed_in_frame) = (true, true);
    }

    /// A caller who writes for a whole frame without a flush has stopped flushing.
    pub fn end_frame(&mut self) {
        self.is_expected &= self.has_flushed_in_frame || !self.has_written_in_frame;
        (self.has_flushed_in_frame, self.has_written_in_frame) = (false, false);
    }
}
