//! The chart of live against reserved bytes, as paths of an SVG element.

use std::collections::VecDeque;

use bytesize::ByteSize;
use wgpu_heap::Statistics;

use super::dom;

/// The width of the SVG's view box. Its y runs from 0 at the top to 100.
const SECONDS_SHOWN: f64 = 15.0;
const SECONDS_PER_SAMPLE: f64 = 0.05;

#[derive(Clone, Copy)]
struct Sample {
    time: f64,
    live: u64,
    reserved: u64,
    defragmenting: bool,
}

#[derive(Default)]
pub struct Chart {
    samples: VecDeque<Sample>,
    time: f64,
}

impl Chart {
    pub fn advance(&mut self, seconds: f32, statistics: &Statistics, defragmenting: bool) {
        self.time += f64::from(seconds);
        if self.samples.back().is_some_and(|last| self.time - last.time < SECONDS_PER_SAMPLE) {
            return;
        }
        let (live, reserved) = (statistics.live_bytes, statistics.reserved_bytes);
        self.samples.push_back(Sample { time: self.time, live, reserved, defragmenting });
        while self.samples.get(1).is_some_and(|next| next.time < self.time - SECONDS_SHOWN) {
            self.samples.pop_front();
        }
        self.draw();
    }

    fn draw(&self) {
        let peak = self.samples.iter().map(|sample| sample.reserved).max().unwrap_or(0);
        let top = peak.max(1).next_multiple_of(ByteSize::kib(512).0);
        let (start, end) = ((self.time - SECONDS_SHOWN).max(0.0), self.time.min(SECONDS_SHOWN));
        let plot = |id, bytes: &dyn Fn(&Sample) -> u64| {
            let step = |sample: &Sample| {
                let y = 100.0 - 100.0 * bytes(sample) as f64 / top as f64;
                format!("H{:.2}V{y:.1}", sample.time - start)
            };
            let steps: String = self.samples.iter().map(step).collect();
            // The outline's left and lower edges lie outside the view box.
            dom::set_attribute(id, "d", format!("M-1 104{steps}H{end:.2}V104"));
        };
        plot("chart-on", &|sample| top * u64::from(sample.defragmenting));
        plot("chart-reserved", &|sample| sample.reserved);
        plot("chart-live", &|sample| sample.live);
        dom::set_text("chart-top", &ByteSize(top).to_string());
    }
}
