//! The host memory that the heap's own records take.

use anyhow::Result;
use support::counting::count;
use wgpu_heap::Allocation;

use super::allocation::{CASES, pairs};
use crate::allocators::Ours;
use crate::bench::Bench;
use crate::churn::Churn;
use crate::measure::{Figure, Unit};
use crate::report::{Line, Report, Target};
use crate::sizes::Draws;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    for (name, live, sizes) in CASES {
        let live = bench.scaled(live, live / 500);
        // After churn, so that the records of holes count, and the spare room of each table.
        let (counts, churn) = count(|| {
            let ours = Ours::on_offsets(&Default::default())?;
            Churn::new(ours, Draws::new(sizes, bench.random()), live)
        });
        let mut churn = churn?;
        // The handles are the caller's.
        let each = counts.net_bytes as f64 / live as f64 - size_of::<Allocation>() as f64;
        let line = Line::new(format!("{name}, bytes each"), Figure::exact(each, Unit::Bytes));
        report.add(line.over("the limit", Figure::bytes(64)).target(Target::AtMost(1.0)));

        churn.run(pairs(bench))?;
        let steps = churn.draw(pairs(bench));
        let (counts, ()) = count(|| churn.replace(&steps));
        let label = format!("{name}, mallocs in {} pairs", steps.len());
        report.add(Line::new(label, Figure::count(counts.allocations)));
    }
    Ok(())
}
