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
    use wgpu_heap::{Heap, Statistics};

    use super::*;
    use crate::scene::{Camera, Settings, World};

    /// The flight's time, and the heap, at the end of each stage.
    fn fly(
        heap: &mut Heap,
        frames_per_second: f32,
        laps: f32,
    ) -> Vec<(TourStage, f32, Statistics)> {
        let settings = Settings::default();
        let mut world = World::new(heap).unwrap();
        let mut camera = Camera { travelled: 0.0, view_distance: settings.view_distance };
        let (mut ends, mut seconds) = (Vec::new(), 0.0);
        while camera.travelled < laps * PERIOD {
            let stage = TourStage::at(camera.travelled);
            world.stream(heap, &camera).unwrap();
            if stage.defragments() {
                heap.defragment(&settings.defragmentation).unwrap();
            } else {
                heap.end_frame();
            }
            camera.fly(1.0 / frames_per_second);
            seconds += 1.0 / frames_per_second;
            if stage != TourStage::at(camera.travelled) {
                ends.push((stage, seconds, heap.statistics()));
            }
        }
        ends
    }

    #[test]
    fn each_lap_wastes_memory_and_recovers_it() {
        let gpu = pollster::block_on(Gpu::open()).unwrap();
        // At 4 Hz the next range comes so few frames later that `defragment` learns to rest.
        for (frames_per_second, laps) in [(4.0, 1.0), (15.0, 3.0), (60.0, 3.0)] {
            let ends = fly(&mut gpu.heap(&Default::default()), frames_per_second, laps);
            assert!(ends[2].1 < 10.0, "the first recovery ends after {} s", ends[2].1);
            for (stage, seconds, Statistics { live_bytes, reserved_bytes, .. }) in ends {
                let used = 100 * live_bytes / reserved_bytes;
                let is_as_told = match stage {
                    TourStage::Mountains => true,
                    TourStage::Waste => used < 40,
                    TourStage::Recovery => used > 65,
                };
                assert!(is_as_told, "{used}% in use after {seconds} s at {frames_per_second} Hz");
            }
        }
    }
}
