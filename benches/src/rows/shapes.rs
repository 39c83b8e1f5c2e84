//! Allocating and defragmenting on other shapes than those of rows A to C, to show that their
//! results are no accident of tuning.

use anyhow::Result;
use wgpu_heap::{DefragmentationDescriptor, PoolDescriptor};

use super::{allocation, planning, recovery};
use crate::allocators::{Allocator, Deferred, OffsetAllocator, Ours, PAIRS_PER_FRAME, free_all};
use crate::bench::Bench;
use crate::churn::Churn;
use crate::fragmentation::{MESHES, Scenario};
use crate::measure::{Contender, race, time_each};
use crate::report::{Line, Report};
use crate::sizes::{Draws, KIB, MIB, Sizes};
use crate::traces::NO_TRACES;

const SMALL: Sizes = Sizes::Between(64, 4 * KIB);
const MEDIUM: Sizes = Sizes::Between(64, 64 * KIB);

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    churn(bench, report)?;
    for holes in [1_000, 10_000, 100_000] {
        let count = bench.scaled(holes, holes / 1_000);
        let ours = among_holes(bench, count, || Ours::on_offsets(&Default::default()));
        let peer = || Ok(Deferred::new(OffsetAllocator::new(16, 2 * count)));
        let times = race(bench.rounds, &mut [ours, among_holes(bench, count, peer)])?;
        let line = Line::new(format!("make and refill {holes} holes"), times[0]);
        report.add(line.versus(OffsetAllocator::NAME, times[1]));
    }
    defragment(bench, report)
}

fn churn(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut compare = |name: &str, live: usize, sizes, pool: PoolDescriptor| {
        let live = bench.scaled(live, live.min(500));
        let (draws, pairs) = (|| Draws::new(sizes, bench.random()), allocation::pairs(bench));
        let unit = if pool.stride > 0 { pool.stride } else { pool.alignment.max(16) };
        let peer = Deferred::new(OffsetAllocator::new(unit, live));
        let mut contenders = [
            Churn::new(Ours::on_offsets(&pool)?, draws(), live)?.contender(pairs),
            Churn::new(peer, draws(), live)?.contender(pairs),
        ];
        let times = race(bench.rounds, &mut contenders)?;
        let line = Line::new(format!("pair, {name}"), times[0]);
        report.add(line.versus(OffsetAllocator::NAME, times[1]));
        anyhow::Ok(())
    };
    let plain = PoolDescriptor::default();
    compare("100 live", 100, MEDIUM, plain)?;
    compare("1M live, 16–256 B", 1_000_000, Sizes::Between(16, 256), plain)?;
    compare("1M live, 64 B–64 KiB", 1_000_000, MEDIUM, plain)?;
    compare("10k live, bimodal", 10_000, Sizes::Bimodal, plain)?;
    compare("10k live, drifting", 10_000, Sizes::Drifting(1 << 18), plain)?;
    compare("10k live, alignment 256", 10_000, MEDIUM, PoolDescriptor { alignment: 256, ..plain })?;
    for stride in [12, 36, 44] {
        let name = format!("10k live, stride {stride}");
        compare(&name, 10_000, MEDIUM, PoolDescriptor { stride, ..plain })?;
    }
    for (name, sizes) in &bench.inputs.scenes {
        compare(&format!("synthetic churn on {name}"), sizes.len(), Sizes::Among(sizes), plain)?;
    }
    if bench.inputs.scenes.is_empty() {
        report.add(Line::not_measured("synthetic churn on scenes", NO_TRACES));
    }
    Ok(())
}

/// Frees every second block in one frame, and allocates as many again.
fn among_holes<'a, A: Allocator>(
    bench: &'a Bench,
    holes: usize,
    create: impl Fn() -> Result<A> + 'a,
) -> Contender<'a> {
    Box::new(move || {
        let mut allocator = create()?;
        let mut draws = Draws::new(SMALL, bench.random());
        let mut allocate = || allocator.allocate(allocator.units(draws.size()), 0);
        let (mut kept, freed): (Vec<_>, Vec<_>) =
            (0..holes).map(|_| (allocate(), allocate())).unzip();
        let requests: Vec<u64> = (0..holes).map(|_| allocator.units(draws.size())).collect();
        kept.reserve(holes);
        let time = time_each(holes, || {
            free_all(&mut allocator, freed);
            for frame in requests.chunks(PAIRS_PER_FRAME) {
                kept.extend(frame.iter().map(|&units| allocator.allocate(units, 0)));
                allocator.end_frame();
            }
            Ok(())
        });
        allocator.verify(&kept)?;
        time
    })
}

fn defragment(bench: &Bench, report: &mut Report) -> Result<()> {
    let scenario = |name, sizes| Scenario::new(bench, name, sizes);
    let pool = scenario("", MESHES).pool;
    let scenes = &bench.inputs.scenes;
    let names: Vec<String> = scenes.iter().map(|scene| format!("synthetic {}", scene.0)).collect();
    let mut scenarios = vec![
        scenario("bimodal", Sizes::Bimodal),
        scenario("drifting", Sizes::Drifting(20_000)),
        Scenario { alignments: &[256], ..scenario("alignment 256", MEDIUM) },
        Scenario { losses: &[0.1], ..scenario("a tenth freed", MESHES) },
        Scenario { losses: &[0.9], ..scenario("nine tenths freed", MESHES) },
        Scenario {
            fill: bench.scaled(700, 10) * MIB,
            losses: &[0.3],
            alignments: &[4, 256],
            pool: PoolDescriptor { page_size: Some(MIB), ..pool },
            limits: DefragmentationDescriptor { max_allocations_to_move: 10, ..Default::default() },
            ..scenario("700 pages, 10 moves a pass", Sizes::Between(KIB, 200 * KIB))
        },
    ];
    for (name, (_, sizes)) in names.iter().zip(scenes) {
        let scene = scenario(name, Sizes::Among(sizes));
        // A scene of tiny arrays would take many millions of them to fill the heap.
        let mean = sizes.iter().sum::<u64>().div_ceil(sizes.len() as u64);
        scenarios.push(Scenario { fill: scene.fill.min(100_000 * mean), ..scene });
    }
    for scenario in &scenarios {
        planning::compare(bench, report, scenario, false)?;
        recovery::compare_with_floors(bench, report, scenario, false)?;
        report.add(recovery::pack_fully(bench, scenario)?);
    }

    // VMA has no strides, and would take minutes on a million blocks.
    let strided = PoolDescriptor { stride: 36, ..pool };
    for scenario in [
        Scenario { pool: strided, has_peer: false, ..scenario("stride 36", MESHES) },
        Scenario { has_peer: false, ..scenario("1M blocks", SMALL) },
    ] {
        planning::compare(bench, report, &scenario, false)?;
        recovery::compare_with_floors(bench, report, &scenario, false)?;
    }
    Ok(())
}
