//! A heap beside what it should hold, and the checks that compare the two.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use wgpu_heap::{
    Allocation, AllocationDescriptor, Error, FrameReport, Heap, HeapDescriptor, OwnedAllocation,
    PageId, Pool, PoolDescriptor, Readback, Reuse, Table, wgpu,
};

use super::contents::{Contents, Expected};
use super::keeping::Kept;
use super::moving::Stage;
use super::script::{Conditions, Data, PoolSetup, Setup};
use crate::rig::{Region, Rig, Usages, peek};

pub struct Model<'a> {
    pub rig: &'a Rig,
    pub heap: Heap,
    pub conditions: Conditions,
    pub settings: HeapDescriptor,
    pub flushes: bool,
    pub pools: Vec<PoolModel>,
    pub live: Vec<Entry>,
    pub stale: Vec<Allocation>,
    /// Those whose owners were dropped in this frame, which the heap may not have noticed.
    pub dropped: Vec<Allocation>,
    /// Those that have writes waiting for a flush.
    pub staged: HashSet<Allocation>,
    pub stage: Stage,
    pub recording: Recording,
    /// The reads whose results are checked at the next verification.
    pub reads: Vec<(Read, Expected)>,
    /// What the next frame report has to list.
    vanished_pages: BTreeSet<PageId>,
    unreported_failures: BTreeSet<Allocation>,
    pub last_tag: u64,
}

pub struct PoolModel {
    pub id: Pool,
    pub setup: PoolSetup,
    pub usage: Usages,
    pub table: Option<Table>,
    pages: BTreeSet<PageId>,
    epoch: u64,
    /// Whether an allocation has changed its place since the last check.
    pub rearranged: bool,
}

pub struct Entry {
    pub handle: Allocation,
    pub owner: Option<OwnedAllocation>,
    pub pool: usize,
    pub settings: AllocationDescriptor<'static>,
    pub place: (PageId, u64),
    pub contents: Contents,
    /// Whether it was replaced since the last list of moves.
    pub is_replaced: bool,
    /// The ranges from which the open encoder copies its contents, each with its size.
    pub sources: Vec<(Contents, u64)>,
    pub kept: Option<Kept>,
}

/// The caller's open encoder, and what its commands will do.
#[derive(Default)]
pub struct Recording {
    encoder: Option<wgpu::CommandEncoder>,
    pub commands: Vec<(Contents, Command)>,
}

pub enum Command {
    Write(u64, Vec<u8>),
    /// A copy of this many bytes from another range.
    Copy(Contents, u64),
    Read(Read),
}

pub enum Read {
    Probe(wgpu::Buffer),
    Readback(Readback, Range<u64>),
}

impl PoolModel {
    pub fn new(rig: &Rig, heap: &mut Heap, setup: PoolSetup) -> Self {
        let PoolSetup { data, stride, page_size, max_pages, zeroed, reuse, rebinding } = setup;
        let usage = match data {
            Data::Shader => rig.shader_usage(),
            Data::Vertex => Usages::VERTEX,
            Data::Index => Usages::INDEX,
        };
        let descriptor = PoolDescriptor {
            usage,
            stride,
            page_size,
            max_pages,
            zeroed,
            reuse,
            rebinding,
            ..Default::default()
        };
        let id = heap.create_pool(&descriptor).unwrap();
        let epoch = heap.epoch(id).unwrap();
        Self { id, setup, usage, table: None, pages: BTreeSet::new(), epoch, rearranged: false }
    }

    pub fn is_immediate(&self) -> bool {
        self.setup.reuse == Reuse::Immediate
    }

    pub fn is_zeroed(&self) -> bool {
        self.setup.zeroed && !self.is_immediate()
    }
}

impl Recording {
    pub fn encoder(&mut self, rig: &Rig) -> &mut wgpu::CommandEncoder {
        self.encoder.get_or_insert_with(|| rig.encoder())
    }

