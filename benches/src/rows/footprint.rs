//! Row D: the most memory that a trace reserves, with no defragmentation.

use anyhow::Result;
use wgpu_heap::{PoolDescriptor, Reuse};

use crate::allocators::{Allocator, Ours, Vma};
use crate::bench::Bench;
use crate::measure::Figure;
use crate::report::{Line, Report, Target};
use crate::sizes::MIB;
use crate::traces::{NO_TRACES, Trace};

const ON_LARGE_TRACES: Target = Target::AtMost(1.1);

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    if bench.inputs.traces.is_empty() {
        report.add(Line::not_measured("traces", NO_TRACES).target(ON_LARGE_TRACES));
    }
    let pool = PoolDescriptor { reuse: Reuse::Immediate, ..Default::default() };
    for trace in &bench.inputs.traces {
        let ours = Ours::on_offsets(&pool)?;
        let ours = peak(trace, ours, |ours| Ok(ours.heap.statistics().reserved_bytes))?;
        let line = || Line::new(&trace.name, ours);
        report.add(if trace.peak_live_bytes < 3 * MIB {
            line().over("the limit", Figure::bytes(4 * MIB)).target(Target::AtMost(1.0))
        } else {
            line().over("peak live", Figure::bytes(trace.peak_live_bytes)).target(ON_LARGE_TRACES)
        });
        if let Some(vulkan) = &bench.vulkan {
            let vma = peak(trace, Vma::new(vulkan, 64 * MIB)?, Vma::reserved_bytes)?;
            report.add(line().versus("VMA, 64 MiB blocks", vma));
        }
    }
    Ok(())
}

fn peak<A: Allocator>(
    trace: &Trace,
    mut allocator: A,
    reserved_bytes: impl Fn(&A) -> Result<u64>,
) -> Result<Figure> {
    let mut peak = 0;
    trace.prepare(&allocator).run(&mut allocator, |allocator| {
        peak = peak.max(reserved_bytes(allocator)?);
        Ok(())
    })?;
    Ok(Figure::bytes(peak))
}
