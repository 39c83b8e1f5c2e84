//! The workload of allocating and freeing: each pair replaces a random live block by a new size.

use anyhow::Result;

use crate::allocators::{Allocator, PAIRS_PER_FRAME, free_all};
use crate::measure::{Contender, time_each};
use crate::sizes::Draws;

pub struct Churn<'a, A: Allocator> {
    allocator: A,
    live: Vec<A::Handle>,
    draws: Draws<'a>,
}

impl<'a, A: Allocator + 'a> Churn<'a, A> {
    /// Allocates `live` blocks, and replaces as many, so that the layout has aged.
    pub fn new(mut allocator: A, mut draws: Draws<'a>, live: usize) -> Result<Self> {
        let allocate = |_| allocator.allocate(allocator.units(draws.size()), 0);
        let mut churn = Self { live: (0..live).map(allocate).collect(), allocator, draws };
        churn.run(live)?;
        churn.allocator.verify(&churn.live)?;
        Ok(churn)
    }

    /// Returns the time of a pair.
    pub fn run(&mut self, pairs: usize) -> Result<f64> {
        let steps = self.draw(pairs);
        time_each(pairs, || {
            self.replace(&steps);
            Ok(())
        })
    }

    pub fn contender(mut self, pairs: usize) -> Contender<'a> {
        Box::new(move || self.run(pairs))
    }

    /// For each pair, the block to replace and its new size.
    pub fn draw(&mut self, pairs: usize) -> Vec<(u32, u32)> {
        let step = |_| {
            let index = self.draws.random.u32(..self.live.len() as u32);
            (index, self.allocator.units(self.draws.size()) as u32)
        };
        (0..pairs).map(step).collect()
    }

    #[inline(never)]
    pub fn replace(&mut self, steps: &[(u32, u32)]) {
        for frame in steps.chunks(PAIRS_PER_FRAME) {
            for &(index, units) in frame {
                let new = self.allocator.allocate(units.into(), 0);
                self.allocator.free(std::mem::replace(&mut self.live[index as usize], new));
            }
            self.allocator.end_frame();
        }
    }
}

impl<A: Allocator> Drop for Churn<'_, A> {
    fn drop(&mut self) {
        free_all(&mut self.allocator, self.live.drain(..));
    }
}
