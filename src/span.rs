//! The unit of all offsets and sizes, and a range of a page's memory.
//!
//! Inside the crate, offsets and sizes count 4-byte words, because wgpu copies nothing smaller.
//! That way 32 bits span a page of 16 GiB.

/// The number of bytes in a word.
pub(crate) const WORD: u64 = 4;

/// Converts words to bytes.
#[inline(always)]
pub(crate) fn bytes(words: u32) -> u64 {
    u64::from(words) * WORD
}

/// A range of words in the buffer of a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The number that the backing gave to the buffer.
    pub buffer: u32,
    pub offset: u32,
    pub size: u32,
}
