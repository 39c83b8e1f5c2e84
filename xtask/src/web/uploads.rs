//! Running the upload benchmark of `web/src/uploads.rs`, and printing its results.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use xshell::Shell;

use super::{Backend, Build, Driver, Server, build};
use crate::setup;

/// Each side has the nanoseconds for one item, in each round.
#[derive(Deserialize)]
struct Row {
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
        println!("| work | size | items | heap | `write_buffer` | speed-up |");
        println!("| --- | --- | --- | --- | --- | --- |");
        for Row { work, size, count, heap, write_buffer } in
            serde_json::from_str::<Vec<_>>(&results?)?
        {
            let [(ours, heap), (theirs, peer)] = [heap, write_buffer].map(summarize);
            let (size, ratio) = (ByteSize(size), theirs / ours);
            println!("| {work} | {size:.0} | {count} | {heap} | {peer} | {ratio:.2}× |");
        }
    }
    Ok(())
}

/// The median, and that with the quartiles as text.
fn summarize(mut times: Vec<f64>) -> (f64, String) {
    times.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarters| times[times.len() * quarters / 4]);
    (median, format!("{median:.0} ({low:.0}–{high:.0})"))
}
