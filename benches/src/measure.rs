//! Timing contenders in turn, and summing up their samples.

use std::time::Instant;

use anyhow::Result;

/// Runs one round of a workload, with its own untimed set-up, and returns what it measured.
pub type Contender<'a, T = f64> = Box<dyn FnMut() -> Result<T> + 'a>;

/// Runs `work`, and returns its nanoseconds with its result.
pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let start = Instant::now();
    let result = work()?;
    Ok((start.elapsed().as_nanos() as f64, result))
}

/// The nanoseconds that `work` takes for each of its `items`.
pub fn time_each(items: usize, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    Ok(timed(work)?.0 / items as f64)
}

/// The samples of each contender, after one round that is thrown away.
///
/// They take turns, and each round starts with the next one, so that a slow spell of the machine
/// or a warm cache favours none.
pub fn interleave<T>(rounds: usize, contenders: &mut [Contender<T>]) -> Result<Vec<Vec<T>>> {
    let count = contenders.len();
    let mut samples: Vec<Vec<T>> = contenders.iter().map(|_| Vec::new()).collect();
    for round in 0..=rounds {
        for index in (0..count).map(|turn| (round + turn) % count) {
            let sample = contenders[index]()?;
            if round > 0 {
                samples[index].push(sample);
            }
        }
    }
    Ok(samples)
}

/// The times of contenders that take turns.
pub fn race(rounds: usize, contenders: &mut [Contender]) -> Result<Vec<Figure>> {
    Ok(interleave(rounds, contenders)?.into_iter().map(Figure::time).collect())
}

/// The value that `share` of the samples lie below. There must be at least one.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let (low, high) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    low + (high - low) * rank.fract()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Count,
}

/// A measured quantity.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub value: f64,
    pub unit: Unit,
    /// Half the interquartile range as a share of the median, for a figure that varies.
    pub spread: Option<f64>,
}

impl Figure {
    /// The median of times in nanoseconds.
    pub fn time(samples: impl IntoIterator<Item = f64>) -> Self {
        let samples: Vec<f64> = samples.into_iter().collect();
        let [low, value, high] = [0.25, 0.5, 0.75].map(|share| quantile(&samples, share));
        Self { value, unit: Unit::Nanoseconds, spread: Some((high - low) / 2.0 / value) }
    }

    pub fn exact(value: f64, unit: Unit) -> Self {
        Self { value, unit, spread: None }
    }

    pub fn bytes(bytes: u64) -> Self {
        Self::exact(bytes as f64, Unit::Bytes)
    }

    pub fn count(count: u64) -> Self {
        Self::exact(count as f64, Unit::Count)
    }
}

impl std::fmt::Display for Figure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = match self.unit {
            Unit::Nanoseconds => {
                let units = [(1e6, "ms"), (1e3, "µs")];
                let (scale, name) =
                    units.into_iter().find(|unit| self.value >= unit.0).unwrap_or((1.0, "ns"));
                format!("{:.1} {name}", self.value / scale)
            }
            Unit::Bytes => bytesize::ByteSize(self.value.round() as u64).to_string(),
            Unit::Count => self.value.to_string(),
        };
        if let Some(spread) = self.spread {
            text += &format!(" ±{:.0}%", spread * 100.0);
        }
        formatter.pad(&text)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let figure = Figure::time([11.0, 9.0, 500.0, 10.0, 8.0]);
        assert_eq!(figure.to_string(), "10.0 ns ±10%");
    }

    #[test]
    fn contenders_take_turns_at_going_first_and_the_first_round_is_dropped() {
        let order = &RefCell::new(String::new());
        let contender = |name| -> Contender<usize> {
            Box::new(move || {
                order.borrow_mut().push(name);
                Ok(order.borrow().len())
            })
        };
        let samples = interleave(2, &mut [contender('a'), contender('b')]).unwrap();
        assert_eq!(*order.borrow(), "abbaab");
        assert_eq!(samples, [[4, 5], [3, 6]]);
    }
}
