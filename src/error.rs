//! The one error type.

// Not exported, so that `use wgpu_heap::*` leaves the prelude's `Result` alone.
pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a call was refused. No allocation's place or contents change in a call that fails.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request can never fit, whatever is freed.
    #[error("{requested} bytes can never fit, because the limit is {limit}; split the data")]
    TooLarge {
        /// The bytes asked for.
        requested: u64,
        /// The most that the device, the budget and the pool allow.
        limit: u64,
    },

    /// The request needs a new page, and the budget has no room for one now.
    #[error(
        "{requested} bytes need a new page, but {reserved} of the budget's {budget} bytes are \
         reserved; {remedy}"
    )]
    OutOfBudget {
        /// The bytes asked for.
        requested: u64,
        /// The heap's budget.
        budget: u64,
        /// The bytes in pages now.
        reserved: u64,
        /// Freed bytes of the same pool that the next `end_frame` makes reusable.
        pending: u64,
        /// The bytes that `defragment` is sure to recover. It covers the request exactly when the
        /// remedy is [`Remedy::Later`].
        reclaimable: u64,
        /// What to do about it.
        remedy: Remedy,
    },

    /// No free range is large enough, and the pool may not have another page.
    #[error(
        "{requested} bytes fit no free range of a pool that is limited to {max_pages} page(s), \
         with {free} of {capacity} bytes unused; {remedy}"
    )]
    PoolFull {
        /// The bytes asked for.
        requested: u64,
        /// The pool's page limit.
        max_pages: u32,
        /// The size of the pool in bytes, which in a one-page pool is its page size.
        capacity: u64,
        /// The bytes of that which are free or wait for `end_frame`.
        free: u64,
        /// What to do about it, short of `resize_pool`.
        remedy: Remedy,
    },

    /// The device could not create a buffer.
    #[error("the device could not create a buffer of {requested} bytes; free memory and retry")]
    OutOfMemory {
        /// The size of the buffer.
        requested: u64,
    },

    /// A count has reached its fixed limit.
    #[error("the limit of {limit} {what} is reached")]
    LimitReached {
        /// What is counted.
        what: &'static str,
        /// The limit.
        limit: u64,
    },

    /// A descriptor field or an argument has an impossible value.
    #[error("{name} is {value}, but it must {requirement}")]
    InvalidValue {
        /// The field or argument.
        name: &'static str,
        /// Its value.
        value: u64,
        /// What it must satisfy.
        requirement: &'static str,
    },

    /// The pool's usage is impossible on this device, or does not allow the call.
    #[error("unsupported usage: {reason}")]
    UnsupportedUsage {
        /// What is not possible, and the alternative.
        reason: &'static str,
    },

    /// The allocation was freed, the slot or mesh removed, or the pool, page or table destroyed.
    #[error("the handle is stale: what it named has been freed or destroyed")]
    StaleHandle,

    /// The handle was made by another heap, or the mesh by another draw list.
    #[error("the handle belongs to another heap or draw list")]
    ForeignHandle,

    /// The device reported, after the allocation was made, that it could not create its page.
    #[error("the device failed to create this allocation's page; free it and allocate again")]
    PageFailed,

    /// A pool with live allocations cannot be destroyed.
    #[error("the pool still has {allocations} allocation(s); free them first")]
    PoolInUse {
        /// How many are live.
        allocations: u64,
    },

    /// A write or read does not lie within the allocation.
    #[error("{length} bytes at offset {offset} do not lie within the allocation's {size} bytes")]
    OutOfRange {
        /// Where the range starts.
        offset: u64,
        /// Its length.
        length: u64,
        /// The allocation's size.
        size: u64,
    },

    /// An allocation is not sure to start at a whole number of elements.
    #[error(
        "an allocation with a stride of {stride} bytes need not start at a multiple of \
         {element_size}; allocate it from a slice of that element type, or set its stride"
    )]
    WrongStride {
        /// The allocation's stride, or 0 if it has none.
        stride: u64,
        /// The size of the element type that was named.
        element_size: u64,
    },

    /// An allocation of size 0 cannot be bound.
    #[error("an allocation of 0 bytes cannot be bound; skip the draw or dispatch")]
    EmptyBinding,

    /// The call would have to move a pinned allocation.
    #[error("this would move a pinned allocation; unpin it first")]
    Pinned,

    /// A process started by `begin_defragmentation` is still running.
    #[error("a defragmentation is in progress; finish it or call cancel_defragmentation")]
    DefragmentationInProgress,

    /// A call came at the wrong point of its protocol.
    #[error("call out of order: {reason}")]
    OutOfOrder {
        /// What has to come first.
        reason: &'static str,
    },

    /// The call would have to wait for the GPU, which a browser cannot do.
    #[error("this would block, which a browser cannot do; {alternative}")]
    WouldBlock {
        /// What to do instead.
        alternative: &'static str,
    },

    /// A readback has no result.
    #[error("the readback failed: {reason}")]
    ReadbackFailed {
        /// The cause.
        reason: &'static str,
    },

    /// The arena has too little room left.
    #[error("the arena has {remaining} bytes left, not {requested}; reset it or make it larger")]
    ArenaExhausted {
        /// The bytes asked for, rounded up to 64.
        requested: usize,
        /// The bytes left.
        remaining: usize,
    },

    /// A size in bytes does not fit the address space.
    #[error("{count} elements of {element_size} bytes overflow the address space")]
    SizeOverflow {
        /// The number of elements.
        count: usize,
        /// The size of each.
        element_size: usize,
    },

    /// The operating system refused host memory.
    #[error("could not allocate {requested} bytes of host memory")]
    HostOutOfMemory {
        /// The bytes asked for.
        requested: usize,
    },
}

