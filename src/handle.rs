//! The names of pools, pages and allocations.

/// A set of pages with one usage. Made by `create_pool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pool(u64);

impl Pool {
    pub(crate) fn new(heap: u32, generation: u16, slot: u16) -> Self {
        Self((u64::from(heap) << 32) + (u64::from(generation) << 16) + u64::from(slot))
    }

    pub(crate) fn heap(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn generation(self) -> u16 {
        (self.0 >> 16) as u16
    }

    #[inline]
    pub(crate) fn slot(self) -> usize {
        usize::from(self.0 as u16)
    }
}

/// A range of bytes in a pool. The handle stays the same when the bytes move.
///
/// After `free`, every call given the handle returns [`Error::StaleHandle`](crate::Error).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Allocation {
    pub(crate) pool: Pool,
    /// The allocation's block in its pool.
    pub(crate) index: u32,
    /// What the block's stamp is for as long as the allocation lives.
    pub(crate) stamp: u32,
}

impl Allocation {
    /// The pool that it was allocated from.
    #[inline]
    pub fn pool(self) -> Pool {
        self.pool
    }
}

/// One buffer of a pool. An id is never used for another page, so it is a safe cache key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PageId {
    pub(crate) pool: Pool,
    pub(crate) number: u64,
}

impl PageId {
    /// The pool that it belongs to.
    pub fn pool(self) -> Pool {
        self.pool
    }

    /// The number under which a snapshot lists it. Unique within its pool.
    pub fn number(self) -> u64 {
        self.number
    }
}

/// A list on the GPU of where some allocations of one pool are, which the heap keeps right. Made by
/// [`Heap::create_table`](crate::Heap::create_table).
///
/// A shader that finds its data through a table needs no patching when that data moves.
///
/// 1. Put an allocation in with [`table_insert`](crate::Heap::table_insert), and give the slot that
///    it returns to the shader, for example as an instance index.
/// 2. In a [`Cached`](crate::Cached), bind the table with [`Lookup::table`](crate::Lookup::table),
///    and the pool's buffers with [`Lookup::pages`](crate::Lookup::pages).
/// 3. In the shader, prepend [`Table::WGSL`] and declare the table as
///    `var<storage> table: array<HeapEntry>`.
///
/// WebGL2 has no storage buffers. There, declare `var<uniform> table: array<HeapEntry, 1024>`, or
/// bind [`Lookup::table_slice`](crate::Lookup::table_slice) as a vertex buffer with one `Uint32x4`
/// for each instance, which reaches any number of slots. Both also work on every other back end.
#[cfg(feature = "gpu")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Table(
    /// The pool that the heap made to hold the entries.
    pub(crate) Pool,
);

#[cfg(feature = "gpu")]
impl Table {
    /// The WGSL declaration of an entry. A slot that is not in use is all zeros.
    pub const WGSL: &str = include_str!("../shaders/table.wgsl");
}
