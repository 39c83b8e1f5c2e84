//! What the memory policy costs under each kind of load, on generated programs.

use anyhow::{Error, Result};
use support::load::{Load, Program, Totals};

use crate::bench::Bench;
use crate::measure::Figure;
use crate::report::{Line, Report};

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (programs, frames) = bench.scaled((40, 1200), (1, 20));
    for load in Load::ALL {
        let play = |number| Program::with_load(bench.seed.wrapping_add(number), load, frames).run();
        let runs = (0..programs).map(play).collect::<Result<Vec<_>, _>>().map_err(Error::msg)?;
        // The programs differ in size by hundreds of times, so each has a ratio of its own.
        let mean = |ratio: fn(&Totals) -> (u64, u64)| {
            let ratios = runs.iter().map(ratio).map(|(part, base)| part as f64 / base as f64);
            ratios.sum::<f64>() / programs as f64
        };
        let reserved = mean(|run| (run.reserved_bytes, run.live_bytes));
        report.add(Line::summary(format!("{load:?}, reserved"), "over live", reserved));
        let moved = mean(|run| (run.moved_bytes, run.allocated_bytes));
        report.add(Line::summary(format!("{load:?}, moved"), "over allocated", moved));
        let pages = Figure::count(mean(|run| (run.pages_created, 1)).round() as u64);
        report.add(Line::new(format!("{load:?}, pages created in {frames} frames"), pages));
    }
    Ok(())
}
