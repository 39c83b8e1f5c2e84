//! A bar chart of every ratio that has a target, as SVG.

use svg::node::element::{Group, Line as Stroke, Rectangle, Text, Title};
use svg::{Document, Node};

use crate::report::{Line, Report, Section, Target, Verdict};

const WIDTH: f64 = 960.0;
const MARGIN: f64 = 20.0;
const LINE_HEIGHT: f64 = 18.0;
/// Where labels end and bars begin, and how long a bar can be.
const PLOT_LEFT: f64 = 480.0;
const PLOT_WIDTH: f64 = 400.0;

const INK: &str = "#1f2328";
const FAINT: &str = "#59636e";
const GRID: &str = "#dde1e6";
// Blue and orange stay apart for the colour-blind.
const MET: &str = "#2f74c0";
const MISSED: &str = "#e07b1a";

/// The lines with one kind of target, on a common axis.
struct Panel {
    title: &'static str,
    has: fn(Target) -> bool,
    /// The first and the last are the ends of the axis.
    ticks: &'static [f64],
    scale: fn(f64) -> f64,
    /// Where bars start.
    origin: f64,
}

const PANELS: [Panel; 2] = [
    Panel {
        title: "Times better than the peer: longer is better",
        has: |target| matches!(target, Target::AtLeast(_)),
        ticks: &[0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0],
        scale: f64::ln,
        origin: 1.0,
    },
    Panel {
        title: "Cost against a floor or a limit: shorter is better",
        has: |target| matches!(target, Target::AtMost(_)),
        ticks: &[0.0, 0.5, 1.0, 1.5, 2.0],
        scale: std::convert::identity,
        origin: 0.0,
    },
];

/// `caption` says where the figures come from.
pub fn draw(report: &Report, caption: &str) -> Document {
    let mut canvas = Canvas { drawing: Group::new(), y: MARGIN + 14.0 };
    canvas.put(text(MARGIN, "wgpu-heap against its targets").set("font-size", 18), 1.2);
    canvas.put(text(MARGIN, caption).set("fill", FAINT), 1.2);
    canvas.legend();
    for panel in &PANELS {
        panel.draw(report, &mut canvas);
    }
    let height = canvas.y;
    Document::new()
        .set("viewBox", (0, 0, WIDTH, height))
        .set("width", WIDTH)
        .set("font-family", "system-ui, sans-serif")
        .set("font-size", 12)
        .set("fill", INK)
        .add(Title::new("The benchmark ratios of wgpu-heap against their targets"))
        .add(Rectangle::new().set("width", WIDTH).set("height", height).set("fill", "white"))
        .add(canvas.drawing)
}

/// Lays lines out from the top down.
struct Canvas {
    drawing: Group,
    y: f64,
}

impl Canvas {
    /// Puts `node` with its y = 0 on the baseline, and moves down by `lines`.
    fn put(&mut self, node: impl Node, lines: f64) {
        let transform = format!("translate(0 {:.0})", self.y);
        self.drawing.append(Group::new().set("transform", transform).add(node));
        self.y += lines * LINE_HEIGHT;
    }

    fn legend(&mut self) {
        let legend = Group::new()
            .add(bar(MARGIN, MARGIN + 16.0, MET))
            .add(text(MARGIN + 22.0, "met"))
            .add(bar(MARGIN + 70.0, MARGIN + 86.0, MISSED))
            .add(text(MARGIN + 92.0, "missed"))
            .add(upright(MARGIN + 160.0, INK, 2))
            .add(text(MARGIN + 168.0, "target"));
        self.put(legend, 2.0);
    }
}

impl Panel {
    fn draw(&self, report: &Report, canvas: &mut Canvas) {
        let is_shown = |line: &&Line| line.target.is_some_and(self.has);
        let mut rows = report
            .sections
            .iter()
            .filter(|row| row.lines.iter().any(|line| is_shown(&line)))
            .peekable();
        if rows.peek().is_none() {
            return;
        }
        canvas.put(text(MARGIN, self.title).set("font-size", 15), 1.4);
        for Section { heading, lines, .. } in rows {
            let mut heading = Group::new().add(text(MARGIN, heading).set("font-weight", 600));
            for &tick in self.ticks {
                let label = text(self.x(tick), &format!("{tick}×")).set("text-anchor", "middle");
                heading.append(label.set("fill", FAINT).set("font-size", 10));
            }
            canvas.put(heading, 1.0);
            for line in lines.iter().filter(is_shown) {
                canvas.put(self.line(line), 1.0);
            }
            canvas.y += LINE_HEIGHT / 2.0;
        }
        canvas.y += LINE_HEIGHT / 2.0;
    }

    fn line(&self, line: &Line) -> Group {
        let label = match line.against.as_str() {
            "" => line.label.clone(),
            against => format!("{} · {against}", line.label),
        };
        let mut group = Group::new().add(text(PLOT_LEFT - 12.0, &label).set("text-anchor", "end"));
        for &tick in self.ticks {
            group.append(upright(self.x(tick), GRID, 1).set("y1", -13).set("y2", 5));
        }
        let mut value = "no figure".to_owned();
        if let Some(ratio) = line.ratio {
            let colour = if line.verdict() == Some(Verdict::Met) { MET } else { MISSED };
            group.append(bar(self.x(self.origin), self.x(ratio), colour));
            value = format!("{ratio:.2}×");
        }
        if let Some(Target::AtLeast(bound) | Target::AtMost(bound)) = line.target {
            group.append(upright(self.x(bound), INK, 2));
        }
        // A bar can be too short for its colour to show.
        let colour = if line.verdict() == Some(Verdict::Met) { INK } else { MISSED };
        group.add(text(WIDTH - MARGIN, &value).set("text-anchor", "end").set("fill", colour))
    }

    /// A ratio beyond the axis stops at its end.
    fn x(&self, ratio: f64) -> f64 {
        let [low, high] = [self.ticks[0], self.ticks[self.ticks.len() - 1]].map(self.scale);
        let share = (((self.scale)(ratio) - low) / (high - low)).clamp(0.0, 1.0);
        (PLOT_LEFT + share * PLOT_WIDTH).round()
    }
}

fn text(x: f64, content: &str) -> Text {
    Text::new(content).set("x", x)
}

fn bar(from: f64, to: f64, colour: &str) -> Rectangle {
    let bar = Rectangle::new().set("x", from.min(to)).set("width", (to - from).abs().max(1.0));
    bar.set("y", -9).set("height", 10).set("fill", colour)
}

fn upright(x: f64, colour: &str, width: u32) -> Stroke {
    let stroke = Stroke::new().set("x1", x).set("x2", x).set("y1", -11).set("y2", 3);
    stroke.set("stroke", colour).set("stroke-width", width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_points_left_and_a_trace_name_stays_text() {
        let mut report = Report::default();
        report.begin("A".into(), "A. The first row".into());
        report.add(Line::summary("<b>&", "peer", 0.5).target(Target::AtLeast(2.0)));
        let chart = draw(&report, "").to_string();
        assert!(chart.contains("&lt;b&gt;&amp; · peer"));
        assert!(chart.contains(&bar(PLOT_LEFT + 50.0, PLOT_LEFT + 100.0, MISSED).to_string()));
    }
}
