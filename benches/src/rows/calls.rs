//! Every other call of `Heap`, among a usual number of allocations and among ten times as many.
//!
//! Only a call that visits every allocation should take longer in the larger heap, apart from
//! what the cache explains.

use std::hint::black_box;

use anyhow::{Result, ensure};
use wgpu_heap::{
    Allocation, AllocationDescriptor, Error, Heap, HeapDescriptor, Pool, PoolDescriptor, wgpu,
};

use super::encoding;
use crate::allocators::PAIRS_PER_FRAME;
use crate::bench::Bench;
use crate::device::{Gpu, USAGE};
use crate::measure::{Contender, race, time_each};
use crate::report::{Line, Report};
use crate::sizes::{Draws, KIB, MIB, Sizes};

const LARGEST: u64 = 4 * KIB;
const BUDGET: u64 = 512 * MIB;
static BYTES: [u8; LARGEST as usize] = [1; _];

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let gpu = &bench.gpus[0];
    let usual = bench.scaled(10_000, 20);
    let mut time = |name: &str, calls: usize, call: fn(&mut Fixture, Step) -> Result<()>| {
        let calls = bench.scaled(calls, calls.min(4));
        let contender = |live| Fixture::new(bench, gpu, live).map(|f| f.contender(calls, call));
        let times = race(bench.rounds, &mut [contender(usual)?, contender(10 * usual)?])?;
        let line = Line::new(format!("{name}, {} live", 10 * usual), times[1]);
        report.add(line.over(&format!("{usual} live"), times[0]));
        anyhow::Ok(())
    };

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
    time("read and wait", 100, |f, step| keep(f.heap.read(f.live[step.index], ..)?.wait()?))?;

    time("idle flush", 1_000, |f, _| keep(f.heap.flush()))?;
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
    time("refused allocation, repeated", 1_000, |f, _| f.be_refused())?;
    time("replace, then a refused allocation", 3, |f, step| {
        f.heap.replace(f.live[step.index], step.bytes())?;
        f.be_refused()
    })?;
    encoding::run(bench, report)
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
}

impl<'a> Fixture<'a> {
    fn new(bench: &Bench, gpu: &'a Gpu, count: usize) -> Result<Self> {
        let descriptor = HeapDescriptor { budget: Some(BUDGET), ..Default::default() };
        let mut heap = Heap::new(&gpu.adapter, &gpu.device, &gpu.queue, &descriptor);
        let usage = USAGE | wgpu::BufferUsages::STORAGE;
        let pool = heap.create_pool(&PoolDescriptor { usage, ..Default::default() })?;
        let mut draws = Draws::new(Sizes::Between(64, LARGEST), bench.random());
        let allocate = |_| heap.allocate_init(pool, &BYTES[..draws.size() as usize]);
        let mut live = (0..2 * count).map(allocate).collect::<Result<Vec<_>, _>>()?;
        draws.random.shuffle(&mut live);
        live.drain(count..).try_for_each(|allocation| heap.free(allocation))?;
        heap.end_frame();
        gpu.wait()?;
        Ok(Self { gpu, heap, pool, live, draws })
    }

    /// The time of a call includes whatever it leaves for the GPU to do.
    fn contender(
        mut self,
        calls: usize,
        call: fn(&mut Fixture, Step) -> Result<()>,
    ) -> Contender<'a> {
        Box::new(move || {
            let step = |number| {
                let index = self.draws.random.usize(..self.live.len());
                Step { number, index, size: self.draws.size() }
            };
            let steps: Vec<Step> = (0..calls).map(step).collect();
            time_each(calls, || {
                steps.iter().try_for_each(|&step| call(&mut self, step))?;
                self.heap.end_frame();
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
        keep((step.number + 1).is_multiple_of(PAIRS_PER_FRAME).then(|| self.heap.end_frame()))
    }

    fn be_refused(&mut self) -> Result<()> {
        let outcome = self.heap.allocate(self.pool, BUDGET - 4 * KIB);
        ensure!(matches!(outcome, Err(Error::OutOfBudget { .. })), "not refused: {outcome:?}");
        Ok(())
    }
}
