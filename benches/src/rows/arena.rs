//! Row H: the host arena.

use std::alloc::Layout;
use std::hint::black_box;

use anyhow::{Result, ensure};
use bumpalo::Bump;
use wgpu_heap::MemoryArena;

use crate::bench::Bench;
use crate::measure::{Contender, race, time_each, timed};
use crate::report::{Line, Report, Target};
use crate::sizes::{Draws, MIB, Sizes};

const ALIGNMENT: usize = 64;

/// Each arena is reset after this many bytes, as it would be after a frame.
const CAPACITY: usize = MIB as usize;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for (name, counts) in [
        ("16 floats", Sizes::Among(&[16])),
        ("1,000 floats", Sizes::Among(&[1_000])),
        ("16 to 4,096 floats", Sizes::Between(4, 4_096)),
    ] {
        let counts = &one_frame(Draws::new(counts, bench.random()));
        let mut arena = MemoryArena::new(CAPACITY / size_of::<f32>())?;
        let mut bump = Bump::with_capacity(CAPACITY + ALIGNMENT);
        let mut contenders = [
            frames(bench, counts, &mut arena, allocate_ours, MemoryArena::reset),
            frames(bench, counts, &mut bump, allocate_bumpalo, Bump::reset),
        ];
        // Rounds are short, and the two are close, so it takes more of them to tell them apart.
        let times = race(5 * bench.rounds, &mut contenders)?;
        let line = Line::new(format!("allocate_floats, {name}"), times[0]);
        report.add(line.versus("bumpalo", times[1]).target(Target::AtLeast(1.0)));
    }
    report.add(first_touch(bench)?);
    Ok(())
}

/// As many counts of floats as fit in an arena.
fn one_frame(mut draws: Draws) -> Vec<usize> {
    let mut used = 0;
    let fits = |&count: &usize| {
        used += (count * size_of::<f32>()).next_multiple_of(ALIGNMENT);
        used <= CAPACITY
    };
    std::iter::repeat_with(|| draws.size() as usize).take_while(fits).collect()
}

#[inline(always)]
fn allocate_ours(arena: &MemoryArena, count: usize) -> &mut [f32] {
    arena.allocate_floats(count).expect("the arena has room")
}

/// bumpalo has no call for aligned zeros, so this is the fastest way to get them from it.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "each call hands out different bytes")]
fn allocate_bumpalo(bump: &Bump, count: usize) -> &mut [f32] {
    let layout = Layout::array::<f32>(count).and_then(|layout| layout.align_to(ALIGNMENT));
    let floats = bump.alloc_layout(layout.expect("the size fits")).cast::<f32>();
    // SAFETY: these `count` floats are aligned and ours until a reset, which the borrow rules out,
    // and they are initialised before the slice is made.
    unsafe {
        floats.write_bytes(0, count);
        std::slice::from_raw_parts_mut(floats.as_ptr(), count)
    }
}

/// Fills an arena and resets it, over and over.
fn frames<'a, A>(
    bench: &Bench,
    counts: &'a [usize],
    arena: &'a mut A,
    allocate: impl Fn(&A, usize) -> &mut [f32] + 'a,
    reset: impl Fn(&mut A) + 'a,
) -> Contender<'a> {
    let frames = bench.scaled(100, 1);
    Box::new(move || {
        // This frame leaves the memory dirty for those after it.
        for &count in counts {
            let floats = allocate(arena, count);
            ensure!(floats.as_ptr().addr().is_multiple_of(ALIGNMENT), "a chunk is not aligned");
            ensure!(floats.iter().all(|&float| float == 0.0), "a chunk is not zeroed");
            floats.fill(1.0);
        }
        reset(arena);
        time_each(frames * counts.len(), || {
            for _ in 0..frames {
                for &count in counts {
                    black_box(allocate(arena, count));
                }
                reset(arena);
            }
            Ok(())
        })
    })
}

/// Creating is timed too, since that is when huge pages are committed.
fn first_touch(bench: &Bench) -> Result<Line> {
    let mebibytes = bench.scaled(512, 4);
    let floats = (mebibytes * MIB) as usize / size_of::<f32>();
    let touch = |create: fn(usize) -> Result<MemoryArena, wgpu_heap::Error>| {
        timed(|| {
            let arena = create(floats)?;
            black_box(arena.allocate_floats(floats)?).fill(1.0);
            Ok(black_box(arena))
        })
    };
    let mut were_huge = true;
    let huge = || {
        let (time, arena) = touch(MemoryArena::with_huge_pages)?;
        were_huge &= arena.used_huge_pages();
        Ok(time)
    };
    let ordinary = || Ok(touch(MemoryArena::new)?.0);
    let times = race(bench.rounds, &mut [Box::new(huge), Box::new(ordinary)])?;
    let label = format!("first touch of {mebibytes} MiB, with_huge_pages");
    Ok(match were_huge {
        true => Line::new(label, times[0]).versus("MemoryArena::new", times[1]),
        false => Line::not_measured(label, "the system did not grant huge pages"),
    })
}
