//! The calls that every allocator is measured through.

use anyhow::Result;

/// The frees of this many allocate-and-free pairs wait for the end of one frame.
pub const PAIRS_PER_FRAME: usize = 256;

/// Running out of memory is a mistake in the workload, so these calls panic.
pub trait Allocator {
    type Handle;

    /// A size in bytes as `allocate` takes it. Workloads convert before the clock starts.
    fn units(&self, size: u64) -> u64 {
        size
    }

    /// An `alignment` of 0 asks for none.
    fn allocate(&mut self, units: u64, alignment: u64) -> Self::Handle;

    fn free(&mut self, handle: Self::Handle);

    fn end_frame(&mut self) {}

    /// Checks the allocator's work, given all that is live. Peers are taken on trust.
    fn verify(&self, _live: &[Self::Handle]) -> Result<()> {
        Ok(())
    }
}

/// Holds a peer's frees back until the frame ends, as any program with commands in flight must.
pub struct Deferred<A: Allocator> {
    pub inner: A,
    freed: Vec<A::Handle>,
}

impl<A: Allocator> Deferred<A> {
    pub fn new(inner: A) -> Self {
        Self { inner, freed: Vec::with_capacity(PAIRS_PER_FRAME) }
    }
}

impl<A: Allocator> Allocator for Deferred<A> {
    type Handle = A::Handle;

    fn units(&self, size: u64) -> u64 {
        self.inner.units(size)
    }

    #[inline(always)]
    fn allocate(&mut self, units: u64, alignment: u64) -> A::Handle {
        self.inner.allocate(units, alignment)
    }

    #[inline(always)]
    fn free(&mut self, handle: A::Handle) {
        self.freed.push(handle);
    }

    fn end_frame(&mut self) {
        for handle in self.freed.drain(..) {
            self.inner.free(handle);
        }
    }
}

/// Frees `handles` and ends the frame. VMA must be empty before it is dropped.
pub fn free_all<A: Allocator>(allocator: &mut A, handles: impl IntoIterator<Item = A::Handle>) {
    for handle in handles {
        allocator.free(handle);
    }
    allocator.end_frame();
}
