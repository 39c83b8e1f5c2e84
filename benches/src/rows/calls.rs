//! Every other call of `Heap`, among a usual number of allocations and among ten times as many.
//!
//! Only a call that visits every allocation should take longer in the larger heap, apart from
//! what the cache explains.

use std::hint::black_box;

use anyhow::{Result, ensure};
use wgpu_heap::{
    Allocation, AllocationDescriptor, Cached, Error, Heap, HeapDescriptor, Pool, PoolDescriptor,
    Table, wgpu,
};

use super::encoding;
use crate::allocators::PAIRS_PER_FRAME;
use crate::bench::Bench;
use crate::device::Gpu;
use crate::measure::{Contender, Figure, Unit, race, time_each};
use crate::report::{Line, Report, Target};
use crate::sizes::{Draws, KIB, MIB, Sizes};

const LARGEST: u64 = 4 * KIB;
const BUDGET: u64 = 512 * MIB;
/// The number of `Cached` values that a frame goes through.
const CACHED: usize = 1024;
static BYTES: [u8; LARGEST as usize] = [1; _];

type Call = fn(&mut Fixture, Step) -> Result<()>;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut time = |name, calls, call: Call| time_call(bench, report, name, calls, call);
    time("locate", 100_000, |f, step| keep(f.heap.locate(f.live[step.index])?))?;
    time("slice", 100_000, |f, step| keep(f.heap.slice(f.live[step.index])?))?;
    time("binding", 100_000, |f, step| keep(f.heap.binding(f.live[step.index])?))?;
    time("epoch", 100_000, |f, _| keep(f.heap.epoch(f.pool)?))?;
    time("pages", 10_000, |f, _| keep(f.heap.pages(f.pool)?.map(black_box).count()))?;
    time("set_pinned", 100_000, |f, step| keep(f.heap.set_pinned(f.live[step.index], true)?))?;

    time("allocate with zeroing, and free", 10_000, |f, step| {
        let new = f.heap.allocate(f.pool, step.size)?;
        f.swap(step, new)
    })?;
    time("allocate with mixed strides, and free", 10_000, |f, step| {
        let stride = [12, 36, 44][step.number % 3];
        let descriptor = AllocationDescriptor { size: step.size, stride, ..Default::default() };
        let new = f.heap.allocate_with(f.pool, &descriptor)?;
        f.swap(step, new)
    })?;
    time("allocate_init and free", 10_000, |f, step| {
        let new = f.heap.allocate_init(f.pool, step.bytes())?;
        f.swap(step, new)
    })?;
    time("allocate_init, own and drop", 10_000, |f, step| {
        let new = f.heap.allocate_init(f.pool, step.bytes())?;
        drop(f.heap.own(std::mem::replace(&mut f.live[step.index], new))?);
        f.pace(step)
    })?;
    time("replace", 10_000, |f, step| {
        f.heap.replace(f.live[step.index], step.bytes())?;
        f.pace(step)
    })?;
    time("write of 64 B", 10_000, |f, step| {
        f.heap.write(f.live[step.index], 0, &BYTES[..64])?;
        f.pace(step)
    })?;
    time("write_in_place of 64 B", 10_000, |f, step| {
        f.heap.write_in_place(f.live[step.index], 0, 16)?.fill(1.0_f32);
        f.pace(step)
    })?;
    time("resize", 200, |f, step| keep(f.heap.resize(f.live[step.index], step.size)?))?;
    time("resize_in and submit", 200, |f, step| {
        let mut encoder = f.gpu.encoder();
        f.heap.resize_in(&mut encoder, f.live[step.index], step.size)?;
        keep(f.heap.submit([encoder.finish()]))
    })?;
    time("table_insert and table_remove", 10_000, |f, step| {
        let table = f.table()?;
        let slot = f.heap.table_insert(table, f.live[step.index])?;
        f.heap.table_remove(table, slot)?;
        f.pace(step)
    })?;
    time("replace, with every allocation in a table", 10_000, |f, step| {
        f.table()?;
        f.heap.replace(f.live[step.index], step.bytes())?;
        f.pace(step)
    })?;
    time("create_table and destroy_table", 100, |f, _| {
        let table = f.heap.create_table(f.pool)?;
        keep(f.heap.destroy_table(table)?)
    })?;
    time("read and wait", 100, |f, step| keep(f.heap.read(f.live[step.index], ..)?.wait()?))?;

    time("idle flush", 1_000, |f, _| keep(f.heap.flush()))?;
    time("submit of an empty encoder", 1_000, |f, _| {
        keep(f.heap.submit([f.gpu.encoder().finish()]))
    })?;
    time("idle end_frame", 10_000, |f, _| keep(f.heap.end_frame()))?;
    time("idle trim", 10_000, |f, _| keep(f.heap.trim()))?;
    time("create_pool and destroy_pool", 1_000, |f, _| {
        let pool = f.heap.create_pool(&PoolDescriptor::default())?;
        keep(f.heap.destroy_pool(pool)?)
    })?;

    time("statistics", 100_000, |f, _| keep(f.heap.statistics()))?;
    time("detailed_statistics", 3, |f, _| keep(f.heap.detailed_statistics()))?;
    time("snapshot", 3, |f, _| keep(f.heap.snapshot()))?;
    time("dry run", 1, |f, _| keep(f.heap.estimate_defragmentation(&Default::default())?))?;
    time("refused allocation", 1_000, |f, _| f.be_refused())?;
    encoding::run(bench, report)
}

