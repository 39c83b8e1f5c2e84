//! Values that are built from locations, and built again when those change.

use std::cell::RefCell;
use std::fmt;
use std::num::NonZeroU64;

use crate::layout::{Block, Layout};
use crate::span::{Span, WORD};
use crate::{Allocation, Error, Heap, Location, PageId, Pool, Result, Table, wgpu};

/// A bind group, a render bundle or anything else that holds locations, kept right when they change.
///
/// 1. Make one with [`new`](Self::new) for each such value, and keep it.
/// 2. Call [`get`](Self::get) whenever you record a command with the value. Its closure builds the
///    value, and finds buffers only through the [`Lookup`] that it is given.
/// 3. The closure runs the first time, and again only when something that it looked up has changed
///    its place or size. Nothing is held in place, so `defragment` can give all memory back.
///
/// ```no_run
/// # use wgpu_heap::{Allocation, Cached, Error, Heap, wgpu};
/// # fn record(heap: &Heap, pass: &mut wgpu::ComputePass, layout: &wgpu::BindGroupLayout,
/// #     weights: Allocation, cached: &mut Cached<wgpu::BindGroup>) -> Result<(), Error> {
/// let group = cached.get(heap, |at| {
///     let entries = &[wgpu::BindGroupEntry { binding: 0, resource: at.binding(weights)? }];
///     Ok(heap.device().create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries }))
/// })?;
/// pass.set_bind_group(0, group, &[]);
/// # Ok(()) }
/// ```
///
/// It cannot see what else the closure uses. When that changes, or the closure is to look up other
/// allocations, assign a new `Cached`. For the same reason, make the bind groups of a render bundle
/// inside the bundle's closure, and do not take them from another `Cached`.
pub struct Cached<T> {
    value: Option<T>,
    /// What the closure looked up, by pool.
    pools: Vec<PoolUse>,
}

struct PoolUse {
    pool: Pool,
    /// The pool's version when `uses` were last known to hold.
    version: (u64, u32),
    uses: Vec<Use>,
}

/// One thing that a value was built from, as it was then.
enum Use {
    Allocation(Allocation, Place),
    Page(PageId),
    /// All pages of the pool.
    Pages(Vec<PageId>),
}

/// The number of an allocation's page, and its offset, size and stride.
type Place = (u64, u32, u64, u32);

fn place(layout: &Layout, block: &Block) -> Place {
    (layout.page_id(block.page).number, block.offset, block.requested(), block.attributes().stride)
}

impl<T> Cached<T> {
    /// Makes one that has no value yet.
    pub const fn new() -> Self {
        Self { value: None, pools: Vec::new() }
    }

    /// Returns the value, and builds it first if there is none or it is out of date. That costs one
    /// comparison for each pool in which nothing has moved or been freed.
    ///
    /// The result borrows the heap, so it cannot be used after a call that may make it out of date:
    ///
    /// ```compile_fail,E0502
    /// # use wgpu_heap::{Allocation, Cached, Error, Heap};
    /// # fn grow(heap: &mut Heap, cache: Allocation, cached: &mut Cached<u64>) -> Result<u64, Error> {
    /// let offset = cached.get(heap, |at| Ok(at.locate(cache)?.offset))?;
    /// heap.resize(cache, 4096)?;
    /// Ok(*offset)
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `build`, after which there is no value. It runs again when something that it looked
    /// up has been freed, so it gives [`Error::StaleHandle`] if it still needs that.
    #[inline]
    pub fn get<'value, 'heap: 'value>(
        &'value mut self,
        heap: &'heap Heap,
        build: impl FnOnce(&Lookup<'heap>) -> Result<T>,
    ) -> Result<&'value T> {
        if !self.pools.iter_mut().all(|pool| pool.still_holds(heap)) {
            self.value = None;
        }
        match &mut self.value {
            Some(value) => {
                heap.gpu().note_lookup();
                Ok(value)
            }
            missing => {
                self.pools.clear();
                let lookup = Lookup { heap, pools: RefCell::default() };
                let value = build(&lookup)?;
                self.pools = lookup.pools.into_inner();
                Ok(missing.insert(value))
            }
        }
    }
}

impl PoolUse {
    #[inline]
    fn still_holds(&mut self, heap: &Heap) -> bool {
        let Ok(layout) = heap.core.layout(self.pool) else { return false };
        self.version == layout.version() || self.check_each_use(heap, layout)
    }

    fn check_each_use(&mut self, heap: &Heap, layout: &Layout) -> bool {
        self.version = layout.version();
        self.uses.iter().all(|used| match used {
            Use::Allocation(allocation, then) => {
                layout.resolve(*allocation).is_ok_and(|block| place(layout, block) == *then)
            }
            Use::Page(page) => heap.page_index(*page).is_ok(),
            Use::Pages(then) => heap
                .core
                .pages(self.pool)
                .is_ok_and(|now| now.map(|(page, _)| page).eq(then.iter().copied())),
        })
    }
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: fmt::Debug> fmt::Debug for Cached<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Cached").field(&self.value).finish()
    }
}

