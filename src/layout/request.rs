//! Checking the descriptors of a pool and of an allocation, and turning them into shapes.

use super::block::{Attributes, Block, Flags, Shape, common_multiple};
use crate::error::require;
use crate::span::{WORD, bytes};
use crate::{AllocationDescriptor, Error, PoolDescriptor, Result, Reuse};

/// The largest alignment that sizes are rounded up to, which is the largest that wgpu asks for.
const MAX_GRANULARITY: u64 = 256;
/// The largest page whose size in words fits 32 bits.
const MAX_PAGE_BYTES: u64 = (16 << 30) - MAX_GRANULARITY;
/// The largest alignment, stride, and common multiple of the two.
const MAX_ALIGNMENT: u64 = 1 << 31;

/// The settings of a pool that decide where its blocks may lie. Sizes are in bytes.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    alignment: u64,
    pub stride: u64,
    /// The shape's alignment and the attributes of a request that keeps the pool's defaults.
    defaults: (u32, Attributes),
    /// Every offset and block size is a multiple of this, so the pool's own alignment leaves no
    /// slivers between blocks and costs no search.
    pub granularity: u64,
    /// The size of the largest page, and so of the largest allocation.
    pub max_size: u64,
    /// The size of the largest buffer, whatever the budget.
    max_buffer_size: u64,
    /// The part of the budget that no other pool can take.
    pub min_bytes: u64,
    #[cfg(feature = "gpu")]
    pub dynamic_binding_size: u64,
    /// The bytes that each buffer has after the end of its page.
    pub tail: u64,
    /// Whether `defragment` leaves in place what the caller has looked up.
    #[cfg(feature = "gpu")]
    pub keeps_bound: bool,
    pub zeroed: bool,
    pub immediate: bool,
}

/// A checked request for an allocation. It is small enough to be passed in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub shape: Shape,
    pub attributes: Attributes,
}

impl Request {
    /// The bytes asked for.
    #[inline(always)]
    pub fn size(self) -> u64 {
        bytes(self.shape.size) - u64::from(self.attributes.padding)
    }

    #[inline(always)]
    pub fn is_dedicated(self) -> bool {
        self.attributes.flags.contains(Flags::DEDICATED)
    }
}

impl Rules {
    pub fn new(
        pool: &PoolDescriptor,
        default_alignment: u64,
        max_size: u64,
        budget: u64,
    ) -> Result<Self> {
        check_alignment(pool.alignment)?;
        let alignment = if pool.alignment == 0 { default_alignment } else { pool.alignment };
        let alignment = alignment.max(WORD);
        let page_alignment = 1 << pool.page_size.unwrap_or(0).trailing_zeros().min(63);
        let granularity = alignment.min(MAX_GRANULARITY).min(page_alignment.max(WORD));
        let max_size = max_size.min(MAX_PAGE_BYTES);
        let tail = pool.dynamic_binding_size;
        if tail > max_size.min(budget) {
            return Err(Error::TooLarge { requested: tail, limit: max_size.min(budget) });
        }
        let tail = tail.next_multiple_of(granularity);
        let immediate = pool.reuse == Reuse::Immediate;
        let mut rules = Self {
            alignment,
            stride: pool.stride,
            defaults: Default::default(),
            granularity,
            max_size: 0,
            max_buffer_size: max_size,
            min_bytes: pool.min_bytes,
            tail,
            #[cfg(feature = "gpu")]
            dynamic_binding_size: pool.dynamic_binding_size,
            #[cfg(feature = "gpu")]
            keeps_bound: pool.rebinding == crate::Rebinding::Automatic,
            zeroed: pool.zeroed && !immediate,
            immediate,
        };
        rules.defaults = rules.spacing(0, 0)?;
        rules.set_budget(budget);
        Ok(rules)
    }

    pub fn set_budget(&mut self, budget: u64) {
        let largest = self.max_buffer_size.min(budget).saturating_sub(self.tail);
        self.max_size = largest / self.granularity * self.granularity;
    }

    #[inline(always)]
    pub fn request(&self, descriptor: &AllocationDescriptor) -> Result<Request> {
        let mut size = descriptor.size;
        if let Some(contents) = descriptor.contents {
            let length = contents.len() as u64;
            size = if size == 0 { length } else { size };
            require(length <= size, "size", size, "be at least the length of the contents")?;
        }
        // An empty allocation takes the smallest block, so that it has a place like any other.
        if size.max(1) > self.max_size {
            return Err(Error::TooLarge { requested: size, limit: self.max_size });
        }
        let block_bytes = (size.max(1) + self.granularity - 1) & !(self.granularity - 1);

        let (alignment, mut attributes) = match (descriptor.alignment, descriptor.stride) {
            (0, 0) => self.defaults,
            (alignment, 0) if alignment == self.alignment => self.defaults,
            (alignment, stride) => self.spacing(alignment, stride)?,
        };
        attributes.padding = (block_bytes - size) as u16;
        attributes.flags = Flags::empty();
        attributes.flags.set(Flags::PINNED, descriptor.pinned);
        attributes.flags.set(Flags::VOLATILE, descriptor.volatile);
        attributes.flags.set(Flags::DEDICATED, descriptor.dedicated);
        Ok(Request { shape: Shape { size: (block_bytes / WORD) as u32, alignment }, attributes })
    }

    /// The request that gives an allocation another size. An `element_size` other than 0 replaces a
    /// stride that was itself inferred from one, unless the data may be the old elements in parts,
    /// as bytes are.
    pub fn resized(&self, block: &Block, size: u64, element_size: u64) -> Result<Request> {
        let old = block.attributes();
        let stride = u64::from(old.stride);
        let is_in_parts = stride.is_multiple_of(element_size) && size.is_multiple_of(stride);
        let follows = block.has(Flags::INFERRED_STRIDE) && element_size != 0 && !is_in_parts;
        let mut request = self.request(&AllocationDescriptor {
            size,
            alignment: 1 << old.alignment_log2,
            stride: if follows { element_size } else { stride },
            ..Default::default()
        })?;
        request.attributes.flags = old.flags;
        Ok(request)
    }

    /// Checks an alignment and a stride, and returns them as a shape and attributes hold them.
    #[inline]
    fn spacing(&self, alignment: u64, stride: u64) -> Result<(u32, Attributes)> {
        check_alignment(alignment)?;
        let alignment = alignment.max(self.alignment);
        let stride = if stride == 0 { self.stride } else { stride };
        let valid = stride <= MAX_ALIGNMENT && common_multiple(alignment, stride) <= MAX_ALIGNMENT;
        let requirement = "have a common multiple with the alignment of at most 2^31";
        require(valid, "stride", stride, requirement)?;
        let attributes = Attributes {
            alignment_log2: alignment.trailing_zeros() as u8,
            stride: stride as u32,
            ..Attributes::default()
        };
        Ok((self.shape_alignment(attributes), attributes))
    }

    /// The shape that an allocation needs wherever it goes.
    #[inline]
    pub fn shape_of(&self, block: &Block) -> Shape {
        Shape { size: block.size, alignment: self.shape_alignment(block.attributes()) }
    }

    #[inline]
    fn shape_alignment(&self, attributes: Attributes) -> u32 {
        match attributes.offset_multiple() {
            multiple if multiple == self.granularity => 1,
            multiple => (multiple / WORD) as u32,
        }
    }
}

#[inline]
fn check_alignment(alignment: u64) -> Result<()> {
    let valid = alignment & alignment.wrapping_sub(1) == 0 && alignment <= MAX_ALIGNMENT;
    require(valid, "alignment", alignment, "be a power of two up to 2^31, or 0")
}
