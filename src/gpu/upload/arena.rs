//! The host memory in which small writes wait.

use crate::arena::ALIGNMENT;
use crate::span::WORD;
use crate::{Error, Result};

const WORD_BYTES: usize = WORD as usize;

/// Words packed tightly from a 64-byte boundary on, so that adjacent writes stay adjacent.
#[derive(Default)]
pub struct Arena {
    memory: Vec<u32>,
    /// The index of the first word of `memory` that is 64-byte aligned.
    start: usize,
    used: usize,
    capacity: usize,
}

impl Arena {
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.used * WORD_BYTES
    }

    #[inline]
    pub fn capacity_bytes(&self) -> usize {
        self.capacity * WORD_BYTES
    }

    /// All words reserved since the last reset.
    #[inline]
    pub fn words(&self) -> &[u32] {
        &self.memory[self.start..][..self.used]
    }

    /// Reserves `words`, and returns their offset and their bytes, which are not zeroed.
    #[inline]
    pub fn extend(&mut self, words: u32) -> (u32, &mut [u8]) {
        let offset = self.used;
        self.used += words as usize;
        debug_assert!(self.used <= self.capacity);
        let reserved = &mut self.memory[self.start + offset..self.start + self.used];
        (offset as u32, bytemuck::cast_slice_mut(reserved))
    }

    /// Skips to the next 64-byte boundary.
    pub fn align(&mut self) {
        self.used = self.used.next_multiple_of(ALIGNMENT / WORD_BYTES);
    }

    pub fn reset(&mut self) {
        self.used = 0;
    }

    /// Moves the contents to a new block of at least `size` bytes.
    pub fn enlarge(&mut self, size: usize) -> Result<()> {
        let capacity = size.next_multiple_of(ALIGNMENT) / WORD_BYTES;
        // Zeroed memory of ordinary alignment comes from the system untouched, and so costs nothing
        // until it is used.
        let mut memory =
            bytemuck::allocation::try_zeroed_vec::<u32>(capacity + ALIGNMENT / WORD_BYTES)
                .map_err(|()| Error::HostOutOfMemory { requested: size })?;
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT / WORD_BYTES;
        memory[start..][..self.used].copy_from_slice(self.words());
        *self = Self { memory, start, used: self.used, capacity };
        Ok(())
    }
}