    /// Carries the commands out on the host, and returns them for the device.
    fn finish(
        &mut self,
        rig: &Rig,
        reads: &mut Vec<(Read, Expected)>,
    ) -> Option<wgpu::CommandBuffer> {
        for (contents, command) in self.commands.drain(..) {
            match command {
                Command::Write(offset, data) => contents.write(offset, &data),
                Command::Copy(source, size) => contents.copy_from(&source, size),
                Command::Read(read) => reads.push((read, contents.now())),
            }
        }
        let _own = rig.unmonitored();
        self.encoder.take().map(wgpu::CommandEncoder::finish)
    }
}

impl<'a> Model<'a> {
    pub fn new(rig: &'a Rig, conditions: Conditions, setup: &Setup) -> Self {
        let mut heap = rig.heap_with(&setup.heap);
        if conditions.failing {
            // The previous run may have left one planned.
            rig.monitor().cancel_failure();
        }
        Self {
            rig,
            conditions,
            settings: setup.heap,
            flushes: setup.flushes,
            pools: setup.pools.iter().map(|&pool| PoolModel::new(rig, &mut heap, pool)).collect(),
            heap,
            live: Vec::new(),
            stale: Vec::new(),
            dropped: Vec::new(),
            staged: HashSet::new(),
            stage: Stage::Idle,
            recording: Recording::default(),
            reads: Vec::new(),
            vanished_pages: BTreeSet::new(),
            unreported_failures: BTreeSet::new(),
            last_tag: 0,
        }
    }

    pub fn confirms_late(&self) -> bool {
        self.rig.is_webgpu()
    }

    pub fn index_of(&self, allocation: Allocation) -> usize {
        self.live.iter().position(|entry| entry.handle == allocation).expect("a live allocation")
    }

    pub fn place_of(&self, allocation: Allocation) -> (PageId, u64) {
        let at = peek(&self.heap, allocation).unwrap();
        (at.page, at.offset)
    }

    /// A caller who never flushes relies on the look-up that follows.
    pub fn flush(&mut self) {
        if self.flushes {
            self.heap.flush();
        }
        self.staged.clear();
    }

    /// Submits the open encoder, if there is one, which makes it true that a frame may end.
    pub fn submit(&mut self) {
        let Some(commands) = self.recording.finish(self.rig, &mut self.reads) else { return };
        if self.flushes {
            self.heap.submit([commands]);
            self.staged.clear();
        } else {
            self.rig.queue.submit([commands]);
        }
        self.live.iter_mut().for_each(|entry| entry.sources.clear());
    }

    /// Learns which pages have failed, since using one with plain wgpu would raise an error.
    pub async fn settle(&mut self) {
        if self.conditions.failing && self.confirms_late() {
            self.heap.flush().await;
            self.flush();
            self.check();
        }
    }

    /// Panics unless the settings of the pool and the heap allow for this refusal.
    pub fn assert_may_refuse(&self, pool: usize, error: &Error) {
        let setup = self.pools[pool].setup;
        let justified = match error {
            Error::OutOfBudget { budget, .. } => self.settings.budget == Some(*budget),
            Error::PoolFull { max_pages, .. } => setup.max_pages == Some(*max_pages),
            Error::OutOfMemory { .. } => self.conditions.failing,
            _ => false,
        };
        assert!(justified, "{error}");
    }

    /// Takes in the report of a call that has ended the frame, after which nothing is unreported.
    pub fn frame_ended(&mut self, report: &FrameReport) {
        self.take_report(report);
        self.staged.clear();
        assert_eq!(self.vanished_pages.first(), None, "a page went unreported");
    }

    pub fn take_report(&mut self, report: &FrameReport) {
        self.stale.append(&mut self.dropped);
        self.free_failed();
        for page in &report.destroyed_pages {
            self.vanished_pages.remove(page);
            self.pools.iter_mut().for_each(|pool| _ = pool.pages.remove(page));
            let mut listed = self.heap.pages(page.pool()).into_iter().flatten();
            assert!(listed.all(|(other, _)| other != *page), "a destroyed page is still listed");
        }
        self.unreported_failures.retain(|failed| !report.failed_allocations.contains(failed));
        assert_eq!(self.unreported_failures.first(), None, "a failure went unreported");
    }

