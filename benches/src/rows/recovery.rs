//! Row C: how much memory defragmentation returns, and how much it copies for that.

use anyhow::{Context, Result};
use wgpu_heap::wgpu::MemoryHints;
use wgpu_heap::{Allocation, DefragmentationDescriptor, DefragmentationStrategy, Heap};

use crate::allocators::{Allocator, Ours};
use crate::bench::Bench;
use crate::device::{Backend, Contents, Gpu, mesh_pool};
use crate::fragmentation::{MESHES, Scenario, defragment};
use crate::measure::Figure;
use crate::report::{Line, Report, Target};
use crate::sizes::MIB;

const WITHIN: Target = Target::AtMost(1.0);

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for scenario in Scenario::standard(bench) {
        compare_with_floors(bench, report, &scenario, true)?;
        report.add(pack_fully(bench, &scenario)?.target(WITHIN));
    }
    // GL has no allocator of its own to report on.
    let mut backends = bench.gpus.iter().map(|gpu| gpu.backend);
    let backend = backends.find(|&backend| backend != Backend::Gl).unwrap_or(Backend::Gl);
    report.add(driver_memory(bench, backend, MemoryHints::MemoryUsage)?.target(WITHIN));
    report.add(driver_memory(bench, backend, MemoryHints::default())?);
    Ok(())
}

/// Compares the result of `Balanced` with the best that there can be, and with VMA's.
pub fn compare_with_floors(
    bench: &Bench,
    report: &mut Report,
    scenario: &Scenario,
    has_targets: bool,
) -> Result<()> {
    let page_size = scenario.pool.page_size.context("the floors need pages of one size")?;
    let mut ours = Ours::on_offsets(&scenario.pool)?;
    let live = scenario.fragment(&mut ours, bench.random());
    let before = ours.heap.detailed_statistics();
    let process = defragment(&mut ours.heap, &scenario.limits)?;
    ours.verify(&live)?;

    let pages = ours.heap.statistics().page_count;
    let page_floor = before.total.live_bytes.div_ceil(page_size);
    let mut contents: Vec<u64> = before.pools[0].pages.iter().map(|p| p.1.live_bytes).collect();
    contents.sort_unstable();
    let byte_floor = contents.iter().rev().skip(pages as usize).sum();

    let line = |what, figure| Line::new(format!("{}, {what}", scenario.name), figure);
    let left = line("pages left", Figure::count(pages));
    let left = match scenario.is_large() {
        true => left.over("the floor + 1", Figure::count(page_floor + 1)),
        false => left.over("the floor", Figure::count(page_floor)),
    };
    report.add(left.target(has_targets.then_some(WITHIN)));
    let moved = || line("moved", Figure::bytes(process.bytes_moved));
    let target = has_targets.then_some(Target::AtMost(1.05));
    report.add(moved().over("the floor", Figure::bytes(byte_floor)).target(target));
    if let Some(vulkan) = bench.vulkan.as_ref().filter(|_| scenario.has_peer) {
        let vma = scenario.run_vma(vulkan, bench.random())?;
        report.add(moved().versus("VMA Fast", Figure::bytes(vma.bytes_moved)));
        let reserved = line("reserved", Figure::bytes(process.reserved_bytes));
        report.add(reserved.versus("VMA Fast", Figure::bytes(vma.reserved_bytes)));
    }
    Ok(())
}

/// What `Full` leaves reserved, with default pages and no limit on a pass.
pub fn pack_fully(bench: &Bench, scenario: &Scenario) -> Result<Line> {
    let mut scenario = *scenario;
    scenario.pool.page_size = None;
    let mut ours = Ours::on_offsets(&scenario.pool)?;
    let live = scenario.fragment(&mut ours, bench.random());
    let strategy = DefragmentationStrategy::Full;
    let limits = DefragmentationDescriptor { strategy, ..Default::default() };
    let reserved = defragment(&mut ours.heap, &limits)?.reserved_bytes;
    ours.verify(&live)?;
    let limit = ours.heap.statistics().live_bytes * 103 / 100 + MIB;
    let line =
        Line::new(format!("{}, reserved after Full", scenario.name), Figure::bytes(reserved));
    Ok(line.over("1.03 live + 1 MiB", Figure::bytes(limit)))
}

/// What wgpu still holds of the driver's memory after real meshes were defragmented.
fn driver_memory(bench: &Bench, backend: Backend, hints: MemoryHints) -> Result<Line> {
    let label = format!("held by wgpu on {backend}, {hints:?} hints");
    let gpu = Gpu::open(backend, hints)?;
    let held = || gpu.device.generate_allocator_report().map(|report| report.total_reserved_bytes);
    if held().is_none() {
        return Ok(Line::not_measured(label, "this back end has no allocator report"));
    }
    let scenario = Scenario::new(bench, "mesh", MESHES);
    let contents = &Contents::new(bench.seed, MIB);
    let mut filling = Filling { ours: Ours::on_device(&gpu, &mesh_pool())?, contents, count: 0 };
    let live = scenario.fragment(&mut filling, bench.random());

    let heap = &mut filling.ours.heap;
    heap.begin_defragmentation(&scenario.limits)?;
    loop {
        heap.begin_defragmentation_pass()?;
        if heap.end_defragmentation_pass()? {
            break;
        }
    }
    heap.end_frame();
    gpu.finish(None)?;
    let held = held().context("the allocator report is gone")?;
    gpu.verify_heap(heap, live)?;
    let limit = heap.statistics().reserved_bytes * 115 / 100 + 16 * MIB;
    Ok(Line::new(label, Figure::bytes(held)).over("1.15 pages + 16 MiB", Figure::bytes(limit)))
}

/// Gives each allocation contents of its own, which its handle remembers.
struct Filling<'a> {
    ours: Ours<Heap>,
    contents: &'a Contents,
    count: usize,
}

impl<'a> Allocator for Filling<'a> {
    type Handle = (Allocation, &'a [u8]);

    fn allocate(&mut self, size: u64, _: u64) -> Self::Handle {
        self.count += 1;
        let bytes = self.contents.of(self.count, size);
        (self.ours.heap.allocate_init(self.ours.pool, bytes).expect("the heap has room"), bytes)
    }

    fn free(&mut self, (allocation, _): Self::Handle) {
        self.ours.free(allocation);
    }

    fn end_frame(&mut self) {
        self.ours.end_frame();
    }
}
