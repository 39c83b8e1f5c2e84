//! The limits of one pass, and its moves so far.

use crate::virtual_heap::blocks::Block;
use crate::virtual_heap::request::Traits;
use crate::{DefragmentationDescriptor, DefragmentationStrategy, Move};

/// The work of one `defragment` step where the caller sets no limit.
const PACE: Amount = Amount { bytes: 4 << 20, moves: 1024 };

/// An amount of moving.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub bytes: u64,
    pub moves: u64,
}

impl Amount {
    /// What moving a live block takes.
    #[inline]
    pub fn of(block: &Block) -> Self {
        Self { bytes: if block.has(Traits::VOLATILE) { 0 } else { block.requested() }, moves: 1 }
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

pub(super) struct Pass {
    pub strategy: DefragmentationStrategy,
    /// It is a step of `defragment`, which stops at good enough.
    pub automatic: bool,
    /// Never exceeded.
    pub limit: Amount,
    /// Exceeded only by what cannot be split: one allocation, or a swap of pages.
    pub pace: Amount,
    pub spent: Amount,
    pub moves: Vec<Move>,
}

impl Pass {
    /// A pass that does as much as its limits allow.
    pub fn new(descriptor: &DefragmentationDescriptor) -> Self {
        let or_unlimited = |limit| if limit == 0 { u64::MAX } else { limit };
        let limit = Amount {
            bytes: or_unlimited(descriptor.max_bytes_to_move),
            moves: or_unlimited(descriptor.max_allocations_to_move.into()),
        };
        Self {
            strategy: descriptor.strategy,
            automatic: false,
            limit,
            pace: limit,
            spent: Amount::default(),
            moves: Vec::new(),
        }
    }

    /// A pass that keeps to a steady pace where it has no limit.
    pub fn paced(descriptor: &DefragmentationDescriptor) -> Self {
        let mut pass = Self { automatic: true, ..Self::new(descriptor) };
        if descriptor.max_bytes_to_move == 0 {
            pass.pace.bytes = PACE.bytes;
        }
        if descriptor.max_allocations_to_move == 0 {
            pass.pace.moves = PACE.moves;
        }
        pass
    }

    /// Whether any pass with these limits could move a live block.
    #[inline]
    pub fn can_move(&self, block: &Block) -> bool {
        !block.has(Traits::PINNED) && Amount::of(block).bytes <= self.limit.bytes
    }

    /// Whether this pass has room for `amount`, which is within its limits.
    #[inline]
    pub fn admits(&self, amount: Amount) -> bool {
        self.moves.is_empty() || self.spent.plus(amount).within(self.pace)
    }

    #[inline]
    pub fn record(&mut self, amount: Amount, moved: Move) {
        self.spent = self.spent.plus(amount);
        self.moves.push(moved);
    }
}
