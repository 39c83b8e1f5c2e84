//! Running the upload benchmark of `web/src/uploads.rs`, and printing its results.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use xshell::Shell;

use super::driver::{Backend, Driver};
use super::server::Server;
use super::site::{Build, build};
use crate::setup;

/// Each side has the nanoseconds for one item, in each round.
#[derive(Deserialize)]
struct Row {
    kind: String,
    work: String,
    size: u64,
    count: u64,
    heap: Vec<f64>,
    write_buffer: Vec<f64>,
}

pub fn run(shell: &Shell) -> Result<()> {
    let server = Server::start(build(shell, "uploads", Build::Release)?, 0)?;
    let browser = setup::browser(shell)?;
    for (backend, name) in [(Backend::WebGpu, "WebGPU"), (Backend::WebGl2, "WebGL2")] {
        let page = Driver::start(&browser, backend)?;
        page.visit(&server.address)?;
        ensure!(page.text("backend")?.starts_with(name), "the browser has no {name}");
        println!("\n{name}: ns an item until the queue is idle, as median (quartiles)\n");
        let results = page.text("results");
        page.expect_clean_console()?;
        println!("| buffer | work | size | items | heap | `write_buffer` | speed-up |");
        println!("| --- | --- | --- | --- | --- | --- | --- |");
        for Row { kind, work, size, count, heap, write_buffer } in
            serde_json::from_str::<Vec<_>>(&results?)?
        {
            // The two times of one round share the state of the machine, which drifts.
            let ratios = write_buffer.iter().zip(&heap).map(|(theirs, ours)| theirs / ours);
            let (size, ratio) = (ByteSize(size), summarize(ratios.collect(), 2));
            let [heap, peer] = [heap, write_buffer].map(|times| summarize(times, 0));
            println!("| {kind} | {work} | {size:.0} | {count} | {heap} | {peer} | {ratio} |");
        }
    }
    Ok(())
}

/// The median with the quartiles.
fn summarize(mut values: Vec<f64>, decimals: usize) -> String {
    values.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarters| values[values.len() * quarters / 4]);
    format!("{median:.decimals$} ({low:.decimals$}–{high:.decimals$})")
}
