//! The limits of one pass, and what it has spent.

use crate::layout::{Block, EFFORT_OF_A_CALL, Flags, Page};
use crate::{DefragmentationDescriptor, DefragmentationStrategy, LeftoverReason};

/// The work of one `defragment` call where the caller sets no limit.
const PACE: Amount = Amount { bytes: 4 << 20, moves: 1024 };

/// An amount of moving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub bytes: u64,
    pub moves: u64,
}

impl Amount {
    const UNLIMITED: Self = Self { bytes: u64::MAX, moves: u64::MAX };

    /// What moving an allocation takes.
    #[inline]
    pub fn of(block: &Block) -> Self {
        Self { bytes: if block.has(Flags::VOLATILE) { 0 } else { block.requested() }, moves: 1 }
    }

    /// The limits that a descriptor sets, and `default` where it sets none.
    fn limited(descriptor: &DefragmentationDescriptor, default: Self) -> Self {
        let or = |limit, default| if limit == 0 { default } else { limit };
        Self {
            bytes: or(descriptor.max_bytes_to_move, default.bytes),
            moves: or(descriptor.max_allocations_to_move.into(), default.moves),
        }
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, moves: self.moves + other.moves }
    }

    #[inline]
    pub fn within(self, limit: Self) -> bool {
        self.bytes <= limit.bytes && self.moves <= limit.moves
    }
}

pub(crate) struct Pass {
    pub strategy: DefragmentationStrategy,
    /// Whether it is a call of `defragment`, which stops at good enough.
    pub automatic: bool,
    /// The caller's limit, which is never exceeded.
    pub limit: Amount,
    /// What the pass aims at. Only a single allocation can exceed it.
    pub pace: Amount,
    pub spent: Amount,
    /// How many more blocks it may visit while it plans.
    pub effort: u32,
}

impl Pass {
    pub fn new(descriptor: &DefragmentationDescriptor, automatic: bool) -> Self {
        let limit = Amount::limited(descriptor, Amount::UNLIMITED);
        let pace = if automatic { Amount::limited(descriptor, PACE) } else { limit };
        // A caller who allows more moves than the usual pace allows the planning for them too.
        let steps = pace.moves.div_ceil(PACE.moves).try_into().unwrap_or(u32::MAX);
        let effort = EFFORT_OF_A_CALL.saturating_mul(steps);
        Self {
            strategy: descriptor.strategy,
            automatic,
            limit,
            pace,
            spent: Amount::default(),
            effort,
        }
    }

    /// Why no pass with these limits could move an allocation, if none could.
    #[inline]
    pub fn obstacle(&self, block: &Block) -> Option<LeftoverReason> {
        if block.has(Flags::PINNED) {
            return Some(LeftoverReason::Pinned);
        }
        if self.automatic && block.has(Flags::BOUND) {
            return Some(LeftoverReason::Bound);
        }
        (Amount::of(block).bytes > self.limit.bytes).then_some(LeftoverReason::PassLimit)
    }

    /// Why no pass of this kind could empty a page, as far as its counts tell.
    pub fn obstacle_in(&self, page: &Page) -> Option<LeftoverReason> {
        let bound = (self.automatic && page.bound > 0).then_some(LeftoverReason::Bound);
        (page.pinned > 0).then_some(LeftoverReason::Pinned).or(bound)
    }

    /// Whether the pass has done all that it may.
    pub fn is_over(&self) -> bool {
        self.effort == 0
            || self.spent.moves >= self.pace.moves
            || self.spent.bytes >= self.pace.bytes
    }

    /// Whether this pass has room for `amount`, which is within its limit.
    #[inline]
    pub fn admits(&self, amount: Amount) -> bool {
        self.spent.moves == 0 || self.spent.plus(amount).within(self.pace)
    }
}
