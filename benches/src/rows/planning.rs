//! Row B: the CPU time of planning.

use std::hint::black_box;

use anyhow::{Result, ensure};
use wgpu_heap::{DefragmentationDescriptor, MoveReport};

use crate::allocators::Ours;
use crate::bench::Bench;
use crate::device::mesh_pool;
use crate::fragmentation::{MESHES, Scenario};
use crate::measure::{Contender, Figure, Unit, interleave, race, time_each};
use crate::process::Process;
use crate::report::{Line, Report, Target};
use crate::sizes::MIB;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for scenario in Scenario::standard(bench) {
        compare(bench, report, &scenario, !scenario.is_large())?;
    }

    let scenario =
        Scenario { fill: bench.scaled(256, 8) * MIB, ..Scenario::new(bench, "", MESHES) };
    let mut ours = Ours::on_offsets(&Default::default())?;
    scenario.fragment(&mut ours, bench.random());
    report.add(idle_step(bench, "VirtualHeap", |limits| ours.heap.defragment(limits))?);
    for gpu in &bench.gpus {
        let mut ours = Ours::on_device(gpu, &mesh_pool())?;
        scenario.fragment(&mut ours, bench.random());
        let name = format!("Heap on {}", gpu.backend);
        report.add(idle_step(bench, &name, |limits| {
            let step = ours.heap.defragment(limits)?;
            if !step.moves.is_empty() {
                ours.heap.flush().wait()?;
            }
            Ok(step)
        })?);
    }
    Ok(())
}

/// Times a whole `Balanced` process and its worst pass against VMA's Fast mode.
pub fn compare(
    bench: &Bench,
    report: &mut Report,
    scenario: &Scenario,
    has_targets: bool,
) -> Result<()> {
    let mut contenders: Vec<Contender<Process>> =
        vec![Box::new(|| scenario.run_ours(bench.random()))];
    if let Some(vulkan) = bench.vulkan.as_ref().filter(|_| scenario.has_peer) {
        contenders.push(Box::new(|| scenario.run_vma(vulkan, bench.random())));
    }
    let samples = interleave(bench.rounds, &mut contenders)?;
    let mut add = |part: &str, factor, time: fn(&Process) -> f64| {
        let label = format!("{}, {part}", scenario.name);
        let figure = |processes: &Vec<Process>| Figure::time(processes.iter().map(time));
        let line = match samples.get(1) {
            Some(vma) => Line::new(label, figure(&samples[0])).versus("VMA Fast", figure(vma)),
            None if has_targets => Line::not_measured(label, "VMA needs a Vulkan device"),
            None => Line::new(label, figure(&samples[0])),
        };
        report.add(line.target(has_targets.then_some(Target::AtLeast(factor))));
    };
    add("whole process", 20.0, |process| process.time);
    add("worst pass", 10.0, |process| process.worst_pass);
    Ok(())
}

/// Times `defragment` on a heap with one pool, once it has nothing left to do.
fn idle_step(
    bench: &Bench,
    name: &str,
    mut defragment: impl FnMut(&DefragmentationDescriptor) -> Result<MoveReport, wgpu_heap::Error>,
) -> Result<Line> {
    let limits = DefragmentationDescriptor::default();
    for _ in 0..1_000 {
        defragment(&limits)?;
    }
    let steps = bench.scaled(20_000, 100);
    let mut step = || {
        ensure!(defragment(black_box(&limits))?.moves.is_empty(), "{name} did not come to rest");
        Ok(())
    };
    let round = || time_each(steps, || (0..steps).try_for_each(|_| step()));
    let time = race(bench.rounds, &mut [Box::new(round)])?[0];
    let line = Line::new(format!("idle step of one pool, {name}"), time);
    Ok(line.over("the limit", Figure::exact(1e3, Unit::Nanoseconds)).target(Target::AtMost(1.0)))
}
