//! Measures wgpu-heap through its public API, side by side with its peers.

mod allocators;
mod bench;
mod chart;
mod churn;
mod device;
mod fragmentation;
mod measure;
mod process;
mod report;
mod rows;
mod sizes;
mod traces;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use support::counting::CountingAllocator;

use allocators::Vulkan;
use bench::Bench;
use device::{Backend, Gpu};
use report::Report;
use rows::Row;
use traces::Inputs;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Measures wgpu-heap side by side with its peers, and prints the ratios beside their targets.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The rows to run. By default, all but `shapes` and `calls`; with --smoke, all.
    #[arg(value_enum, ignore_case = true)]
    rows: Vec<Row>,
    /// The back ends of the device rows.
    #[arg(long, value_enum, ignore_case = true, value_delimiter = ',')]
    #[arg(env = "WGPU_BACKEND", default_value = "vulkan,gl")]
    backend: Vec<Backend>,
    /// A folder of `.trace` and `.sizes` files. Without it, what needs them is not measured.
    #[arg(long, value_name = "DIR", env = "WGPU_HEAP_TRACES")]
    traces: Option<PathBuf>,
    /// Varies every generated input.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The timed rounds of each comparison, after one that warms up.
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// Write a bar chart of the ratios that have targets, as SVG.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Fail if a target is missed or could not be measured.
    #[arg(long, conflicts_with = "smoke")]
    check: bool,
    /// Run tiny workloads once, to show that the benchmarks work. The figures mean nothing.
    #[arg(long)]
    smoke: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    // A path that cannot be written should fail now, and not after the whole run.
    let create = |path| File::create(path).with_context(|| format!("cannot write {path:?}"));
    let chart = options.chart.as_ref().map(create).transpose()?;
    let open = |&backend| Gpu::open(backend, Default::default());
    let bench = Bench {
        seed: options.seed,
        rounds: if options.smoke { 1 } else { options.rounds.into() },
        smoke: options.smoke,
        inputs: options.traces.as_deref().map(Inputs::read).transpose()?.unwrap_or_default(),
        gpus: options.backend.iter().map(open).collect::<Result<_>>()?,
        vulkan: Vulkan::open().inspect_err(|error| eprintln!("VMA cannot run: {error:#}")).ok(),
    };
    let name = |gpu: &Gpu| format!("{} on {}", gpu.backend, gpu.adapter.get_info().name);
    let adapters = bench.gpus.iter().map(name).collect::<Vec<_>>().join("; ");
    println!("{adapters}");
    println!(
        "Seed {}. Medians of {} round(s), ± half their middle range.",
        bench.seed, bench.rounds
    );
    if options.smoke || cfg!(debug_assertions) {
        println!("This is a smoke run or a dev build: its figures mean nothing.");
    }

    let mut report = Report::default();
    for row in Row::selected(&options.rows, options.smoke) {
        report.begin(format!("{row:?}"), row.heading());
        row.run(&bench, &mut report)?;
    }
    if let Some(file) = chart {
        svg::write(file, &chart::draw(&report, &adapters))?;
    }
    if options.smoke {
        println!("\nEvery benchmark ran, and its results were verified.");
        return Ok(ExitCode::SUCCESS);
    }
    println!("\n{}", report.summary());
    Ok(if options.check && !report.is_all_met() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
