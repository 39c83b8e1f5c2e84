//! What the core asks of the memory behind its pages.

use crate::span::{Span, WORD};
use crate::{Pool, Result};

/// The memory behind the pages. The default methods describe a heap that has none.
///
/// Copies and clears are only listed when they are asked for. [`submit`](Self::submit) carries them
/// out, the copies first. Copies within one buffer must keep their order, and no other two touch
/// the same words.
pub(crate) trait Backing {
    /// Whether the backing makes the copies itself. If not, the caller makes one for each move.
    const HAS_CONTENTS: bool = false;

    /// Creates the buffer for a page, and returns a number for it.
    fn create_page(&mut self, _pool: Pool, _size: u64) -> Result<u32> {
        Ok(0)
    }

    /// Destroys the buffer of a page, after the listed copies and clears. One that the caller may have
    /// recorded commands with lasts until [`destroy_deferred_pages`](Self::destroy_deferred_pages).
    fn destroy_page(&mut self, _buffer: u32) {}

    /// Tells the backing that every recorded command has been submitted.
    fn destroy_deferred_pages(&mut self) {}

    /// Whether the buffer is known to exist. Nothing is moved into or out of one that may not.
    fn is_confirmed(&self, _buffer: u32) -> bool {
        true
    }

    /// Returns the buffers that have turned out not to exist since the last call.
    fn take_failed_pages(&mut self) -> Vec<u32> {
        Vec::new()
    }

    /// Gets ready for copies within `buffer`. Returns false if they cannot be made yet.
    fn prepare_copies_within(&mut self, _buffer: u32) -> Result<bool> {
        Ok(true)
    }

    /// Lists a copy of all of `from` to the start of `to`.
    fn copy(&mut self, _from: Span, _to: Span) {}

    /// Lists a range to be filled with zeros.
    fn clear(&mut self, _span: Span) {}

    /// Makes sure that writes can land, until the next `trim` or `end_frame`.
    fn prepare_write(&mut self) -> Result<()> {
        Ok(())
    }

    /// Lists a write of `data`, padded with zeros to the size of `target`.
    fn write(&mut self, _target: Span, _data: &[u8]) {}

    /// The bytes of the writes that wait for a submit.
    fn waiting_bytes(&mut self) -> u64 {
        0
    }

    /// Submits the caller's waiting writes, then the listed copies, then the listed clears.
    fn submit(&mut self) {}

    /// Submits, and lets go of the working memory that has not been needed lately. `frame` is the
    /// number of frames that have ended, this one included.
    fn end_frame(&mut self, _frame: u64) {}

    /// Lets go of all working memory that holds nothing.
    fn trim(&mut self) {}
}

/// The backing of a heap that deals in offsets alone.
pub(crate) struct Unbacked;

impl Backing for Unbacked {}

/// What the backing allows for the pages of a pool. Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PageLimits {
    /// The alignment of a pool that names none.
    pub default_alignment: u64,
    /// The size of the largest buffer.
    pub max_size: u64,
    /// Whether wgpu adds a few bytes to each page, which would spill a power of two into the next
    /// block of driver memory.
    pub padded: bool,
}

impl PageLimits {
    pub const NONE: Self = Self { default_alignment: WORD, max_size: u64::MAX, padded: false };
}
