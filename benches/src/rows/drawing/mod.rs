//! Row Draw: keeping the indirect draws of many meshes right while some are replaced and moved.

mod picture;
mod scenes;

use anyhow::{Result, ensure};
use picture::Picture;
use scenes::{Geometry, Listed, Rewritten, Scene};
use wgpu_heap::{DefragmentationDescriptor, DefragmentationStrategy, wgpu};

use crate::bench::Bench;
use crate::device::{Backend, Gpu};
use crate::measure::{Contender, Figure, interleave};
use crate::report::{Line, Report, Target};

const PEER: &str = "rewriting all arguments";
/// The frames of a round that come before its clock starts.
const WARM_FRAMES: usize = 3;

#[derive(Clone, Copy)]
struct Workload<'a> {
    bench: &'a Bench,
    gpu: &'a Gpu,
    meshes: usize,
    replaced: usize,
    moved: usize,
    frames: usize,
}

/// The CPU time of an average frame, in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Times {
    /// Bringing the arguments up to date, uploading them, and recording the draws.
    draw: f64,
    /// That, with replacing meshes and moving them.
    frame: f64,
}

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for gpu in &bench.gpus {
        let label = |what| format!("{}, {what}", gpu.backend);
        if !gpu.device.features().contains(wgpu::Features::INDIRECT_FIRST_INSTANCE) {
            report.add(Line::not_measured(label("draw"), "no INDIRECT_FIRST_INSTANCE"));
            continue;
        }
        let (meshes, replaced, moved, frames) =
            bench.scaled((100_000, 500, 1000, 20), (2000, 10, 20, 2));
        let work = Workload { bench, gpu, meshes, replaced, moved, frames };
        let picture = &Picture::new(gpu);
        work.play::<Listed>(picture, true)?;
        work.play::<Rewritten>(picture, true)?;
        let contenders: &mut [Contender<Times>] = &mut [
            Box::new(|| work.play::<Listed>(picture, false)),
            Box::new(|| work.play::<Rewritten>(picture, false)),
        ];
        let samples = interleave(bench.rounds, contenders)?;
        let line = |what, time: fn(&Times) -> f64| {
            let [ours, theirs] = [0, 1].map(|index| Figure::time(samples[index].iter().map(time)));
            Line::new(label(what), ours).versus(PEER, theirs)
        };
        // On GL the heap has no scatter shader, so each changed entry takes a copy of its own.
        let target = (gpu.backend != Backend::Gl).then_some(Target::AtLeast(10.0));
        report.add(line("draw", |times| times.draw).target(target));
        report.add(line("with the replacing and moving", |times| times.frame));
    }
    Ok(())
}

/// Runs `work`, and returns the nanoseconds that this thread has spent on it, with its result. A wall
/// clock would add the times when a software GPU takes the thread's core.
fn cpu_timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = cpu_time::ThreadTime::try_now()?;
    let result = work()?;
    Ok((start.try_elapsed()?.as_nanos() as f64, result))
}

impl Workload<'_> {
    fn play<S: Scene>(self, picture: &Picture, verify: bool) -> Result<Times> {
        let (heap, random) = (&mut self.gpu.heap(), &mut self.bench.random());
        let mut scene = S::new(heap, self.meshes)?;

        // Loading twice as many and unloading half leaves enough to move in every frame.
        let mut order = Vec::from_iter(0..2 * self.meshes);
        random.shuffle(&mut order);
        let (mut ids, mut colors) = (Vec::new(), vec![0; self.meshes]);
        for pixel in order {
            let geometry = Geometry::new(pixel, random);
            ids.push((pixel, scene.insert(heap, &geometry)?));
            colors.get_mut(pixel).into_iter().for_each(|color| *color = geometry.data[0]);
        }
        ids.sort_by_key(|&(pixel, _)| pixel);
        ids.drain(self.meshes..).try_for_each(|(_, id)| scene.remove(heap, id))?;
        scene.tidy();
        heap.begin_defragmentation(&DefragmentationDescriptor {
            strategy: DefragmentationStrategy::Full,
            max_allocations_to_move: self.moved as u32,
            ..Default::default()
        })?;

        let mut times = Times::default();
        for frame in 0..WARM_FRAMES + self.frames {
            let pixels = Vec::from_iter((0..self.replaced).map(|_| random.usize(..self.meshes)));
            let arrivals = Vec::from_iter(pixels.iter().map(|&pixel| Geometry::new(pixel, random)));
            let (changes, moves) = cpu_timed(|| {
                let moves = heap.begin_defragmentation_pass()?.moves().len();
                for (&pixel, geometry) in pixels.iter().zip(&arrivals) {
                    scene.replace(heap, ids[pixel].1, geometry)?;
                    colors[pixel] = geometry.data[0];
                }
                heap.flush();
                Ok(moves)
            })?;
            let is_measured = frame >= WARM_FRAMES;
            ensure!(!is_measured || moves == self.moved, "a pass made only {moves} moves");
            self.gpu.wait()?;

            let mut encoder = self.gpu.encoder();
            let pass = &mut picture.begin(&mut encoder).forget_lifetime();
            let (draw, ()) = cpu_timed(|| scene.draw(heap, pass))?;
            if is_measured {
                times.draw += draw / self.frames as f64;
                times.frame += (changes + draw) / self.frames as f64;
            }
            // The GPU's work is the same for both, so the draws themselves are not submitted.
            self.gpu.finish(None)?;
            heap.end_defragmentation_pass()?;
        }
        if verify {
            picture.verify(self.gpu, &colors, |pass| scene.draw(heap, pass))?;
        }
        Ok(times)
    }
}
