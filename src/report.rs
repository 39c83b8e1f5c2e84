//! What frames, moves and defragmentation report.

use crate::{Allocation, PageId};

/// What has happened since the last report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameReport {
    /// The pages that were destroyed. Drop the bind groups made from them.
    pub destroyed_pages: Vec<PageId>,
    /// The allocations whose page WebGPU failed to create after `allocate` had returned. They give
    /// [`Error::PageFailed`](crate::Error) until they are freed.
    pub failed_allocations: Vec<Allocation>,
    /// The bytes of the writes that were still waiting when a frame ended. They came after that
    /// frame's last `flush` or `submit`, so its commands did not see them.
    pub late_bytes: u64,
}

/// One allocation's change of place or size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// What moved. The handle itself is unchanged.
    pub allocation: Allocation,
    /// Its tag.
    pub tag: u64,
    /// Its size in bytes before the change.
    pub size: u64,
    /// Its size in bytes now. Only `resize` and `replace` make this differ.
    pub new_size: u64,
    /// The page that it was in.
    pub old_page: PageId,
    /// Its byte offset there.
    pub old_offset: u64,
    /// The page that it is in now.
    pub new_page: PageId,
    /// Its byte offset there.
    pub new_offset: u64,
    /// It moved without its contents, and is now as if newly allocated.
    pub volatile: bool,
}

/// The outcome of a call that may move allocations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MoveReport {
    /// Each live allocation whose place or size has changed since the last such list, once, with
    /// its latest change. In a `Heap` that includes what you gave to `replace`.
    ///
    /// In a `VirtualHeap` each entry is a copy for you to make, so `replace` adds none. Copying in
    /// this order is safe, if each copy allows for overlap as `memmove` does.
    pub moves: Vec<Move>,
    /// What else has happened since the last report.
    pub frame: FrameReport,
    /// The pages that `defragment` had to leave, in the pools on which it has just finished.
    pub left: Vec<Leftover>,
}

/// What a whole defragmentation did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DefragmentationReport {
    /// The number of passes.
    pub passes: u64,
    /// The bytes copied. Volatile allocations add none.
    pub bytes_moved: u64,
    /// The number of moves.
    pub allocations_moved: u64,
    /// The bytes of the pages that it emptied or found empty, less those of pages that it created.
    pub bytes_released: u64,
    /// The pages that it would have emptied, shrunk or compacted, but could not.
    pub left: Vec<Leftover>,
}

/// A page that defragmentation had to leave as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leftover {
    /// The page.
    pub page: PageId,
    /// Why.
    pub reason: LeftoverReason,
}

/// Why defragmentation left a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeftoverReason {
    /// It holds a pinned allocation.
    Pinned,
    /// It holds an allocation that went through `Heap::binding` or `Heap::locate`, whose result you
    /// may have kept. Look such allocations up through `Cached` instead, or give the pool
    /// [`Rebinding::Manual`](crate::Rebinding).
    Bound,
    /// One of its allocations, or a swap of the page for a smaller one, exceeds the pass limit.
    PassLimit,
    /// Its contents fit nowhere else, within the budget and with this strategy.
    NoRoom,
    /// New allocations needed it, or the process was cancelled.
    InUse,
    /// The device could not create the scratch buffer or the smaller page that was needed.
    OutOfMemory,
}
