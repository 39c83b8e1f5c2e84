//! The opening tour, which works the defragmentation switch as a visitor would.

use super::terrain::PERIOD;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TourStage {
    /// Large meshes arrive.
    Mountains,
    /// They have been freed, and their pages have not.
    Waste,
    /// Defragmentation is on.
    Recovery,
}

impl TourStage {
    pub(super) fn at(travelled: f32) -> Self {
        match travelled % PERIOD {
            ..9.0 => Self::Mountains,
            ..21.0 => Self::Waste,
            ..32.0 => Self::Recovery,
            _ => Self::Mountains,
        }
    }

    pub fn defragments(self) -> bool {
        self == Self::Recovery
    }
}

#[cfg(test)]
mod tests {
    use support::headless::Gpu;
    use wgpu_heap::Statistics;

    use super::*;
    use crate::scene::{Camera, Settings, World};

    /// The state of the flight and of the heap after one frame.
    struct Frame {
        lap: usize,
        stage: TourStage,
        seconds: f32,
        /// The percentage of the reserved bytes that is live.
        used: u64,
        moves: usize,
    }

    /// Flies without drawing. `is_on` says in which stages the defragmentation switch is on.
    fn fly(frames_per_second: f32, laps: usize, is_on: fn(TourStage) -> bool) -> Vec<Frame> {
        let heap = &mut pollster::block_on(Gpu::open()).unwrap().heap(&Default::default());
        let settings = Settings::default();
        let mut world = World::new(heap).unwrap();
        let mut camera = Camera { travelled: 0.0, view_distance: settings.view_distance };
        let mut frames = Vec::new();
        while let lap = (camera.travelled / PERIOD) as usize
            && lap < laps
        {
            let stage = TourStage::at(camera.travelled);
            world.stream(heap, &camera).unwrap();
            heap.flush();
            let moves = if is_on(stage) {
                heap.defragment(&settings.defragmentation).unwrap().moves.len()
            } else {
                heap.end_frame();
                0
            };
            let Statistics { live_bytes, reserved_bytes, .. } = heap.statistics();
            let seconds = (frames.len() + 1) as f32 / frames_per_second;
            frames.push(Frame {
                lap,
                stage,
                seconds,
                used: 100 * live_bytes / reserved_bytes,
                moves,
            });
            camera.fly(1.0 / frames_per_second);
        }
        frames
    }

    #[test]
    fn each_lap_of_the_tour_wastes_memory_and_recovers_it() {
        // At 4 Hz a lap is under 64 frames, so the heap learns to keep the memory for the next one.
        for (rate, laps) in [(4.0, 1), (15.0, 3), (60.0, 3)] {
            let frames = fly(rate, laps, TourStage::defragments);
            let ends: Vec<_> =
                frames.chunk_by(|a, b| a.stage == b.stage).filter_map(<[_]>::last).collect();
            assert!(ends[2].seconds < 10.0, "the first recovery ends after {} s", ends[2].seconds);
            for &Frame { stage, seconds, used, .. } in ends {
                let is_as_told = match stage {
                    TourStage::Mountains => true,
                    TourStage::Waste => used < 45,
                    TourStage::Recovery => used > 65,
                };
                assert!(is_as_told, "{used}% in use after {seconds} s at {rate} Hz");
            }
        }
    }

    #[test]
    fn with_the_switch_left_on_memory_comes_back_in_every_lap() {
        for rate in [15.0, 30.0, 60.0] {
            for lap in fly(rate, 6, |_| true).chunk_by(|a, b| a.lap == b.lap) {
                let place = format!("lap {} at {rate} Hz", lap[0].lap + 1);
                assert!(lap.iter().any(|frame| frame.moves > 0), "nothing moved in {place}");
                // A pool that has had to grow again waits before it shrinks, so use dips for a while.
                let mean = lap.iter().map(|frame| frame.used).sum::<u64>() / lap.len() as u64;
                assert!(mean > 60, "{mean}% in use on average in {place}");
                let last = lap.iter().rfind(|frame| frame.stage == TourStage::Recovery).unwrap();
                assert!(last.used > 70, "{}% in use before the mountains of {place}", last.used);
            }
        }
    }
}
