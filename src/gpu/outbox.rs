//! All the work that waits for the heap's next submit.

use super::moves::Moves;
use super::pages::PageBuffers;
use super::transfer::Transfer;
use super::upload::Uploads;
use crate::span::Span;

pub(super) struct Outbox {
    pub uploads: Uploads,
    pub moves: Moves,
    pub transfer: Transfer,
}

impl Outbox {
    /// Whether the waiting writes should be sent now.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.uploads.is_due(&self.transfer)
    }

    /// Adds a write, and submits if enough are waiting.
    #[inline]
    pub fn write(&mut self, target: Span, data: &[u8], pages: &PageBuffers) {
        self.uploads.write(target, data, pages, &mut self.transfer);
        if self.is_due() {
            self.submit(pages);
        }
    }

    /// Records the writes, then the copies, then the clears.
    #[inline]
    pub fn record(&mut self, pages: &PageBuffers) {
        self.uploads.record(pages, &mut self.transfer);
        self.moves.record(pages, &mut self.transfer);
    }

    pub fn submit(&mut self, pages: &PageBuffers) {
        self.record(pages);
        self.transfer.recorder.submit();
    }

    /// Lets go of the memory that holds nothing.
    pub fn trim(&mut self) {
        self.uploads.trim();
        self.transfer.trim(!self.uploads.batch.is_empty());
        self.moves = Moves::default();
    }
}
