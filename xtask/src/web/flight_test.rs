//! Tests of the live scene. Each starts on a page that has just loaded.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::driver::{Backend, Driver, Picture};

/// The mountains have been freed, with defragmentation off.
const WASTEFUL: &str = "!$('defragment').checked && bytes('reserved') > 2.5 * bytes('live')";

pub fn notice(page: &Driver, backend: Backend, address: &str) -> Result<()> {
    let expect = |expected| {
        let notice = page.text("backend")?;
        ensure!(notice == expected, "the page says {notice:?}, not {expected:?}");
        page.wait("frames() > 0").map(drop)
    };
    expect(match backend {
        Backend::WebGpu => "WebGPU",
        Backend::WebGl2 => "WebGL2, since this browser has no WebGPU",
    })?;
    page.visit(&format!("{address}?backend=webgl2"))?;
    expect("WebGL2, as the address asks")
}

pub fn tour(page: &Driver) -> Result<()> {
    let wasted = page.wait(&format!("{WASTEFUL} && bytes('reserved')"))?;
    page.wait(&format!(
        "$('defragment').checked && bytes('moved') > 0 && bytes('reserved') < {wasted} / 2"
    ))?;
    page.click("#hold")?;
    page.wait("$('tour').hidden").map(drop)
}

/// Holds the camera over a wasteful heap, and clicks `control` for a full defragmentation.
pub fn still(page: &Driver, control: &str) -> Result<()> {
    // One script sees the waste and clicks, so that no frame comes between on a slow machine.
    page.wait(&format!("{WASTEFUL} && ($('hold').click(), true)"))?;
    // Leaves only the canvas: the browser does not always blend its rounded corners alike.
    let bare =
        "$('caption').hidden = $('backend').hidden = true; $('stage').style.borderRadius = 0";
    page.run(bare, Value::Null)?;
    page.click("#strategy [value=full]")?;
    let (before, [live, reserved, moved]) = observe(page)?;
    expect_terrain(&before)?;
    page.click(&format!("#{control}"))?;
    page.wait(&format!("bytes('moved') > {moved} && $('scene').dataset.defragmenting == 'false'"))?;
    let (after, [live_after, reserved_after, moved_after]) = observe(page)?;
    let moved = moved_after - moved;
    println!("  {moved} of {live} live bytes moved; reserved {reserved}, then {reserved_after}");
    ensure!(live_after == live, "live bytes went from {live} to {live_after}");
    ensure!(moved > live / 10, "too little moved to prove anything");
    ensure!(3 * reserved_after < 2 * reserved, "reserved bytes did not fall by a third");
    let changed = before.iter().zip(&after).filter(|(before, after)| before != after).count();
    ensure!(before == after, "{changed} pixels changed");
    Ok(())
}

/// The picture, and the live, reserved and moved bytes, once frames begun after now are on show.
fn observe(page: &Driver) -> Result<(Picture, [u64; 3])> {
    let frames = page.wait("frames()")?;
    let figures =
        page.wait(&format!("frames() > {frames} + 5 && ['live', 'reserved', 'moved'].map(bytes)"))?;
    Ok((page.screenshot("#scene")?, serde_json::from_value(figures)?))
}

/// A canvas with only the sky is as good as blank. Its lower half would then be reddish.
fn expect_terrain(picture: &Picture) -> Result<()> {
    let lower = &picture[picture.len() / 2..];
    let terrain: Vec<_> = lower.iter().filter(|[red, green, _]| green > red).collect();
    let colors = terrain.iter().collect::<HashSet<_>>().len();
    let share = 100 * terrain.len() / lower.len().max(1);
    ensure!(
        share > 25 && colors > 1000,
        "the canvas is blank: {share}% terrain in {colors} colours"
    );
    Ok(())
}