/// `Cached::get` has a row of its own, because a program calls it for each draw and it has a target.
pub fn run_cached(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut time = |name, call: Call| time_call(bench, report, name, 100_000, call);
    let unchanged = time("nothing changed", |f, step| f.get_cached(step.number % CACHED))?;
    time("after an unrelated move", |f, step| {
        // Each value checks its allocation once for each move, so every one of these calls does.
        if step.number.is_multiple_of(CACHED) {
            f.heap.replace(f.live[0], &BYTES[..64])?;
        }
        f.get_cached(step.number % CACHED)
    })?;
    let limit = Figure::exact(10.0, Unit::Nanoseconds);
    let line = Line::new("nothing changed", unchanged).over("the limit", limit);
    report.add(line.target(Target::AtMost(1.0)));
    Ok(())
}

/// Reports the time of a call in both heaps, and returns that in the larger one.
fn time_call(
    bench: &Bench,
    report: &mut Report,
    name: &str,
    calls: usize,
    call: Call,
) -> Result<Figure> {
    let (usual, calls) = bench.scaled((10_000, calls), (20, calls.min(4)));
    let contender =
        |live| Fixture::new(bench, &bench.gpus[0], live).map(|f| f.contender(calls, call));
    let times = race(bench.rounds, &mut [contender(usual)?, contender(10 * usual)?])?;
    let line = Line::new(format!("{name}, {} live", 10 * usual), times[1]);
    report.add(line.over(&format!("{usual} live"), times[0]));
    Ok(times[1])
}

fn keep<T>(result: T) -> Result<()> {
    black_box(result);
    Ok(())
}

/// The random choices of one call.
#[derive(Clone, Copy)]
struct Step {
    number: usize,
    index: usize,
    size: u64,
}

impl Step {
    fn bytes(self) -> &'static [u8] {
        &BYTES[..self.size as usize]
    }
}

/// A heap of which a random half has been freed.
struct Fixture<'a> {
    gpu: &'a Gpu,
    heap: Heap,
    pool: Pool,
    live: Vec<Allocation>,
    draws: Draws<'static>,
    /// The offsets of some allocations other than the first.
    cached: Vec<(Allocation, Cached<u64>)>,
    table: Option<Table>,
}

impl<'a> Fixture<'a> {
    fn new(bench: &Bench, gpu: &'a Gpu, count: usize) -> Result<Self> {
        let descriptor = HeapDescriptor { budget: Some(BUDGET), ..Default::default() };
        let mut heap = Heap::new(&gpu.adapter, &gpu.device, &gpu.queue, &descriptor);
        let usage = wgpu::BufferUsages::VERTEX | wgpu::BufferUsages::STORAGE;
        let pool = heap.create_pool(&PoolDescriptor { usage, ..Default::default() })?;
        let mut draws = Draws::new(Sizes::Between(64, LARGEST), bench.random());
        let allocate = |_| heap.allocate_init(pool, &BYTES[..draws.size() as usize]);
        let mut live = (0..2 * count).map(allocate).collect::<Result<Vec<_>, _>>()?;
        draws.random.shuffle(&mut live);
        live.drain(count..).try_for_each(|allocation| heap.free(allocation))?;
        let mut cached = Vec::new();
        for &allocation in live[1..].iter().cycle().take(CACHED) {
            let mut offset = Cached::new();
            offset.get(&heap, |at| Ok(at.locate(allocation)?.offset))?;
            cached.push((allocation, offset));
        }
        let mut fixture = Self { gpu, heap, pool, live, draws, cached, table: None };
        fixture.end_frame();
        gpu.wait()?;
        Ok(fixture)
    }

    /// The time of a call includes whatever it leaves for the GPU to do.
    fn contender(mut self, calls: usize, call: Call) -> Contender<'a> {
        Box::new(move || {
            let step = |number| {
                let index = self.draws.random.usize(..self.live.len());
                Step { number, index, size: self.draws.size() }
            };
            let steps: Vec<Step> = (0..calls).map(step).collect();
            time_each(calls, || {
                steps.iter().try_for_each(|&step| call(&mut self, step))?;
                self.end_frame();
                self.gpu.wait()
            })
        })
    }

    fn swap(&mut self, step: Step, new: Allocation) -> Result<()> {
        self.heap.free(std::mem::replace(&mut self.live[step.index], new))?;
        self.pace(step)
    }

    /// Ends a frame when it is time to.
    fn pace(&mut self, step: Step) -> Result<()> {
        keep((step.number + 1).is_multiple_of(PAIRS_PER_FRAME).then(|| self.end_frame()))
    }

    /// It flushes first, as a program does. Otherwise the heap would send each write at once.
    fn end_frame(&mut self) {
        self.heap.flush();
        self.heap.end_frame();
    }

    /// Fails if the value is built again, because its allocation has not moved.
    fn get_cached(&mut self, index: usize) -> Result<()> {
        let (allocation, offset) = &mut self.cached[index];
        let mut was_rebuilt = false;
        black_box(offset.get(&self.heap, |at| {
            was_rebuilt = true;
            Ok(at.locate(*allocation)?.offset)
        })?);
        ensure!(!was_rebuilt, "a cached value was built again for no reason");
        Ok(())
    }

    /// A table of every allocation. It is made in the first round, whose time is thrown away.
    fn table(&mut self) -> Result<Table> {
        if let Some(table) = self.table {
            return Ok(table);
        }
        let table = self.heap.create_table(self.pool)?;
        for &allocation in &self.live {
            self.heap.table_insert(table, allocation)?;
        }
        Ok(*self.table.insert(table))
    }

    fn be_refused(&mut self) -> Result<()> {
        let outcome = self.heap.allocate(self.pool, BUDGET - 4 * KIB);
        ensure!(matches!(outcome, Err(Error::OutOfBudget { .. })), "not refused: {outcome:?}");
        Ok(())
    }
}
