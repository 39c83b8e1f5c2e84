//! A heap with one pool, and short ways to fill it, defragment it and look at it.

use std::ops::{Deref, DerefMut};

use wgpu_heap::DefragmentationStrategy::{Balanced, Fast, Full};
use wgpu_heap::*;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const STRATEGIES: [DefragmentationStrategy; 3] = [Fast, Balanced, Full];

pub fn sized(size: u64) -> AllocationDescriptor<'static> {
    AllocationDescriptor { size, ..Default::default() }
}

pub fn pages_of(size: u64) -> PoolDescriptor<'static> {
    PoolDescriptor { page_size: Some(size), ..Default::default() }
}

pub fn one_page_of(size: u64) -> PoolDescriptor<'static> {
    PoolDescriptor { max_pages: Some(1), ..pages_of(size) }
}

pub fn with(strategy: DefragmentationStrategy) -> DefragmentationDescriptor {
    DefragmentationDescriptor { strategy, ..Default::default() }
}

pub fn moves_a_pass(max_allocations_to_move: u32) -> DefragmentationDescriptor {
    DefragmentationDescriptor { max_allocations_to_move, ..Default::default() }
}

pub fn bytes_a_pass(max_bytes_to_move: u64) -> DefragmentationDescriptor {
    DefragmentationDescriptor { max_bytes_to_move, ..Default::default() }
}

/// A finished process.
pub struct Run {
    pub report: DefragmentationReport,
    /// The moves of each pass that had any.
    pub passes: Vec<Vec<Move>>,
}

impl Run {
    pub fn reasons(&self) -> Vec<LeftoverReason> {
        self.report.left.iter().map(|leftover| leftover.reason).collect()
    }
}

pub struct Fixture {
    heap: VirtualHeap,
    /// The pool that the calls below work on.
    pub pool: Pool,
    letters: Vec<(char, Allocation)>,
}

impl Fixture {
    pub fn new(pool: PoolDescriptor) -> Self {
        Self::with_budget(u64::MAX, pool)
    }

    pub fn with_budget(budget: u64, pool: PoolDescriptor) -> Self {
        let descriptor = HeapDescriptor { budget: Some(budget), ..Default::default() };
        let mut heap = VirtualHeap::new(&descriptor);
        Self { pool: heap.create_pool(&pool).unwrap(), heap, letters: Vec::new() }
    }

    /// A pool with the default settings.
    pub fn growing() -> Self {
        Self::new(PoolDescriptor::default())
    }

    /// A pool with the pages of a picture. Each character is a KiB: a run of one letter is an
    /// allocation, a capital one is pinned, and a dot is free.
    pub fn drawn(pages: &[&str]) -> Self {
        Self::new(pages_of(pages[0].len() as u64 * KIB)).draw(pages)
    }

    /// A heap whose budget is exactly the pages drawn.
    pub fn full(pages: &[&str]) -> Self {
        let size = pages[0].len() as u64 * KIB;
        Self::with_budget(pages.len() as u64 * size, pages_of(size)).draw(pages)
    }

    pub fn draw(mut self, pages: &[&str]) -> Self {
        let mut holes = Vec::new();
        for run in pages.iter().flat_map(|page| page.as_bytes().chunk_by(u8::eq)) {
            let allocation = self.add_with(AllocationDescriptor {
                tag: run[0].into(),
                pinned: run[0].is_ascii_uppercase(),
                ..sized(run.len() as u64 * KIB)
            });
            match run[0] {
                b'.' => holes.push(allocation),
                letter => self.letters.push((letter.into(), allocation)),
            }
        }
        self.release(&holes);
        assert_eq!(self.picture(), pages);
        self
    }

    /// The first allocation that was drawn with a letter.
    pub fn named(&self, name: char) -> Allocation {
        self.letters.iter().find(|&&(letter, _)| letter == name).unwrap().1
    }

    /// The pages as [`Self::drawn`] takes them, with `+` for untagged allocations and `-` for
    /// pending ranges.
    pub fn picture(&self) -> Vec<String> {
        self.check();
        let draw = |page: &PageSnapshot| {
            let mut cells = vec![b'.'; (page.size / KIB) as usize];
            let mut paint = |offset, size, letter| {
                cells[(offset / KIB) as usize..][..(size / KIB) as usize].fill(letter);
            };
            for &AllocationSnapshot { offset, size, tag, .. } in &page.allocations {
                paint(offset, size, if tag == 0 { b'+' } else { tag as u8 });
            }
            page.pending.iter().for_each(|&(offset, size)| paint(offset, size, b'-'));
            String::from_utf8(cells).unwrap()
        };
        self.snapshot().pools.iter().flat_map(|pool| &pool.pages).map(draw).collect()
    }

    /// Makes a new pool the one that is worked on. Returns the last one.
    pub fn switch_to(&mut self, pool: PoolDescriptor) -> Pool {
        std::mem::replace(&mut self.pool, self.heap.create_pool(&pool).unwrap())
    }

    pub fn try_add(&mut self, size: u64) -> Result<Allocation, Error> {
        self.heap.allocate(self.pool, size)
    }

    pub fn try_add_with(&mut self, descriptor: AllocationDescriptor) -> Result<Allocation, Error> {
        self.heap.allocate_with(self.pool, &descriptor)
    }