/// What to do about a refused call. [`Error::remedy`] gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Make the same call again after each `defragment`. The heap makes room for it, and keeps that
    /// room from other requests, so it will succeed without your freeing anything. That is, unless
    /// your other allocations meanwhile take the heap past 85% of its budget.
    Later,
    /// Free allocations of this many bytes, and then do as for [`Later`](Self::Later). For
    /// [`Error::PoolFull`] they have to be in that pool.
    Free {
        /// This much is enough, whichever allocations you choose. Less often is too.
        bytes: u64,
    },
    /// Neither waiting nor freeing helps. The call or the settings have to change.
    Never,
}

impl std::fmt::Display for Remedy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Later => write!(formatter, "try again after each defragment"),
            Self::Free { bytes } => {
                write!(formatter, "free {bytes} bytes, and try again after each defragment")
            }
            Self::Never => write!(formatter, "it can never fit with these settings"),
        }
    }
}

impl Error {
    /// What would make the same call succeed.
    ///
    /// ```
    /// use wgpu_heap::{HeapDescriptor, Remedy, VirtualHeap};
    ///
    /// let mut heap = VirtualHeap::new(&HeapDescriptor { budget: Some(8 << 20), ..Default::default() });
    /// let pool = heap.create_pool(&Default::default())?;
    /// let first = heap.allocate(pool, 6 << 20)?;
    /// heap.free(first)?;
    /// assert_eq!(heap.allocate(pool, 7 << 20).unwrap_err().remedy(), Remedy::Later);
    ///
    /// heap.defragment(&Default::default())?;
    /// heap.allocate(pool, 7 << 20)?;
    /// # Ok::<(), wgpu_heap::Error>(())
    /// ```
    pub fn remedy(&self) -> Remedy {
        match *self {
            Self::OutOfBudget { remedy, .. } | Self::PoolFull { remedy, .. } => remedy,
            Self::WouldBlock { .. } => Remedy::Later,
            // The device does not say how much it lacks, so this one is only a guess.
            Self::OutOfMemory { requested } => Remedy::Free { bytes: requested },
            _ => Remedy::Never,
        }
    }
}

/// Refuses `value` with [`Error::InvalidValue`] unless it is `valid`.
#[inline]
pub(crate) fn require(
    valid: bool,
    name: &'static str,
    value: u64,
    requirement: &'static str,
) -> Result<()> {
    if valid {
        return Ok(());
    }
    Err(Error::InvalidValue { name, value, requirement })
}
