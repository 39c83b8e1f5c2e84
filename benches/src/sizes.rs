//! The distributions that sizes are drawn from.

use fastrand::Rng;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Sizes<'a> {
    /// Log-uniform between two sizes, rounded up to 16.
    Between(u64, u64),
    /// Nine in ten are 64 to 256 B, and the rest 64 to 256 KiB.
    Bimodal,
    /// An octave that climbs from 64 B to 64 KiB and back in this many draws, so that what was
    /// freed never quite suits what comes next.
    Drifting(u64),
    /// Any one of these.
    Among(&'a [u64]),
}

/// An endless supply of sizes, and of other random choices.
pub struct Draws<'a> {
    sizes: Sizes<'a>,
    pub random: Rng,
    drawn: u64,
}

impl<'a> Draws<'a> {
    pub fn new(sizes: Sizes<'a>, random: Rng) -> Self {
        Self { sizes, random, drawn: 0 }
    }

    pub fn size(&mut self) -> u64 {
        self.drawn += 1;
        let (low, high) = match self.sizes {
            Sizes::Between(low, high) => (low as f64, high as f64),
            Sizes::Bimodal if self.random.u32(..10) > 0 => (64.0, 256.0),
            Sizes::Bimodal => (65_536.0, 262_144.0),
            Sizes::Drifting(period) => {
                let phase = (self.drawn % period) as f64 / period as f64;
                let low = 64.0 * 512_f64.powf(1.0 - (2.0 * phase - 1.0).abs());
                (low, 2.0 * low)
            }
            Sizes::Among(sizes) => return sizes[self.random.usize(..sizes.len())],
        };
        ((low * (high / low).powf(self.random.f64())) as u64).next_multiple_of(16)
    }
}
