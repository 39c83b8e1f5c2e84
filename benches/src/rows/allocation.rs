//! Row A: allocating and freeing.

use anyhow::Result;
use wgpu_heap::{PoolDescriptor, Reuse};

use crate::allocators::{
    Allocator, Deferred, GpuAllocator, OffsetAllocator, Ours, Vma, VmaVirtual,
};
use crate::bench::Bench;
use crate::churn::Churn;
use crate::device::mesh_pool;
use crate::measure::{Contender, race, time_each};
use crate::report::{Line, Report, Target};
use crate::sizes::{Draws, KIB, MIB, Sizes};
use crate::traces::{NO_TRACES, Trace};

pub const CASES: [(&str, usize, Sizes); 3] = [
    ("1k live, 64 B–256 KiB", 1_000, Sizes::Between(64, 256 * KIB)),
    ("100k live, 64 B–64 KiB", 100_000, Sizes::Between(64, 64 * KIB)),
    ("1M live, 64 B–4 KiB", 1_000_000, Sizes::Between(64, 4 * KIB)),
];

const ON_TRACES: Target = Target::AtLeast(1.3);

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut product = 1.0;
    for (name, live, sizes) in CASES {
        product *= compare_churn(bench, report, name, bench.scaled(live, live / 500), sizes)?;
    }
    let mean = Line::summary("geometric mean", OffsetAllocator::NAME, product.cbrt());
    report.add(mean.target(Target::AtLeast(2.0)));

    if bench.inputs.traces.is_empty() {
        report.add(Line::not_measured("traces", NO_TRACES).target(ON_TRACES));
    }
    for trace in &bench.inputs.traces {
        compare_trace(bench, report, trace)?;
    }
    Ok(())
}

/// The pairs of one round.
pub fn pairs(bench: &Bench) -> usize {
    bench.scaled(1 << 18, 1 << 10)
}

/// Returns how many times faster than offset-allocator `VirtualHeap` is.
fn compare_churn(
    bench: &Bench,
    report: &mut Report,
    name: &str,
    live: usize,
    sizes: Sizes,
) -> Result<f64> {
    let (draws, pairs) = (|| Draws::new(sizes, bench.random()), pairs(bench));
    let ours = Ours::on_offsets(&Default::default())?;
    let mut contenders = vec![Churn::new(ours, draws(), live)?.contender(pairs)];
    for gpu in &bench.gpus {
        let ours = Ours::on_device(gpu, &PoolDescriptor { zeroed: false, ..mesh_pool() })?;
        contenders.push(Churn::new(ours, draws(), live)?.contender(pairs));
    }

    let mut peers = vec![OffsetAllocator::NAME, "VMA, virtual block"];
    let offset_allocator = Deferred::new(OffsetAllocator::new(16, live));
    contenders.push(Churn::new(offset_allocator, draws(), live)?.contender(pairs));
    contenders.push(Churn::new(Deferred::new(VmaVirtual::new()?), draws(), live)?.contender(pairs));
    if let Some(vulkan) = &bench.vulkan {
        peers.push("VMA, 256 MiB blocks");
        let vma = Deferred::new(Vma::new(vulkan, 256 * MIB)?);
        contenders.push(Churn::new(vma, draws(), live)?.contender(pairs));
        // It searches a list of holes, which would take minutes on the larger cases.
        if live <= 1_000 {
            peers.push("gpu-allocator");
            let gpu_allocator = Deferred::new(GpuAllocator::new(vulkan)?);
            contenders.push(Churn::new(gpu_allocator, draws(), live)?.contender(pairs / 16));
        }
    }

    let times = race(bench.rounds, &mut contenders)?;
    let (ours, (on_devices, theirs)) = (times[0], times[1..].split_at(bench.gpus.len()));
    for (peer, &time) in peers.into_iter().zip(theirs) {
        report.add(Line::new(name, ours).versus(peer, time));
    }
    for (gpu, &time) in bench.gpus.iter().zip(on_devices) {
        let line = Line::new(format!("{name}, Heap on {}", gpu.backend), time);
        report.add(line.over("VirtualHeap", ours).target(Target::AtMost(1.15)));
    }
    Ok(theirs[0].value / ours.value)
}

fn compare_trace(bench: &Bench, report: &mut Report, trace: &Trace) -> Result<()> {
    let peer = || OffsetAllocator::new(trace.largest_alignment.max(16), trace.most_held);
    for (reuse, name) in [(Reuse::AfterFrame, "deferred"), (Reuse::Immediate, "immediate")] {
        let ours = Ours::on_offsets(&PoolDescriptor { reuse, ..Default::default() })?;
        let theirs = match reuse {
            Reuse::AfterFrame => replaying(bench, trace, Deferred::new(peer())),
            Reuse::Immediate => replaying(bench, trace, peer()),
        };
        let times = race(bench.rounds, &mut [replaying(bench, trace, ours), theirs])?;
        let line = Line::new(format!("{}, {name} frees", trace.name), times[0]);
        report.add(line.versus(OffsetAllocator::NAME, times[1]).target(ON_TRACES));
    }
    Ok(())
}

/// Replays a trace over and over on one allocator, as a program repeats its work.
fn replaying<'a>(
    bench: &Bench,
    trace: &'a Trace,
    mut allocator: impl Allocator + 'a,
) -> Contender<'a> {
    let repeats = pairs(bench).div_ceil(trace.allocations);
    let mut replay = trace.prepare(&allocator);
    Box::new(move || {
        let time = time_each(repeats * trace.allocations, || {
            (0..repeats).try_for_each(|_| replay.run(&mut allocator, |_| Ok(())))
        });
        allocator.verify(&[])?;
        time
    })
}
