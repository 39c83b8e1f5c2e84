//! The lines of the results, and the verdict on each target.

use std::fmt;

use crate::measure::Figure;

/// A bound on a line's ratio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(formatter, "≥ {bound}×"),
            Self::AtMost(bound) => write!(formatter, "≤ {bound}×"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Met,
    Missed,
    NotMeasured,
}

/// One result: a figure of ours, and what it is compared with.
#[derive(Default)]
pub struct Line {
    pub label: String,
    ours: Option<Figure>,
    /// The name of the peer or the bound.
    pub against: String,
    theirs: Option<Figure>,
    pub ratio: Option<f64>,
    pub target: Option<Target>,
    /// Why there is no figure.
    excuse: Option<&'static str>,
}

impl Line {
    pub fn new(label: impl Into<String>, ours: Figure) -> Self {
        Self { label: label.into(), ours: Some(ours), ..Self::default() }
    }

    pub fn not_measured(label: impl Into<String>, excuse: &'static str) -> Self {
        Self { label: label.into(), excuse: Some(excuse), ..Self::default() }
    }

    /// A ratio that sums up other lines.
    pub fn summary(label: impl Into<String>, peer: &str, ratio: f64) -> Self {
        Self { label: label.into(), against: peer.into(), ratio: Some(ratio), ..Self::default() }
    }

    /// The ratio says how many times ours the peer takes, so higher is better.
    pub fn versus(self, peer: &str, theirs: Figure) -> Self {
        let ratio = self.ours.map(|ours| quotient(theirs.value, ours.value));
        Self { against: peer.into(), theirs: Some(theirs), ratio, ..self }
    }

    /// The ratio says how many times `base` we take, so lower is better.
    pub fn over(self, name: &str, base: Figure) -> Self {
        let ratio = self.ours.map(|ours| quotient(ours.value, base.value));
        Self { against: format!("over {name}"), theirs: Some(base), ratio, ..self }
    }

    pub fn target(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }

    /// Only a line with a target has one.
    pub fn verdict(&self) -> Option<Verdict> {
        Some(match (self.target?, self.ratio) {
            (_, None) => Verdict::NotMeasured,
            (Target::AtLeast(bound), Some(ratio)) if ratio >= bound => Verdict::Met,
            (Target::AtMost(bound), Some(ratio)) if ratio <= bound => Verdict::Met,
            _ => Verdict::Missed,
        })
    }
}

/// Moving nothing where nothing had to move is a tie, not a NaN.
fn quotient(dividend: f64, divisor: f64) -> f64 {
    if dividend == divisor { 1.0 } else { dividend / divisor }
}

impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn text(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let (label, against, target) = (&self.label, &self.against, text(self.target));
        let (ours, theirs) = (text(self.ours), text(self.theirs));
        let ratio = text(self.ratio.map(|ratio| format!("{ratio:.3}×")));
        let figures = match self.excuse {
            Some(excuse) => format!("not measured: {excuse}"),
            None => format!("{ours:>14}  {against:<24}{theirs:>14} {ratio:>9}"),
        };
        let verdict = match self.verdict() {
            Some(Verdict::Met) => "met",
            Some(Verdict::Missed) => "MISSED",
            Some(Verdict::NotMeasured) | None => "",
        };
        formatter.write_str(format!("  {label:<50}{figures:<64}  {target:<8}{verdict}").trim_end())
    }
}

/// The lines of one row of the results.
pub struct Section {
    /// The row's short name, by which the summary refers to it.
    name: String,
    pub heading: String,
    pub lines: Vec<Line>,
}

/// The lines so far, by row. Each is printed as it comes.
#[derive(Default)]
pub struct Report {
    pub sections: Vec<Section>,
}

impl Report {
    pub fn begin(&mut self, name: String, heading: String) {
        println!("\n{heading}");
        self.sections.push(Section { name, heading, lines: Vec::new() });
    }

    pub fn add(&mut self, line: Line) {
        println!("{line}");
        self.sections.last_mut().expect("a row has begun").lines.push(line);
    }

    pub fn is_all_met(&self) -> bool {
        self.named(Verdict::Missed).is_empty() && self.named(Verdict::NotMeasured).is_empty()
    }

    /// One line that names each target that is not known to be met.
    pub fn summary(&self) -> String {
        let mut summary = format!("{} target(s) met.", self.named(Verdict::Met).len());
        for (verdict, word) in [(Verdict::Missed, "missed"), (Verdict::NotMeasured, "not measured")]
        {
            let names = self.named(verdict);
            if !names.is_empty() {
                summary += &format!(" {} {word}: {}.", names.len(), names.join("; "));
            }
        }
        summary
    }

    fn named(&self, verdict: Verdict) -> Vec<String> {
        let lines = self
            .sections
            .iter()
            .flat_map(|Section { name, lines, .. }| lines.iter().map(move |line| (name, line)));
        lines
            .filter(|(_, line)| line.verdict() == Some(verdict))
            .map(|(name, line)| format!("{name} {}", line.label))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_names_what_was_missed_and_what_was_not_measured() {
        let (two, three) = (Figure::count(2), Figure::count(3));
        let mut report = Report::default();
        report.begin("A".into(), "A. The first row".into());
        report.add(Line::new("ahead", two).versus("peer", three).target(Target::AtLeast(1.5)));
        report.add(Line::new("no target", three).versus("peer", two));
        assert!(report.is_all_met());

        report.add(Line::not_measured("traces", "none given").target(Target::AtLeast(1.0)));
        assert!(!report.is_all_met());
        report.add(Line::new("slow", three).versus("peer", two).target(Target::AtLeast(1.0)));
        report.add(Line::new("large", three).over("floor", two).target(Target::AtMost(1.4)));
        let expected = "1 target(s) met. 2 missed: A slow; A large. 1 not measured: A traces.";
        assert_eq!(report.summary(), expected);
    }
}
