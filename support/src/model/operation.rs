//! The steps of a random program. Any bytes decode to valid ones, so a shorter program is valid too.

use arbitrary::Arbitrary;
use wgpu_heap::{AllocationDescriptor, DefragmentationStrategy, PoolDescriptor, Reuse};

pub const MAX_PAGE_BYTES: u64 = (16 << 30) - 256;

/// Chooses one of whatever there is at the time.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Pick(pub u16);

impl Pick {
    pub fn index(self, count: usize) -> Option<usize> {
        usize::from(self.0).checked_rem(count)
    }

    pub fn of<T: Copy>(self, items: &[T]) -> Option<T> {
        self.index(items.len()).map(|index| items[index])
    }
}

fn choose<T: Copy>(byte: u8, items: &[T]) -> T {
    items[usize::from(byte) % items.len()]
}

/// What a program starts with.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Setup {
    pub budget: Budget,
    pub first_pool: PoolSettings,
}

/// A budget of some pages of the first pool, or none.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Budget(u8);

impl Budget {
    pub fn bytes(self, scale: u64) -> Option<u64> {
        let pages = choose(self.0, &[0, 0, 0, 2, 5, 5, 12, 40]);
        (pages > 0).then(|| pages * scale + 100)
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct PoolSettings {
    alignment: u8,
    stride: u8,
    page_size: u8,
    max_pages: u8,
    reuse: u8,
    scale: u8,
    min_bytes: u8,
    dynamic_binding_size: u8,
}

impl PoolSettings {
    pub fn descriptor(self) -> PoolDescriptor<'static> {
        use Reuse::{AfterFrame, Immediate};
        let max_pages = choose(self.max_pages, &[0, 0, 0, 0, 0, 1, 1, 4]);
        PoolDescriptor {
            alignment: choose(self.alignment, &[0, 0, 0, 1, 16, 256, 1024]),
            stride: choose(self.stride, &[0, 0, 0, 0, 0, 6, 36]),
            page_size: self.page_size(),
            max_pages: (max_pages > 0).then_some(max_pages),
            reuse: choose(self.reuse, &[AfterFrame, AfterFrame, Immediate]),
            min_bytes: choose(self.min_bytes, &[0, 0, 0, 0, 0, 1, 2, 6]) * self.scale() / 2,
            dynamic_binding_size: choose(self.dynamic_binding_size, &[0, 0, 0, 0, 64, 250]),
            ..Default::default()
        }
    }

    fn page_size(self) -> Option<u64> {
        let sizes = [0, 0, 0, 0, 1024, 4096, 4100, 48_000, 1 << 20, MAX_PAGE_BYTES];
        Some(choose(self.page_size, &sizes)).filter(|&size| size > 0)
    }

    /// The size that requests to this pool are in proportion to.
    pub fn scale(self) -> u64 {
        self.page_size().unwrap_or(choose(self.scale, &[1 << 20, 1 << 20, 64 << 20]))
    }
}

/// A distribution of sizes, from tiny to twice a page.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Sizes {
    shift: u8,
    pub seed: u8,
}

impl Sizes {
    pub fn sample(self, scale: u64) -> impl Iterator<Item = u64> {
        let most = (2 * scale) >> choose(self.shift, &[0, 2, 3, 3, 4, 4, 5, 5, 6, 7, 9, 12]);
        let mut random = fastrand::Rng::with_seed(self.seed.into());
        std::iter::repeat_with(move || match (self.seed % 4, random.u16(..512)) {
            (_, 0) => u64::MAX - random.u64(..300),
            (_, 1..8) => 0,
            (0, _) => most / 2,
            _ => random.u64(..=most),
        })
    }

    pub fn first(self, scale: u64) -> u64 {
        self.sample(scale).next().expect("an endless sample")
    }
}

/// A batch of allocations.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Batch {
    count: u8,
    sizes: Sizes,
    alignment: u8,
    stride: u8,
    kind: u8,
}

impl Batch {
    pub fn descriptors(self, scale: u64) -> impl Iterator<Item = AllocationDescriptor<'static>> {
        // A crowd of small ones fills a page with more than `defragment` plans at once.
        let (count, scale) = match self.count {
            0..4 => (1500, scale / 64),
            count => (choose(count, &[1, 3, 8, 20, 40, 70]), scale),
        };
        let kind = self.kind % 12;
        (0..count).zip(self.sizes.sample(scale)).map(move |(index, size)| AllocationDescriptor {
            size,
            alignment: choose(
                self.alignment,
                &[0, 0, 0, 0, 0, 0, 0, 2, 64, 256, 256, 4096, 1 << 24],
            ),
            stride: choose(self.stride, &[0, 0, 0, 0, 0, 3, 12, 44]),
            tag: if kind.is_multiple_of(2) { 0 } else { (size ^ index).rotate_right(3) },
            pinned: kind == 1 && index % 16 == 0,
            volatile: matches!(kind, 2 | 3) && index % 2 == 0,
            dedicated: kind == 4 && index == 0,
            contents: None,
        })
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Effort {
    strategy: u8,
    bytes: u8,
    moves: u8,
    pub pool: Pick,
    scope: u8,
}

impl Effort {
    pub fn strategy(self) -> DefragmentationStrategy {
        use DefragmentationStrategy::{Balanced, Fast, Full};
        choose(self.strategy, &[Balanced, Fast, Full])
    }

    pub fn max_bytes(self, scale: u64) -> u64 {
        choose(self.bytes, &[0, 0, 0, scale, scale / 4, scale / 16])
    }

    pub fn max_moves(self) -> u32 {
        choose(self.moves, &[0, 0, 1, 3, 10])
    }

    pub fn is_for_one_pool(self) -> bool {
        self.scope % 4 == 3
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Operation {
    EndFrame,
    Allocate(Pick, Batch),
    /// Allocates, then frees a share of everything, which is what leaves work for the planner.
    Splinter(Pick, Batch, u8),
    /// Fills and thins out a pool, and repeats each larger request for as long as it is told to.
    Insist(Pick, Batch),
    /// Frees each allocation with a chance of this many 256ths.
    FreeShare(u8),
    Free(Pick),
    Replace(Pick, Sizes),
    Resize(Pick, Sizes),
    /// Resizes a pool to this many 64ths of its first page size.
    ResizePool(Pick, u8),
    SetPinned(Pick, bool),
    SetVolatile(Pick, bool),
    SetTag(Pick, u8),
    UseStaleHandle(Pick),
    CreatePool(PoolSettings),
    /// Destroys a pool, now and then after emptying it.
    DestroyPool(Pick, u8),
    SetBudget(Budget),
    Trim,
    /// Calls `defragment` for a few frames.
    Defragment(Effort, u8),
    /// Calls `defragment` until it has no more to do.
    DefragmentToRest(Effort),
    /// Starts a process and begins its first pass.
    Begin(Effort),
    /// Begins and ends passes by turns, a few times.
    Advance(u8),
    CallOutOfOrder,
    Cancel,
    /// Runs a process to its end, twice, with nothing in between.
    Settle(Effort),
    /// Runs a process to its end, allocating and freeing around every pass.
    FinishUnderChurn(Effort, Batch),
}
