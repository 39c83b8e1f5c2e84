//! The commands of this repository. Each installs what it needs first.

mod setup;
mod test;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Command {
    /// Install a software adapter, if this machine has no adapter.
    Setup,
    /// Stream meshes in and out, defragment, verify, and print the memory map.
    Demo,
    /// Run every check: formatting, lints, and the native and browser tests.
    Test,
}

fn main() -> Result<()> {
    let shell = &Shell::new()?;
    shell.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    match Command::parse() {
        Command::Setup => setup::adapters(shell),
        Command::Demo => {
            setup::adapters(shell)?;
            Ok(cmd!(shell, "cargo run --release --example demo").run()?)
        }
        Command::Test => test::run(shell),
    }
}
