//! The soak of the memory policy: generated programs, each of which checks the guarantees.

use anyhow::{Error, Result};
use support::load::Program;

/// Runs `count` programs with consecutive seeds, so that `--seed` can start at one that has failed.
pub fn run(count: u64, first_seed: u64) -> Result<()> {
    let (mut frames, mut refusals, mut longest_wait) = (0, 0, 0);
    for number in 0..count {
        let totals = Program::new(first_seed.wrapping_add(number)).run().map_err(Error::msg)?;
        frames += totals.frames;
        refusals += totals.refusals;
        longest_wait = longest_wait.max(totals.longest_wait);
    }
    println!(
        "Memory policy: {count} programs of {frames} frames kept the guarantees; {refusals} \
         requests had to wait, for at most {longest_wait} frames"
    );
    Ok(())
}
