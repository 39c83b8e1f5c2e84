//! How large the pages of a pool are. Sizes are in bytes.

use crate::error::require;
use crate::layout::{Page, Request, Role, Rules, Usage};
use crate::span::{WORD, bytes};
use crate::{DefragmentationStrategy as Strategy, Error, PoolDescriptor, Result};

pub(crate) const MIN_PAGE_BYTES: u64 = 256 << 10;
/// The largest page that a pool picks for allocations to share.
const MAX_SHARED_PAGE_BYTES: u64 = 64 << 20;
/// Under a budget, a shared page is at most this fraction of it, but may always be 4 KiB.
const PAGES_IN_A_BUDGET: u64 = 32;
const MIN_SHARED_LIMIT: u64 = 4 << 10;
/// The room that a large page leaves for the bytes that the backing adds to it.
const PADDING_BYTES: u64 = 256;
/// The `Full` strategy sizes its pages in these units.
const TIGHT_UNIT: u64 = 64 << 10;

#[derive(Clone)]
pub(crate) struct PageSizes {
    /// The size of every shared page, if the pool has a fixed one.
    pub fixed: Option<u64>,
    pub max_pages: Option<u32>,
    /// The largest page that allocations may share, which the budget must have room to replace.
    pub max_shared: u64,
    granularity: u64,
    max_size: u64,
    /// What a large page leaves of a round size for the bytes that are added to its buffer.
    padding: u64,
    /// The pool's totals when allocations last added a page.
    at_last_growth: Usage,
}

impl PageSizes {
    /// `unclaimed` is the part of the `budget` that pools with a page limit have not been sized for.
    pub fn new(
        pool: &PoolDescriptor,
        rules: &Rules,
        padded: bool,
        budget: u64,
        unclaimed: u64,
    ) -> Result<Self> {
        require(pool.max_pages != Some(0), "max_pages", 0, "be at least 1")?;
        let mut sizes = Self {
            fixed: None,
            max_pages: pool.max_pages,
            granularity: rules.granularity,
            max_size: 0,
            max_shared: 0,
            padding: rules.tail + if padded { PADDING_BYTES } else { 0 },
            at_last_growth: Usage::default(),
        };
        sizes.set_budget(budget, rules);
        let half = (unclaimed / 2 / rules.granularity).max(1) * rules.granularity;
        let largest = sizes.less_padding(MAX_SHARED_PAGE_BYTES).min(rules.max_size).min(half);
        sizes.fixed = pool.page_size.or(pool.max_pages.map(|_| largest));
        sizes.fixed.map_or(Ok(()), |size| sizes.check(size))?;
        Ok(sizes)
    }

    pub fn set_budget(&mut self, budget: u64, rules: &Rules) {
        self.max_size = rules.max_size;
        self.max_shared = 1 << (budget / PAGES_IN_A_BUDGET).max(MIN_SHARED_LIMIT).ilog2();
    }

    /// Whether a page stays when it is empty. The caller may have bound a pool's only one for good.
    pub fn keeps(&self, page: &Page) -> bool {
        self.is_one_page() && page.is_in_service()
    }

    /// The role of a page of `size` that takes allocations.
    pub fn role_of(&self, size: u64) -> Role {
        if self.fixed.is_none() && size > self.max_shared { Role::Large } else { Role::Open }
    }

    /// Whether an idle page waits for a request of about its size, so that no smaller allocation
    /// settles in it and keeps it alive. A pool whose load repeats would rather risk that than a new
    /// buffer, unless the page is too large to share.
    pub fn is_large(&self, page: &Page, load_repeats: bool) -> bool {
        let size = bytes(page.size);
        let is_for_one =
            size > MAX_SHARED_PAGE_BYTES / 2 && size != self.less_padding(MAX_SHARED_PAGE_BYTES);
        self.fixed.is_none()
            && page.role == Role::Open
            && (size > self.max_shared || is_for_one && !load_repeats)
    }

    /// Whether a request of `size` words may have an empty large page.
    pub fn suits(&self, page: &Page, size: u32, load_repeats: bool) -> bool {
        let takes_any = load_repeats && self.role_of(bytes(page.size)) == Role::Open;
        size <= page.size && (takes_any || size >= page.size - page.size / 16)
    }

    /// Refuses a page size that the pool cannot have.
    pub fn check(&self, size: u64) -> Result<()> {
        let requirement = match self.granularity {
            WORD => "be a positive multiple of 4",
            _ => "be a positive multiple of the pool's alignment",
        };
        require(size > 0 && size.is_multiple_of(self.granularity), "page_size", size, requirement)?;
        if size > self.max_size {
            return Err(Error::TooLarge { requested: size, limit: self.max_size });
        }
        Ok(())
    }

    pub fn is_one_page(&self) -> bool {
        self.max_pages == Some(1)
    }

