//! A set of block indices that can be added to through a shared reference.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub(super) struct Bits(Vec<AtomicU64>);

impl Bits {
    /// Makes room for the indices below `count`.
    pub fn grow(&mut self, count: usize) {
        self.0.resize_with(count.div_ceil(64).max(self.0.len()), AtomicU64::default);
    }

    /// Adds an index, and returns whether it is new.
    #[inline]
    pub fn set(&self, index: u32) -> bool {
        let (word, bit) = (&self.0[index as usize / 64], 1 << (index % 64));
        // The plain load spares most calls a locked instruction.
        word.load(Relaxed) & bit == 0 && word.fetch_or(bit, Relaxed) & bit == 0
    }

    pub fn clear(&mut self, index: u32) {
        *self.0[index as usize / 64].get_mut() &= !(1 << (index % 64));
    }
}

impl Clone for Bits {
    fn clone(&self) -> Self {
        Self(self.0.iter().map(|word| word.load(Relaxed).into()).collect())
    }
}
