//! The whole layout of a heap as plain data.

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

use super::VirtualHeap;
use super::blocks::{State, bytes};
use super::pages::Role;
use super::pool::PoolState;
use super::request::Traits;

/// The layout of a heap at one moment. The `serde` feature makes it serialisable.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
#[non_exhaustive]
pub struct Snapshot {
    /// The version of the format: [`Snapshot::VERSION`] when it was taken.
    pub version: u32,
    /// Each pool.
    pub pools: Vec<PoolSnapshot>,
}

impl Snapshot {
    /// The version of the format that this release writes.
    pub const VERSION: u32 = 1;
}

/// One pool of a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
#[non_exhaustive]
pub struct PoolSnapshot {
    /// Its label.
    pub label: Option<String>,
    /// Its pages.
    pub pages: Vec<PageSnapshot>,
}

/// One page of a [`Snapshot`]. What its allocations and pending ranges do not cover is free space
/// or padding.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
#[non_exhaustive]
pub struct PageSnapshot {
    /// Its [`PageId::number`](crate::PageId::number).
    pub number: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Whether it is one allocation's own buffer, which is never shared.
    pub dedicated: bool,
    /// Its live allocations, by offset.
    pub allocations: Vec<AllocationSnapshot>,
    /// The offset and size of each freed range that waits for `end_frame`, by offset.
    pub pending: Vec<(u64, u64)>,
}

/// One allocation of a [`Snapshot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
#[non_exhaustive]
pub struct AllocationSnapshot {
    /// Its byte offset in its page.
    pub offset: u64,
    /// Its size in bytes, as requested.
    pub size: u64,
    /// Its tag.
    pub tag: u64,
    /// Whether it is pinned.
    pub pinned: bool,
    /// Whether it is volatile.
    pub volatile: bool,
}

impl PoolState {
    fn page_snapshot(&self, page: u32) -> PageSnapshot {
        let mut snapshot = PageSnapshot {
            number: self.page_id(page).number(),
            size: bytes(self.space.pages[page].size),
            dedicated: self.space.pages[page].role == Role::Dedicated,
            allocations: Vec::new(),
            pending: Vec::new(),
        };
        for (index, block) in self.space.blocks_of(page) {
            if block.is(State::Live) {
                snapshot.allocations.push(AllocationSnapshot {
                    offset: bytes(block.offset),
                    size: block.requested(),
                    tag: self.tag(index),
                    pinned: block.has(Traits::PINNED),
                    volatile: block.has(Traits::VOLATILE),
                });
            } else if block.is(State::Pending) {
                snapshot.pending.push((bytes(block.offset), bytes(block.size)));
            }
        }
        snapshot
    }
}

impl VirtualHeap {
    /// The whole layout, with labels and tags.
    pub fn snapshot(&self) -> Snapshot {
        let describe = |pool: &PoolState| PoolSnapshot {
            label: pool.rules.label.clone(),
            pages: pool.space.pages.iter().map(|(page, _)| pool.page_snapshot(page)).collect(),
        };
        Snapshot { version: Snapshot::VERSION, pools: self.pools.iter().map(describe).collect() }
    }
}