    #[track_caller]
    pub fn add(&mut self, size: u64) -> Allocation {
        self.try_add(size).unwrap()
    }

    #[track_caller]
    pub fn add_with(&mut self, descriptor: AllocationDescriptor) -> Allocation {
        self.try_add_with(descriptor).unwrap()
    }

    pub fn fill(&mut self, count: usize, size: u64) -> Vec<Allocation> {
        (0..count).map(|_| self.add(size)).collect()
    }

    /// Frees allocations, and ends the frame.
    pub fn release(&mut self, allocations: &[Allocation]) -> FrameReport {
        allocations.iter().for_each(|&allocation| self.heap.free(allocation).unwrap());
        self.heap.end_frame()
    }

    /// Releases all but one in each `group` of allocations. Returns those that stay.
    pub fn thin(&mut self, allocations: &[Allocation], group: usize) -> Vec<Allocation> {
        let freed: Vec<_> =
            allocations.chunks(group).flat_map(|group| &group[1..]).copied().collect();
        self.release(&freed);
        allocations.iter().step_by(group).copied().collect()
    }

    /// Fills pages with `count` allocations, and leaves one in each `group`.
    pub fn scatter(&mut self, count: usize, size: u64, group: usize) -> Vec<Allocation> {
        let allocations = self.fill(count, size);
        self.thin(&allocations, group)
    }

    pub fn offset(&self, allocation: Allocation) -> u64 {
        self.locate(allocation).unwrap().offset
    }

    pub fn page(&self, allocation: Allocation) -> PageId {
        self.locate(allocation).unwrap().page
    }

    pub fn locations(&self, allocations: &[Allocation]) -> Vec<VirtualLocation> {
        allocations.iter().map(|&allocation| self.locate(allocation).unwrap()).collect()
    }

    pub fn page_ids(&self) -> Vec<PageId> {
        self.pages(self.pool).unwrap().map(|(page, _)| page).collect()
    }

    pub fn page_sizes(&self) -> Vec<u64> {
        self.pages(self.pool).unwrap().map(|(_, size)| size).collect()
    }

    pub fn reserved(&self) -> u64 {
        self.statistics().reserved_bytes
    }

    /// Starts a process, and returns the moves of its first pass, which stays open.
    pub fn open_pass(&mut self, descriptor: DefragmentationDescriptor) -> Vec<Move> {
        self.begin_defragmentation(&descriptor).unwrap();
        self.begin_defragmentation_pass().unwrap().moves
    }

    pub fn run(&mut self, descriptor: DefragmentationDescriptor) -> Run {
        let first = self.open_pass(descriptor);
        let mut run = self.finish();
        run.passes.splice(..0, Some(first).filter(|moves| !moves.is_empty()));
        run
    }

    /// Ends the open pass, and runs the rest of the process.
    pub fn finish(&mut self) -> Run {
        let mut passes = Vec::new();
        while !self.end_defragmentation_pass().unwrap() {
            assert!(passes.len() < 10_000, "the process does not end");
            passes.push(self.begin_defragmentation_pass().unwrap().moves);
        }
        self.check();
        passes.retain(|moves| !moves.is_empty());
        Run { report: self.defragmentation_report().unwrap().clone(), passes }
    }

    /// Calls `defragment` until it has nothing more to do. Returns the steps that had moves.
    pub fn steps(&mut self, descriptor: DefragmentationDescriptor) -> Vec<Vec<Move>> {
        let mut steps = vec![self.defragment(&descriptor).unwrap().moves];
        while self.is_defragmenting() {
            assert!(steps.len() < 10_000, "defragment does not come to rest");
            steps.push(self.defragment(&descriptor).unwrap().moves);
        }
        self.check();
        steps.retain(|moves| !moves.is_empty());
        steps
    }

    /// Calls `defragment` for a number of frames. Returns how many allocations moved.
    pub fn idle(&mut self, frames: usize) -> usize {
        (0..frames).map(|_| self.defragment(&Default::default()).unwrap().moves.len()).sum()
    }

    /// Repeats a call after each `defragment` until it succeeds. Returns the frames that it took.
    #[track_caller]
    pub fn insist<T>(&mut self, mut call: impl FnMut(&mut Self) -> Result<T, Error>) -> usize {
        let succeeds = |_: &usize| {
            self.idle(1);
            call(self).is_ok()
        };
        (1..200).find(succeeds).expect("the call never succeeds")
    }

    /// The remedy for a request that is refused.
    #[track_caller]
    pub fn remedy(&mut self, size: u64) -> Remedy {
        self.refusal(|heap| heap.try_add(size)).remedy()
    }

    /// Checks that a call fails and changes nothing. Returns its error.
    #[track_caller]
    pub fn refusal<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T, Error>) -> Error {
        let state = |heap: &Self| (heap.snapshot(), heap.statistics(), heap.epoch(heap.pool));
        let before = state(self);
        let error = call(self).err().expect("the call succeeded");
        self.check();
        assert_eq!(state(self), before, "{error}");
        error
    }
}

impl Deref for Fixture {
    type Target = VirtualHeap;

    fn deref(&self) -> &VirtualHeap {
        &self.heap
    }
}

impl DerefMut for Fixture {
    fn deref_mut(&mut self) -> &mut VirtualHeap {
        &mut self.heap
    }
}