    /// Puts a new pool in the place of one that was destroyed.
    pub fn replace_pool(&mut self, pool: usize) {
        let new = PoolModel::new(self.rig, &mut self.heap, self.pools[pool].setup);
        let old = std::mem::replace(&mut self.pools[pool], new);
        self.vanished_pages.extend(old.pages);
        old.table.into_iter().for_each(|table| self.heap.destroy_table(table).unwrap());
    }

    fn free_failed(&mut self) {
        let may_fail = self.conditions.failing && self.confirms_late();
        self.live.retain(|&Entry { handle, .. }| {
            let failed = may_fail && peek(&self.heap, handle) == Err(Error::PageFailed);
            if failed {
                self.heap.free(handle).unwrap();
                self.unreported_failures.insert(handle);
            }
            !failed
        });
    }

    /// Everything that can be checked without the GPU.
    pub fn check(&mut self) {
        self.heap.check();
        self.free_failed();
        for Entry { handle, settings, place, .. } in &self.live {
            let at = peek(&self.heap, *handle).unwrap();
            assert_eq!((at.page, at.offset), *place, "a move went unreported");
            assert_eq!((at.size, at.stride), (settings.size, settings.stride));
            assert!(at.offset.is_multiple_of(settings.alignment.max(4)));
            assert!(at.offset.is_multiple_of(settings.stride.max(1)));
        }
        for pool in &mut self.pools {
            let pages = self.heap.pages(pool.id).unwrap().map(|(page, _)| page).collect();
            let epoch = self.heap.epoch(pool.id).unwrap();
            let changed = std::mem::take(&mut pool.rearranged) || pages != pool.pages;
            assert!(epoch >= pool.epoch + u64::from(changed), "the epoch missed a change");
            self.vanished_pages.extend(pool.pages.difference(&pages));
            (pool.pages, pool.epoch) = (pages, epoch);
        }

        let statistics = self.heap.statistics();
        if self.dropped.is_empty() {
            let live_bytes: u64 = self.live.iter().map(|entry| entry.settings.size).sum();
            let tables = self.pools.iter().filter(|pool| pool.table.is_some()).count() as u64;
            assert_eq!(statistics.allocation_count, self.live.len() as u64 + tables);
            assert_eq!(statistics.live_bytes, live_bytes + tables * (16 << 10));
        }
        assert!(statistics.reserved_bytes <= self.settings.budget.unwrap_or(u64::MAX));
        let max_staging = 2 * self.settings.max_pending_upload_bytes + (9 << 20);
        assert!(statistics.staging_bytes <= max_staging);
    }

    fn regions(&self) -> Vec<Region> {
        self.live.iter().map(|entry| Region::of(&self.heap, entry.handle)).collect()
    }

    /// Compares every byte, and leaves the encoder open.
    pub async fn verify(&mut self) {
        self.settle().await;
        self.flush();
        let (regions, reads) = (self.regions(), std::mem::take(&mut self.reads));
        compare(self.rig, self.conditions, &self.live, &regions, reads).await;
    }

    /// Drops the heap in whatever state it is, and only then submits the open encoder.
    pub async fn drop_heap_and_verify(mut self) {
        self.settle().await;
        let regions = self.regions();
        drop(self.heap);
        self.rig.queue.submit(self.recording.finish(self.rig, &mut self.reads));
        compare(self.rig, self.conditions, &self.live, &regions, self.reads).await;
    }
}

async fn compare(
    rig: &Rig,
    conditions: Conditions,
    live: &[Entry],
    regions: &[Region],
    reads: Vec<(Read, Expected)>,
) {
    let contents = rig.read(regions).await;
    rig.assert_no_errors();
    for (entry, actual) in live.iter().zip(contents) {
        entry.contents.now().assert_matches(0, &actual, &format!("{:?}", entry.settings));
    }
    for (read, expected) in reads {
        match read {
            Read::Probe(probe) => expected.assert_matches(0, &rig.map(&probe).await, "a GPU read"),
            Read::Readback(readback, range) => match readback.await {
                Err(Error::ReadbackFailed { .. }) if conditions.failing => {}
                result => {
                    let actual = result.unwrap();
                    assert_eq!(actual.len() as u64, range.end - range.start);
                    expected.assert_matches(range.start, &actual, "a readback");
                }
            },
        }
    }
}