/// Finds buffers for the closure of a [`Cached`], and notes what it was asked for.
///
/// Each call gives the same result and errors as its namesake on [`Heap`], but holds nothing in place.
pub struct Lookup<'heap> {
    heap: &'heap Heap,
    pools: RefCell<Vec<PoolUse>>,
}

impl<'heap> Lookup<'heap> {
    /// An allocation as a uniform or storage binding.
    pub fn binding(&self, allocation: Allocation) -> Result<wgpu::BindingResource<'heap>> {
        let (layout, block) = self.note_allocation(allocation)?;
        self.heap.binding_of(layout, block)
    }

    /// An allocation as a vertex or index buffer.
    pub fn slice(&self, allocation: Allocation) -> Result<wgpu::BufferSlice<'heap>> {
        self.note_allocation(allocation)?;
        self.heap.slice(allocation)
    }

    /// Where an allocation is.
    pub fn locate(&self, allocation: Allocation) -> Result<Location<'heap>> {
        let (layout, block) = self.note_allocation(allocation)?;
        Ok(self.heap.location_of(layout, block))
    }

    /// The buffer of a page. Moves into and out of the page do not make the value out of date.
    pub fn buffer(&self, page: PageId) -> Result<&'heap wgpu::Buffer> {
        self.note(page.pool, Use::Page(page))?;
        self.heap.buffer(page)
    }

    /// A page as a binding for dynamic offsets, with its pool's
    /// [`dynamic_binding_size`](crate::PoolDescriptor::dynamic_binding_size). It fits at the offset
    /// of any allocation in the page.
    ///
    /// # Errors
    ///
    /// [`Error::UnsupportedUsage`] if the pool has no such size or is not for uniforms or storage,
    /// and [`Error::TooLarge`] past the device's limit for a binding.
    pub fn dynamic_binding(&self, page: PageId) -> Result<wgpu::BindingResource<'heap>> {
        let buffer = self.buffer(page)?;
        let rules = &self.heap.core.layout(page.pool)?.rules;
        if rules.dynamic_binding_size == 0 {
            return Err(Error::UnsupportedUsage { reason: "the pool has no dynamic_binding_size" });
        }
        // The offsets that will be added are only as aligned as the pool is.
        let span = Span {
            buffer: 0,
            offset: (rules.granularity / WORD) as u32,
            size: (rules.tail / WORD) as u32,
        };
        let size = self.heap.gpu().binding_size(page.pool, span, rules.dynamic_binding_size)?;
        Ok(wgpu::BindingResource::Buffer(wgpu::BufferBinding {
            buffer,
            offset: 0,
            size: NonZeroU64::new(size),
        }))
    }

    /// The pages of a pool, each with its buffer. The value is built again when one comes or goes.
    pub fn pages(
        &self,
        pool: Pool,
    ) -> Result<impl Iterator<Item = (PageId, &'heap wgpu::Buffer)> + use<'heap>> {
        self.note(pool, Use::Pages(self.heap.core.pages(pool)?.map(|(page, _)| page).collect()))?;
        self.heap.pages(pool)
    }

    /// The entries of a table as a storage binding. The value is built again when the table grows.
    ///
    /// It also serves as a uniform binding while the table fits the device's limit for one. Where
    /// the device has no storage buffers, it covers only the entries within that limit.
    pub fn table(&self, table: Table) -> Result<wgpu::BindingResource<'heap>> {
        let Location { buffer, size, .. } = self.locate(self.heap.core.table_entries(table)?)?;
        let size = NonZeroU64::new(size.min(self.heap.gpu().max_table_binding()));
        Ok(wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 0, size }))
    }

    /// The entries of a table as a vertex buffer, or as the source of a copy.
    pub fn table_slice(&self, table: Table) -> Result<wgpu::BufferSlice<'heap>> {
        self.slice(self.heap.core.table_entries(table)?)
    }

    fn note_allocation(&self, allocation: Allocation) -> Result<(&'heap Layout, &'heap Block)> {
        let (layout, block) = self.heap.look_up(allocation)?;
        self.note(allocation.pool, Use::Allocation(allocation, place(layout, block)))?;
        Ok((layout, block))
    }

    fn note(&self, pool: Pool, used: Use) -> Result<()> {
        let (version, mut pools) =
            (self.heap.core.layout(pool)?.version(), self.pools.borrow_mut());
        match pools.iter_mut().find(|known| known.pool == pool) {
            Some(known) => known.uses.push(used),
            None => pools.push(PoolUse { pool, version, uses: vec![used] }),
        }
        Ok(())
    }
}

impl fmt::Debug for Lookup<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Lookup").finish_non_exhaustive()
    }
}
