//! The commands of this repository. Each installs what it needs first.

mod bench;
mod eframe;
mod features;
mod package;
mod setup;
mod soak;
mod test;
mod test_driver;
mod test_web;
mod web;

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
    /// Run the README's example in a new project, from the package and from a git URL, and check
    /// which features of wgpu the package turns on.
    Package,
    /// Run 100 million operations without a device, and a million on each native back end.
    Soak,
    /// Run every check: formatting, lints, and the native and browser tests.
    Test,
    /// Run the device tests on the test driver, which poses as a GPU and injects errors.
    TestDriver {
        /// Build on wgpu 30 instead of 31.
        #[arg(long)]
        wgpu_30: bool,
        /// Arguments for the test harness, such as a part of the tests' names.
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run the device tests and drive the demo in headless Chromium, on WebGPU and on WebGL2.
    TestWeb {
        /// Run only the device tests whose names contain this.
        filter: Option<String>,
    },
    /// Run the benchmarks beside the peers. `cargo xtask bench --help` lists the options.
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Lint the eframe example, and check what it draws in a window.
    TestEframe,
    /// Build the browser demo and serve it on loopback.
    Web(web::Options),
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
        Command::Package => package::run(shell),
        Command::Bench { arguments } => bench::run(shell, &arguments),
        Command::Soak => soak::run(shell),
        Command::Test => test::run(shell),
        Command::TestDriver { wgpu_30, arguments } => {
            test_driver::run(shell, if wgpu_30 { test::WGPU_30 } else { test::WGPU_31 }, &arguments)
        }
        Command::TestWeb { filter: Some(filter) } => test_web::run(shell, Some(&filter)),
        Command::TestWeb { filter: None } => {
            test_web::run(shell, None)?;
            web::test(shell)
        }
        Command::TestEframe => eframe::check(shell),
        Command::Web(options) => web::run(shell, &options),
    }
}