    /// Reduces a round size so that the backing's padding does not spill into another driver block.
    fn less_padding(&self, size: u64) -> u64 {
        if size >= (4 << 20).max(16 * self.padding) { size - self.padding } else { size }
    }

    /// The kind of page that a request needs. A pool with a fixed size shares no other pages, as it
    /// could never replace them with smaller ones.
    pub fn role_for(&self, request: Request) -> Role {
        let oversized = self.fixed.is_some_and(|size| bytes(request.shape.size) > size);
        if oversized || request.is_dedicated() { Role::Dedicated } else { Role::Open }
    }

    /// Whether a pool that keeps `pages` pages may add one of `size`.
    pub fn may_grow(&self, size: u64, pages: impl FnOnce() -> usize) -> bool {
        let too_large = self.is_one_page() && Some(size) > self.fixed;
        !too_large && self.max_pages.is_none_or(|max| pages() < max as usize)
    }

    /// The size that the pool would like its next page to have, and the least that will do.
    /// `room` is what the allocation is expected to grow by.
    pub fn next_page(&self, request: Request, room: u64, usage: Usage) -> (u64, u64) {
        let needed = bytes(request.shape.size);
        if self.role_for(request) == Role::Dedicated {
            return (needed, needed);
        }
        if let Some(size) = self.fixed {
            return (size, size);
        }
        // While a pool is loading, growing fast keeps its buffers few, and soon makes each a whole
        // block of driver memory, the only kind that is given back. One that mostly replaces its
        // contents needs just a little more room.
        let capacity = usage.capacity * WORD;
        let allocated = usage.allocated_bytes.wrapping_sub(self.at_last_growth.allocated_bytes);
        let freed = usage.freed_bytes.wrapping_sub(self.at_last_growth.freed_bytes);
        let growth = match freed > allocated / 4 * 3 {
            true => capacity / 6,
            false => capacity.min(32 << 20).max(capacity / 2 + MIN_PAGE_BYTES),
        };
        let growth = growth.clamp(MIN_PAGE_BYTES, MAX_SHARED_PAGE_BYTES);
        let nearest_power = 1u64 << (growth + growth / 2).ilog2();
        let largest = self.max_shared.min(MAX_SHARED_PAGE_BYTES);
        if 2 * needed > largest {
            // Large pages come in 32 sizes to each power of two, so that similar requests can reuse them.
            let wanted = needed + room;
            let class =
                wanted.next_multiple_of((wanted.next_power_of_two() / 64).max(self.granularity));
            return (class.min(self.max_size), needed);
        }
        let size = nearest_power.max((2 * needed).next_power_of_two()).min(largest);
        (self.less_padding(size).min(self.max_size).max(needed), needed)
    }

    /// How much of the `available` bytes a new page may take, if the request needs less. It takes half
    /// of the `spare` ones, so that other pools still find some. When those run out, it is small
    /// against its pool, so that the pool can do without it once a little has been freed.
    pub fn share_of(&self, available: u64, spare: u64, usage: Usage) -> u64 {
        let little = self.smallest().min(usage.capacity * WORD / 8);
        (spare / 2).max(little).min(available) / self.granularity * self.granularity
    }

    /// The size to try when the device has refused a page of `size`.
    pub fn after_failure(size: u64, least: u64) -> u64 {
        least.max(MIN_PAGE_BYTES).min(size)
    }

    /// The size below which `defragment` makes no page smaller, unless the budget needs the room.
    pub fn smallest(&self) -> u64 {
        if self.fixed.is_some() { 0 } else { MIN_PAGE_BYTES.min(self.max_shared / 4) }
    }

    /// Rounds up the size of a page that `defragment` creates.
    pub fn rounded(&self, size: u64) -> u64 {
        size.next_multiple_of(self.granularity)
    }

    pub fn note_growth(&mut self, usage: Usage) {
        self.at_last_growth = usage;
    }

    /// Whether a smaller page should take this one's place.
    pub fn is_oversized(&self, page: &Page, strategy: Strategy) -> bool {
        let worthwhile = match strategy {
            Strategy::Full => bytes(page.free()) >= TIGHT_UNIT.max(bytes(page.size) / 64),
            _ => page.used <= page.size / 2 && bytes(page.size) > MIN_PAGE_BYTES,
        };
        self.fixed.is_none() && worthwhile
    }

    /// The size of a page that replaces a larger one and has to take `needed` bytes.
    pub fn smaller_page(&self, needed: u64, strategy: Strategy) -> u64 {
        if strategy == Strategy::Full {
            return needed.next_multiple_of(TIGHT_UNIT);
        }
        // Some room to spare keeps the next allocation from growing the pool again.
        let roomy = (needed + needed / 8).max(MIN_PAGE_BYTES);
        self.less_padding(roomy.next_multiple_of(roomy.next_power_of_two() / 16))
    }
}
