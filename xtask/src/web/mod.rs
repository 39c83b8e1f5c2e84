//! `cargo xtask web`: building, serving, testing and measuring the pages of `web/`.

mod driver;
mod flight_test;
mod server;
mod site;
mod size;
mod snapshot_test;
mod uploads;

use anyhow::{Context, Result};
use driver::{Backend, Driver};
use server::Server;
use site::{Build, build};
use xshell::{Shell, cmd};

use crate::setup;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Options {
    /// The port to serve on, on loopback. 0 takes any that is free.
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// Only build the static files.
    #[arg(long)]
    build: bool,
    /// Test a dev build of the page in headless Chromium, on WebGPU and WebGL2.
    #[arg(long)]
    test: bool,
    /// Time uploads against `write_buffer` in headless Chromium, on WebGPU and WebGL2.
    #[arg(long)]
    bench: bool,
    /// Report the library's share of the release wasm.
    #[arg(long)]
    size: bool,
}

pub fn run(shell: &Shell, options: &Options) -> Result<()> {
    match *options {
        Options { test: true, .. } => test(shell),
        Options { bench: true, .. } => uploads::run(shell),
        Options { size: true, .. } => size::report(&build(shell, "page", Build::Named)?),
        Options { build: true, .. } => {
            println!("The static files are in {}", build(shell, "page", Build::Release)?.display());
            Ok(())
        }
        Options { port, .. } => {
            let server = Server::start(build(shell, "page", Build::Release)?, port)?;
            println!("The demo is at {} until you press Ctrl-C", server.address);
            loop {
                std::thread::park();
            }
        }
    }
}

/// Runs the tests of the package, and drives its page on both back ends.
pub fn test(shell: &Shell) -> Result<()> {
    let server = Server::start(build(shell, "page", Build::Dev)?, 0)?;
    setup::adapters(shell)?;
    cmd!(shell, "cargo test --package web --lib").run()?;
    let browser = setup::browser(shell)?;
    let (address, files) = (&server.address, shell.create_temp_dir()?);
    for backend in [Backend::WebGpu, Backend::WebGl2] {
        let page = Driver::start(&browser, backend)?;
        let check = |name, test: &dyn Fn() -> Result<()>| -> Result<()> {
            let outcome = page.visit(address).and_then(|()| test());
            // The console often has the cause of another failure, so it goes first.
            page.expect_clean_console().and(outcome).context(format!("{backend:?}: {name}"))?;
            println!("{backend:?}: {name}: ok");
            Ok(())
        };
        check("the page names its back end", &|| flight_test::notice(&page, backend, address))?;
        check("the tour wastes memory and recovers it", &|| flight_test::tour(&page))?;
        check("the switch keeps the picture", &|| flight_test::still(&page, "defragment"))?;
        check("a whole process keeps the picture", &|| flight_test::still(&page, "compact"))?;
        check("a saved snapshot opens", &|| snapshot_test::saved(&page, files.path()))?;
        check("a large snapshot has details", &|| snapshot_test::large(&page, files.path()))?;
        check("labels stay text", &|| snapshot_test::markup(&page))?;
        check("bad files are explained", &|| snapshot_test::bad(&page, files.path()))?;
    }
    Ok(())
}
