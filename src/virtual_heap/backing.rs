//! What the layout asks of the memory behind it.

use crate::{Pool, Result};

/// A range of words in a backing buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub buffer: u32,
    pub offset: u32,
    pub size: u32,
}

/// The memory behind the pages. The defaults are those of having none.
///
/// Pages are created and destroyed at once. Copies and clears are only listed, and carried out
/// when the call that listed them is over: the copies first, then the clears. Copies within one
/// buffer must keep their order. No other two touch the same words.
pub(crate) trait Backing {
    /// Creates the buffer for a page, and returns a number for it. The layout adds the page only
    /// if this succeeds.
    fn create_page(&mut self, _pool: Pool, _size: u64) -> Result<u32> {
        Ok(0)
    }

    fn destroy_page(&mut self, _buffer: u32) {}

    /// Whether the buffer is known to exist. Nothing is moved into or out of one that may not.
    fn is_confirmed(&self, _buffer: u32) -> bool {
        true
    }

    /// Gets ready for copies within `buffer`. Returns false if that is not confirmed yet.
    fn prepare_bounce(&mut self, _buffer: u32) -> Result<bool> {
        Ok(true)
    }

    fn copy(&mut self, _from: Span, _to: Span) {}

    fn clear(&mut self, _span: Span) {}
}

/// The backing of a heap of offsets alone.
pub(super) struct Unbacked;

impl Backing for Unbacked {}
