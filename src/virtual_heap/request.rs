//! From descriptors to checked rules and shapes.

use super::blocks::{Block, State, WORD, bytes};
use crate::error::require;
use crate::{AllocationDescriptor, Error, PoolDescriptor, Result, Reuse};

/// The largest page: sizes in words fit 32 bits.
pub(crate) const MAX_PAGE_BYTES: u64 = (16 << 30) - MAX_GRANULE;
/// The largest page that a pool picks for allocations to share.
pub(super) const MAX_SHARED_PAGE_BYTES: u64 = 64 << 20;
/// The largest alignment, stride, and common multiple of the two.
const MAX_STEP: u64 = 1 << 31;
/// The largest alignment that sizes are rounded up to, which is the largest that wgpu asks for.
pub(super) const MAX_GRANULE: u64 = 256;

use crate::backing::PageLimits;

/// A pool's settings, checked. Sizes are in bytes.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub label: Option<String>,
    pub alignment: u64,
    pub stride: u64,
    /// Those two, worked out once.
    spacing: Spacing,
    /// Every offset and block size is a multiple of this, so the pool's own alignment leaves no
    /// slivers between blocks and costs no search.
    pub granule: u64,
    pub page_size: Option<u64>,
    pub max_pages: Option<u32>,
    /// The largest page that the device and the budget allow.
    pub max_page_size: u64,
    pub padded: bool,
    pub zeroed: bool,
    pub immediate: bool,
}

impl Rules {
    pub fn new(pool: &PoolDescriptor, limits: PageLimits, budget: u64) -> Result<Self> {
        check_alignment(pool.alignment)?;
        let alignment = match pool.alignment {
            0 => limits.default_alignment,
            alignment => alignment,
        };
        let alignment = alignment.max(WORD);
        require(pool.max_pages != Some(0), "max_pages", 0, "be at least 1")?;

        let page_alignment = 1 << pool.page_size.unwrap_or(0).trailing_zeros().min(63);
        let granule = alignment.min(MAX_GRANULE).min(page_alignment.max(WORD));
        let max_page_size = limits.max_size.min(MAX_PAGE_BYTES).min(budget) / granule * granule;
        let immediate = pool.reuse == Reuse::Immediate;
        let mut rules = Self {
            label: pool.label.map(str::to_owned),
            alignment,
            stride: pool.stride,
            spacing: Spacing::default(),
            granule,
            page_size: None,
            max_pages: pool.max_pages,
            max_page_size,
            padded: limits.padded,
            zeroed: pool.zeroed && !immediate,
            immediate,
        };
        rules.spacing = rules.spacing(0, 0)?;
        let largest = rules.fitted(MAX_SHARED_PAGE_BYTES).min(max_page_size);
        if let Some(size) = pool.page_size.or(pool.max_pages.map(|_| largest)) {
            rules.check_page_size(size)?;
            rules.page_size = Some(size);
        }
        Ok(rules)
    }

    pub fn check_page_size(&self, size: u64) -> Result<()> {
        let requirement = match self.granule {
            WORD => "be a positive multiple of 4",
            _ => "be a positive multiple of the pool's alignment",
        };
        require(size > 0 && size.is_multiple_of(self.granule), "page_size", size, requirement)?;
        if size > self.max_page_size {
            return Err(Error::TooLarge { requested: size, limit: self.max_page_size });
        }
        Ok(())
    }

    pub fn is_one_page(&self) -> bool {
        self.max_pages == Some(1)
    }

    /// A round page size, reduced to leave room for wgpu's padding where driver blocks matter.
    pub fn fitted(&self, size: u64) -> u64 {
        match self.padded && size >= 4 << 20 {
            true => size - MAX_GRANULE,
            false => size,
        }
    }

    #[inline(always)]
    pub(super) fn request(&self, descriptor: &AllocationDescriptor) -> Result<Request> {
        let mut size = descriptor.size;
        if let Some(contents) = descriptor.contents {
            let length = contents.len() as u64;
            size = if size == 0 { length } else { size };
            require(length <= size, "size", size, "be at least the length of the contents")?;
        }
        // An empty allocation takes a granule, so that it has a place like any other.
        if size.max(1) > self.max_page_size {
            return Err(Error::TooLarge { requested: size, limit: self.max_page_size });
        }
        let block_bytes = (size.max(1) + self.granule - 1) & !(self.granule - 1);

        let spacing = match (descriptor.alignment, descriptor.stride) {
            (0, 0) => self.spacing,
            (alignment, 0) if alignment == self.alignment => self.spacing,
            (alignment, stride) => self.spacing(alignment, stride)?,
        };

        let flag = |on: bool, flag: u32| u32::from(on) * flag;
        let flags = flag(descriptor.pinned, Traits::PINNED)
            + flag(descriptor.volatile, Traits::VOLATILE)
            + flag(descriptor.dedicated, Traits::DEDICATED)
            + flag(descriptor.tag != 0, Traits::TAGGED);
        let padding = (block_bytes - size) as u32;
        let Spacing { step, traits } = spacing;
        Ok(Request {
            size,
            shape: Shape { size: (block_bytes / WORD) as u32, step },
            traits: Traits {
                bits: traits.bits + flags + (padding << Traits::PADDING_SHIFT),
                ..traits
            },
        })
    }

