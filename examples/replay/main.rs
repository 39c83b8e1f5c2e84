//! Replays an allocation trace, defragments the heap, and checks that no byte was lost.
//!
//! `docs/replay.md` is the manual.

mod device;
mod options;
mod progress;
mod replay;
mod report;
mod target;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use options::Options;
use report::Report;
use target::Target;

fn main() -> ExitCode {
    let outcome = run(&Options::parse(), &mut io::stdout());
    ExitCode::from(conclude(outcome, &mut io::stderr()))
}

fn run(options: &Options, output: &mut impl Write) -> Result<Report> {
    let name = || options.file.display().to_string();
    let trace = support::trace::read(&options.file).with_context(name)?;
    let mut target = Target::new(options)?;
    let report = replay::run(&trace, &mut target, options).with_context(name)?;
    if options.json {
        writeln!(output, "{}", serde_json::to_string_pretty(&report)?)?;
    } else {
        write!(output, "{report}")?;
    }
    if let Some(path) = &options.snapshot {
        std::fs::write(path, serde_json::to_vec(&target.snapshot())?)
            .with_context(|| format!("could not write the snapshot to {}", path.display()))?;
    }
    Ok(report)
}

/// Says what went wrong, if anything did, and returns the exit status.
fn conclude(outcome: Result<Report>, errors: &mut impl Write) -> u8 {
    let (status, message) = match outcome.map(|report| (report.first_mismatch, report.mismatches)) {
        Ok((None, _)) => return 0,
        Ok((Some(first), count)) => (1, format!("{count} allocation(s) read back wrong; {first}")),
        Err(error) => (2, format!("{error:#}")),
    };
    // The status tells of the failure even if the message cannot be written.
    let _ = writeln!(errors, "error: {message}");
    status
}
