//! The index of holes by size (TLSF): 32 bins to each power of two, and a bitmap of those in use.
//!
//! Each bin is a circular list through a sentinel block whose index is the bin's number. A hole can
//! therefore leave its bin without knowing which that is.

use super::block::{Block, Shape};
use super::blocks::Blocks;

const SUBDIVISION_BITS: u32 = 5;
pub(super) const BIN_COUNT: u32 = (u32::BITS << SUBDIVISION_BITS) + 1;

/// No hole has size 0, so no search looks in this bin. It holds the holes of closed pages.
pub(super) const CLOSED_BIN: u32 = 0;

#[inline(always)]
pub(super) fn bin_of(size: u32) -> u32 {
    // A bin's number is the exponent and leading mantissa bits of the size as a float, which is
    // faster than counting zeros. Each small size has a bin of its own.
    const ONE: u32 = 1023 << SUBDIVISION_BITS;
    (f64::from(size).to_bits() >> (52 - SUBDIVISION_BITS)) as u32 - (ONE - 1)
}

#[derive(Clone, Default)]
pub(super) struct Bins {
    /// One bit for each bin that has a hole. A power-of-two length spares the bounds checks.
    occupied: [u64; 32],
}

impl Bins {
    #[inline(always)]
    fn word(&mut self, bin: u32) -> &mut u64 {
        &mut self.occupied[bin as usize / 64 % 32]
    }

    #[inline(always)]
    pub fn insert(&mut self, blocks: &mut Blocks, hole: u32, bin: u32) {
        *self.word(bin) |= 1 << (bin % 64);
        link_first(blocks, bin, hole);
    }

    #[inline(always)]
    pub fn remove(&mut self, blocks: &mut Blocks, hole: u32) {
        let (previous, next) = unlink(blocks, hole);
        // Both links lead to the sentinel only if the bin is now empty.
        *self.word(previous) &= !(u64::from(previous == next) << (previous % 64));
    }

    /// The first bin from `bin` on that has a hole.
    #[inline(always)]
    pub fn occupied_from(&self, bin: u32) -> Option<u32> {
        let mut word = bin as usize / 64;
        let mut bits = self.occupied[word % 32] & (u64::MAX << (bin % 64));
        while bits == 0 {
            word += 1;
            bits = *self.occupied.get(word)?;
        }
        Some(word as u32 * 64 + bits.trailing_zeros())
    }

    /// Finds a good fit in constant time. May miss a hole that only just fits.
    #[inline(always)]
    pub fn find(&self, blocks: &Blocks, shape: Shape) -> Option<u32> {
        let bin = bin_of(shape.size);
        let close = blocks[bin].next;
        if shape.fits(&blocks[close]) {
            return Some(close);
        }
        let larger = blocks[self.occupied_from(bin + 1)?].next;
        if shape.alignment == 1 || shape.fits(&blocks[larger]) {
            return Some(larger);
        }
        let certain = bin_of(shape.size.saturating_add(shape.alignment - 1)) + 1;
        Some(blocks[self.occupied_from(certain)?].next)
    }

    /// Finds a fit, from the smallest bin up. It passes over `misfits` holes that do not fit, and
    /// after that looks only at the first hole of each bin.
    pub fn search(&self, blocks: &mut Blocks, shape: Shape, mut misfits: u32) -> Option<u32> {
        let mut bin = bin_of(shape.size);
        loop {
            bin = self.occupied_from(bin)?;
            let first = blocks[bin].next;
            let mut hole = first;
            while !shape.fits(&blocks[hole]) && misfits > 0 && blocks[hole].next != bin {
                (hole, misfits) = (blocks[hole].next, misfits - 1);
            }
            let fits = shape.fits(&blocks[hole]);
            if hole != first && (fits || misfits == 0) {
                // Rotate the list, so that the next search does not pass the same misfits.
                unlink(blocks, bin);
                link_first(blocks, blocks[hole].previous, bin);
            }
            if fits {
                return Some(hole);
            }
            bin += 1;
        }
    }
}

/// Puts `index` right after `head` in its list.
#[inline(always)]
fn link_first(blocks: &mut Blocks, head: u32, index: u32) {
    let next = std::mem::replace(&mut blocks[head].next, index);
    blocks[next].previous = index;
    let block = &mut blocks[index];
    (block.previous, block.next) = (head, next);
}

#[inline(always)]
fn unlink(blocks: &mut Blocks, index: u32) -> (u32, u32) {
    let Block { previous, next, .. } = blocks[index];
    blocks[previous].next = next;
    blocks[next].previous = previous;
    (previous, next)
}
