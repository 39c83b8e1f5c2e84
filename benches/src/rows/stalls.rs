//! The slowest single call in a very large heap, and in one a tenth of its size.
//!
//! The heap is filled, loses a random three fifths at once, and then replaces a few allocations in
//! each frame while `defragment` brings the memory back. The same calls give the same layout, so a
//! call does the same work in every repeat, and its least time is free of interrupts.

use anyhow::{Context, Result, ensure};
use cpu_time::ThreadTime;
use fastrand::Rng;
use wgpu_heap::{Allocation, AllocationDescriptor, HeapDescriptor, Pool, Remedy, VirtualHeap};

use crate::bench::Bench;
use crate::measure::{Figure, Unit};
use crate::report::{Line, Report, Target};

/// A call may take this long, or twice what it takes in the smaller heap.
const LIMIT_NANOSECONDS: f64 = 1e6;
const REPLACEMENTS_PER_FRAME: usize = 50;
/// Under a budget, this many requests for an eighth of it follow the unload. They fit only once
/// `defragment` has made room.
const LARGE_REQUESTS: usize = 3;

/// Pairs of a stride and an alignment.
const PLAIN: &[(u64, u64)] = &[(0, 0)];
const MIXED: &[(u64, u64)] = &[(0, 0), (36, 0), (20, 32), (0, 256)];

struct Case {
    name: &'static str,
    pools: usize,
    shapes: &'static [(u64, u64)],
    /// The budget for each allocation, whose mean size is 288 bytes.
    budget_each: Option<u64>,
}

const CASES: [Case; 5] = [
    Case { name: "plain", pools: 1, shapes: PLAIN, budget_each: None },
    Case { name: "strides", pools: 1, shapes: MIXED, budget_each: None },
    Case { name: "1,000 pools", pools: 1000, shapes: MIXED, budget_each: None },
    Case { name: "budget", pools: 3, shapes: MIXED, budget_each: Some(420) },
    Case { name: "budget, 1,000 pools", pools: 1000, shapes: PLAIN, budget_each: Some(330) },
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Call {
    Defragment,
    Allocate,
    Refusal,
}

/// Each call of a run in order, with its nanoseconds.
type Times = Vec<(Call, u64)>;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let few = bench.scaled(100_000, 100);
    for case in &CASES {
        let (small, large) = (least_times(bench, case, few)?, least_times(bench, case, 10 * few)?);
        let calls = [(Call::Defragment, "defragment"), (Call::Allocate, "allocate")];
        for (call, name) in
            calls.into_iter().chain(case.budget_each.map(|_| (Call::Refusal, "refusal")))
        {
            let (small, large) = (slowest(&small, call)?, slowest(&large, call)?);
            let label = |count| format!("{}, {name} among {count}", case.name);
            report.add(Line::new(label(few), small));
            let limit = Figure::exact(LIMIT_NANOSECONDS.max(2.0 * small.value), Unit::Nanoseconds);
            let line = Line::new(label(10 * few), large).over("the limit", limit);
            report.add(line.target(Target::AtMost(1.0)));
        }
    }
    Ok(())
}

fn slowest(times: &Times, call: Call) -> Result<Figure> {
    let time = times.iter().filter(|one| one.0 == call).map(|one| one.1).max();
    Ok(Figure::exact(time.context("a kind of call was never made")? as f64, Unit::Nanoseconds))
}

fn least_times(bench: &Bench, case: &Case, count: usize) -> Result<Times> {
    let mut least = play(bench, case, count)?;
    for _ in 1..bench.scaled(3, 2) {
        let times = play(bench, case, count)?;
        let is_same = least.iter().map(|one| one.0).eq(times.iter().map(|one| one.0));
        ensure!(is_same, "two runs of {:?} made different calls", case.name);
        least.iter_mut().zip(times).for_each(|(least, (_, time))| least.1 = time.min(least.1));
    }
    Ok(least)
}

fn play(bench: &Bench, case: &Case, count: usize) -> Result<Times> {
    let random = &mut bench.random();
    let budget = case.budget_each.map(|each| each * count as u64);
    let mut heap = VirtualHeap::new(&HeapDescriptor { budget, ..Default::default() });
    let pools = (0..case.pools.min(count / 100)).map(|_| heap.create_pool(&Default::default()));
    let pools = pools.collect::<Result<Vec<_>, _>>()?;
    let mut timed = TimedHeap { heap, times: Times::new() };
    let draw = |random: &mut Rng| {
        let (stride, alignment) = case.shapes[random.usize(..case.shapes.len())];
        AllocationDescriptor { size: random.u64(64..512), stride, alignment, ..Default::default() }
    };

    let mut live = Vec::new();
    for &pool in pools.iter().cycle().take(count) {
        match timed.allocate(pool, &draw(random))? {
            Some(allocation) => live.push(allocation),
            None => timed.defragment()?,
        }
    }
    random.shuffle(&mut live);
    live.drain(live.len() * 2 / 5..).try_for_each(|allocation| timed.heap.free(allocation))?;

    let large =
        budget.map(|budget| AllocationDescriptor { size: budget / 8, ..Default::default() });
    let mut wanted = Vec::from_iter(large.iter().cycle().take(LARGE_REQUESTS));
    for _ in 0..bench.scaled(700, 5) {
        while let Some(request) = wanted.last()
            && timed.allocate(pools[0], request)?.is_some()
        {
            wanted.pop();
        }
        for _ in 0..REPLACEMENTS_PER_FRAME {
            let index = random.usize(..live.len());
            if let Some(new) = timed.allocate(live[index].pool(), &draw(random))? {
                timed.heap.free(std::mem::replace(&mut live[index], new))?;
            }
        }
        timed.defragment()?;
    }
    ensure!(bench.smoke || wanted.is_empty(), "a request that fits was never placed");
    Ok(timed.times)
}

/// A heap that notes the CPU time of each call.
struct TimedHeap {
    heap: VirtualHeap,
    times: Times,
}

impl TimedHeap {
    /// Gives `None` if there is no room now.
    fn allocate(
        &mut self,
        pool: Pool,
        request: &AllocationDescriptor,
    ) -> Result<Option<Allocation>> {
        let (outcome, time) = cpu_time(|| self.heap.allocate_with(pool, request));
        self.times.push((if outcome.is_ok() { Call::Allocate } else { Call::Refusal }, time));
        match outcome {
            Err(error) if error.remedy() != Remedy::Never => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn defragment(&mut self) -> Result<()> {
        let (outcome, time) = cpu_time(|| self.heap.defragment(&Default::default()));
        self.times.push((Call::Defragment, time));
        Ok(outcome.map(drop)?)
    }
}

fn cpu_time<T>(call: impl FnOnce() -> T) -> (T, u64) {
    let start = ThreadTime::now();
    (call(), start.elapsed().as_nanos() as u64)
}
