//! The whole layout of a heap as plain data.

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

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