    #[inline]
    fn spacing(&self, alignment: u64, stride: u64) -> Result<Spacing> {
        check_alignment(alignment)?;
        let alignment = alignment.max(self.alignment);
        let stride = if stride == 0 { self.stride } else { stride };
        let valid =
            stride == 0 || stride <= MAX_STEP && common_multiple(alignment, stride) <= MAX_STEP;
        let requirement = "have a common multiple with the alignment of at most 2^31";
        require(valid, "stride", stride, requirement)?;
        let bits = alignment.trailing_zeros() << Traits::ALIGNMENT_SHIFT;
        let traits = Traits { bits, stride: stride as u32 };
        Ok(Spacing { step: self.step(alignment, stride), traits })
    }

    /// The shape that a live block needs wherever it goes.
    #[inline]
    pub(super) fn shape_of(&self, block: &Block) -> Shape {
        let traits = Traits::of(block);
        Shape { size: block.size, step: self.step(traits.alignment(), traits.stride.into()) }
    }

    /// See [`Shape::step`].
    #[inline]
    fn step(&self, alignment: u64, stride: u64) -> u32 {
        match common_multiple(alignment, stride) {
            multiple if multiple == self.granule => 1,
            multiple => (multiple / WORD) as u32,
        }
    }
}

/// An alignment and a stride, as a request holds them.
#[derive(Clone, Copy, Debug, Default)]
struct Spacing {
    step: u32,
    traits: Traits,
}

#[inline]
fn check_alignment(alignment: u64) -> Result<()> {
    let valid = alignment & alignment.wrapping_sub(1) == 0 && alignment <= MAX_STEP;
    require(valid, "alignment", alignment, "be a power of two up to 2^31, or 0")
}

/// The least common multiple of a power of two and a stride.
#[inline]
fn common_multiple(alignment: u64, stride: u64) -> u64 {
    match stride {
        0 => alignment,
        _ => stride << alignment.trailing_zeros().saturating_sub(stride.trailing_zeros()),
    }
}

/// A checked allocation request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub shape: Shape,
    pub traits: Traits,
    /// The bytes asked for.
    pub size: u64,
}

impl Request {
    /// Puts together a request that was passed in two parts, which fit registers.
    #[inline]
    pub fn new(shape: Shape, traits: Traits) -> Self {
        Self { shape, traits, size: bytes(shape.size) - traits.padding() }
    }
}

/// What a block needs of a hole, in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub size: u32,
    /// The offset is a multiple of this. It is 1 if every offset in the pool will do.
    pub step: u32,
}

impl Shape {
    /// The words to skip from `offset` to the first one that will do.
    #[inline]
    pub fn gap(self, offset: u32) -> u32 {
        match self.step {
            1 => 0,
            step if step & (step - 1) == 0 => offset.wrapping_neg() & (step - 1),
            step => offset.checked_sub(1).map_or(0, |before| step - 1 - before % step),
        }
    }

    #[inline]
    pub fn fits(self, hole: &Block) -> bool {
        u64::from(self.size) + u64::from(self.gap(hole.offset)) <= u64::from(hole.size)
    }
}

/// What a live block remembers of its request, packed into the two links that it does not use.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traits {
    bits: u32,
    /// In bytes, or 0.
    pub stride: u32,
}

impl Traits {
    pub const PINNED: u32 = 1;
    pub const VOLATILE: u32 = 2;
    pub const DEDICATED: u32 = 4;
    pub const TAGGED: u32 = 8;
    /// The stride is the size of the element type of the data, and follows it in `replace`.
    pub const INFERRED_STRIDE: u32 = 16;
    const ALIGNMENT_SHIFT: u32 = 8;
    const PADDING_SHIFT: u32 = 16;

    #[inline]
    pub fn of(block: &Block) -> Self {
        Self { bits: block.previous, stride: block.next }
    }

    #[inline]
    pub fn store(self, block: &mut Block) {
        (block.previous, block.next) = (self.bits, self.stride);
    }

    #[inline]
    pub fn has(self, flag: u32) -> bool {
        self.bits & flag != 0
    }

    #[inline]
    pub fn set(&mut self, flag: u32, on: bool) {
        self.bits = (self.bits & !flag) + u32::from(on) * flag;
    }

    #[inline]
    pub fn alignment(self) -> u64 {
        1 << (self.bits >> Self::ALIGNMENT_SHIFT) as u8
    }

    /// The bytes by which the block exceeds the request.
    #[inline]
    pub fn padding(self) -> u64 {
        (self.bits >> Self::PADDING_SHIFT).into()
    }
}

impl Block {
    /// Returns the stamp of the allocation that the block now is.
    #[inline(always)]
    pub fn make_live(&mut self, traits: Traits) -> u32 {
        self.set_state(State::Live);
        traits.store(self);
        self.stamp
    }

    /// The bytes that were asked for. Only for a live block.
    #[inline]
    pub fn requested(&self) -> u64 {
        bytes(self.size) - Traits::of(self).padding()
    }

    /// Whether a live block has a flag of [`Traits`].
    #[inline]
    pub fn has(&self, flag: u32) -> bool {
        Traits::of(self).has(flag)
    }
}
