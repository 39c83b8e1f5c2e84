//! The calls that only a heap with real buffers needs.

use super::VirtualHeap;
use super::backing::Backing;
use super::lifecycle::Context;
use super::pools::Pools;
use super::request::Rules;
use crate::span::Span;
use crate::{Allocation, Pool, Result};

impl VirtualHeap {
    pub(crate) fn frame(&self) -> u64 {
        self.ledger.frame
    }

    #[inline]
    pub(crate) fn rules(&self, pool: Pool) -> Result<&Rules> {
        Ok(&self.pools.get(pool)?.rules)
    }

    /// The words that an allocation occupies, padding included, and its size in bytes.
    #[inline]
    pub(crate) fn span(&self, allocation: Allocation) -> Result<(Span, u64)> {
        let pool = self.pools.get(allocation.pool)?;
        let block = pool.block(allocation)?;
        Ok((pool.span(block), block.requested()))
    }

    /// Sees to it that a new allocation reads as zeros. Returns whether that listed clears.
    #[inline(always)]
    pub(crate) fn make_zero(&mut self, backing: &mut dyn Backing, allocation: Allocation) -> bool {
        let pool = self.pools.get_mut(allocation.pool);
        pool.is_ok_and(|pool| pool.rules.zeroed && pool.make_zero(allocation.index, backing))
    }

    pub(crate) fn forget_pools(&mut self) {
        self.pools = Pools::new();
    }

    /// Removes the page of a buffer that turned out not to exist.
    pub(crate) fn fail_page(&mut self, backing: &mut dyn Backing, buffer: u32) {
        let ledger = &mut self.ledger;
        let context = &mut Context { ledger, backing };
        for pool in self.pools.iter_mut() {
            let found = pool.space.pages.iter().find(|(_, page)| page.buffer == buffer);
            if let Some((page, _)) = found {
                pool.fail_page(page, context);
            }
        }
    }
}
