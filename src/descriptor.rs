//! The settings of heaps, pools, allocations and defragmentation.

use crate::Pool;

/// Settings of a whole heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapDescriptor {
    /// The most bytes that all pages together may take. By default there is no limit.
    ///
    /// Set one on GL, whose drivers do not report that memory has run out.
    pub budget: Option<u64>,
    /// Uploads flush themselves, at the latest, when more bytes than this are waiting. The default
    /// is 4 MiB. In a browser they do so by 3 MiB in any case, which is faster there.
    ///
    /// Staging buffers take at most twice this, plus 9 MiB.
    pub max_pending_upload_bytes: u64,
}

impl Default for HeapDescriptor {
    fn default() -> Self {
        Self { budget: None, max_pending_upload_bytes: 4 << 20 }
    }
}

/// When a freed range may be handed out again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reuse {
    /// After the next `end_frame`, so a free is safe for commands already recorded.
    #[default]
    AfterFrame,
    /// At once, for intermediates that only the GPU writes. Such a pool refuses heap writes,
    /// promises no zeros, and needs its commands submitted in the order they were recorded.
    Immediate,
}

/// Who keeps bind groups and offsets right when `defragment` would move an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rebinding {
    /// The heap does. You may keep whatever `binding` and `locate` return, so `defragment` leaves
    /// an allocation in place once it has gone through either. What you look up through `Cached`,
    /// `Table`, `DrawList` or `slice` can still move.
    #[default]
    Automatic,
    /// You do, by following the pool's epoch or the reported moves. Everything that is not pinned
    /// can move.
    Manual,
}

/// Settings of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolDescriptor<'a> {
    /// Names the pool in logs, snapshots and graphics debuggers.
    pub label: Option<&'a str>,
    /// How the pool's buffers are used. `COPY_SRC | COPY_DST`, the default, is always added, and
    /// `MAP_*` is refused. [`VirtualHeap`](crate::VirtualHeap) ignores it.
    #[cfg(feature = "gpu")]
    pub usage: crate::wgpu::BufferUsages,
    /// Every offset is a multiple of this power of two. 0 means what the device needs for the
    /// pool's usage: to bind a range, and with `COPY_SRC` or `COPY_DST` to copy it to or from any
    /// texture. Offsets are always multiples of 4.
    pub alignment: u64,
    /// The stride of allocations that name none. 0 means none.
    pub stride: u64,
    /// The exact size of every page, a multiple of 4; only a larger allocation then gets a buffer
    /// of its own. By default, pages grow from 256 KiB to 64 MiB, or to a 32nd of the budget.
    pub page_size: Option<u64>,
    /// The most pages that the pool may have. With this set, pages are 64 MiB unless `page_size`
    /// says otherwise, or half of the budget that the other such pools leave, if that is less.
    /// `Some(1)` keeps everything in one buffer, which stays while the pool is empty, and which
    /// `resize_pool` can resize.
    pub max_pages: Option<u32>,
    /// The part of the heap's budget that is kept for this pool, and that no other can take. With a
    /// fixed page size it is rounded up to whole pages. It takes no memory until the pool needs it.
    pub min_bytes: u64,
    /// Whether a new allocation reads as zeros, which is the default. Without it, an allocation
    /// starts with whatever an earlier one of the pool left there.
    pub zeroed: bool,
    /// When freed ranges are reused.
    pub reuse: Reuse,
    /// Who keeps bind groups and offsets right after a move. A [`VirtualHeap`](crate::VirtualHeap)
    /// always leaves that to you.
    pub rebinding: Rebinding,
    /// The size of the binding with which you reach this pool's allocations by dynamic offsets, or
    /// 0 if you do not. Each page's buffer is longer by this much, so that the binding fits at the
    /// offset of any allocation. The extra bytes count against the budget.
    pub dynamic_binding_size: u64,
}

impl Default for PoolDescriptor<'_> {
    fn default() -> Self {
        Self {
            label: None,
            #[cfg(feature = "gpu")]
            usage: crate::wgpu::BufferUsages::COPY_SRC | crate::wgpu::BufferUsages::COPY_DST,
            alignment: 0,
            stride: 0,
            page_size: None,
            max_pages: None,
            min_bytes: 0,
            zeroed: true,
            reuse: Reuse::AfterFrame,
            rebinding: Rebinding::Automatic,
            dynamic_binding_size: 0,
        }
    }
}

/// Settings of one allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AllocationDescriptor<'a> {
    /// The size in bytes. 0 together with `contents` means their length.
    pub size: u64,
    /// The offset is a multiple of this power of two, as well as of the pool's alignment.
    pub alignment: u64,
    /// The offset is also a multiple of this, which may be any number, such as a vertex size of
    /// 36. 0 means the pool's stride.
    pub stride: u64,
    /// Any number of yours. It comes back in each [`Move`](crate::Move) and in snapshots.
    pub tag: u64,
    /// It never moves: defragmentation leaves it, and a call that would move it is refused.
    pub pinned: bool,
    /// Its contents need not survive: it moves without a copy, and is then as if newly allocated.
    pub volatile: bool,
    /// It gets a buffer of its own, which defragmentation leaves alone.
    pub dedicated: bool,
    /// The bytes that it starts with, uploaded like a `write`.
    /// [`VirtualHeap`](crate::VirtualHeap) uses only their length.
    pub contents: Option<&'a [u8]>,
}

/// How hard defragmentation tries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DefragmentationStrategy {
    /// Empties pages into existing holes. Each allocation moves at most once.
    Fast,
    /// Also compacts inside pages where that frees a page or joins badly splintered space, and
    /// swaps a mostly empty page for a smaller one.
    #[default]
    Balanced,
    /// Packs as tightly as it can, and leaves each page's free space in one piece.
    Full,
}

/// Settings of a defragmentation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DefragmentationDescriptor {
    /// How hard it tries.
    pub strategy: DefragmentationStrategy,
    /// No pass copies more bytes than this, so a larger allocation stays where it is.
    ///
    /// 0, the default, sets no limit. `defragment` then paces itself, at about 4 MiB a step. It
    /// goes beyond that only for one larger allocation.
    pub max_bytes_to_move: u64,
    /// No pass moves more allocations than this.
    ///
    /// 0, the default, sets no limit. `defragment` then paces itself, at about 1,024 a step.
    pub max_allocations_to_move: u32,
    /// The only pool to work on. By default, all are.
    pub pool: Option<Pool>,
}
