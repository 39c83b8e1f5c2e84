//! What a transfer is made of.

use crate::gpu::pages::PageBuffer;

/// What the source offsets of a transfer refer to.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Host(&'a [u32]),
    Buffer(&'a PageBuffer),
    Zeros,
}

/// A run of words to copy or clear, laid out like the `Region` of the scatter shader.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Region {
    /// Its offset in the source.
    pub source: u32,
    /// Its offset in the buffer that is written.
    pub target: u32,
    pub size: u32,
}

impl Region {
    /// Grows by `next` if that continues it in both source and target. Returns whether it did.
    #[inline]
    pub fn absorb(&mut self, next: Self) -> bool {
        let continues =
            self.source + self.size == next.source && self.target + self.size == next.target;
        self.size += if continues { next.size } else { 0 };
        continues
    }

    /// Its words, in a source on the host.
    #[inline]
    pub fn words_in(self, source: &[u32]) -> &[u32] {
        &source[self.source as usize..][..self.size as usize]
    }
}
