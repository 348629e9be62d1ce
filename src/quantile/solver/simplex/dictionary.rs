//! The pivots of a long-step primal simplex.
//!
//! Residuals and coefficients are alike here: each is a term whose cost is linear on either side of zero. At a
//! vertex some terms, the edges, are held at zero, and the tableau says how the others, the basics, follow them.
//! Every vertex is feasible, so any change of costs can start from the last one.

use std::collections::BinaryHeap;

use super::tableau::{PROBES, Tableau};
use crate::error::Result;
use crate::numeric::simd::{axpy, larger, vectorized};
use crate::quantile::settings::{LEAST_PIVOT, LEAST_SLOPE};
use crate::runtime::Monitor;

/// The line search ranks the basics in groups of this size, and most groups are never opened.
const GROUP: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Term {
    /// The residual of a row of the target.
    Row(usize),
    /// The coefficient of a column of the subproblem.
    Coefficient(usize),
    /// A random combination of the residuals and coefficients. It costs nothing, and measures the size of moves.
    Probe(usize),
}

/// The slopes of a term's cost above and below zero, both counted positive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub above: f64,
    pub below: f64,
}

impl Cost {
    #[inline(always)]
    pub fn slope(self, side: f64) -> f64 {
        if side > 0.0 { self.above } else { -self.below }
    }

    /// The slopes on either side of `value`, where there is no kink unless it is zero.
    pub fn about(self, value: f64) -> Self {
        if value == 0.0 { self } else { Self { above: self.slope(value), below: -self.slope(value) } }
    }

    /// Undoes [`Self::about`] for a coefficient, whose two slopes are equal.
    fn kinked(self) -> Self {
        Self { above: self.above.abs(), below: self.below.abs() }
    }

    /// `side`, or zero for a term with no kink to stop at.
    pub fn guarded(self, side: f64) -> f64 {
        if self.above + self.below > 0.0 { side } else { 0.0 }
    }
}

pub enum Outcome {
    Optimal,
    /// Along this edge the fit would move so far that rows outside the tableau may matter.
    Overrun {
        edge: usize,
        length: f64,
    },
    /// Enough pivots have passed that rounding errors should be cleared.
    RefreshDue,
}

#[derive(Clone)]
pub struct Dictionary {
    pub tableau: Tableau,
    pub basics: Vec<Term>,
    pub values: Vec<f64>,
    /// The side of zero that each basic is on; see [`Cost::guarded`].
    pub sides: Vec<f64>,
    pub basic_costs: Vec<Cost>,
    pub edges: Vec<Term>,
    /// How fast the basics' cost falls as each edge rises: its dual value.
    pub duals: Vec<f64>,
    pub edge_costs: Vec<Cost>,
    /// Each edge's value: zero, but for the coefficients of a start that is no vertex.
    pub held: Vec<f64>,
}

/// Where a step along an edge ends.
struct Stop {
    basic: usize,
    length: f64,
}

impl Dictionary {
    pub fn new() -> Self {
        let (basics, values, sides, basic_costs, edges, duals, edge_costs, held) = Default::default();
        Self { tableau: Tableau::new(), basics, values, sides, basic_costs, edges, duals, edge_costs, held }
    }

    /// Pivots until no edge lowers the cost, or until the fit would move by more than `radius` in root mean square.
    ///
    /// With `is_clear`, the first step is known to meet no other row, and the distance is counted from its end.
    /// `rows` is the number of rows of the matrix. Returns the number of pivots too. Some may still be pending.
    pub fn descend(
        &mut self,
        rows: usize,
        radius: f64,
        mut is_clear: bool,
        monitor: &Monitor,
    ) -> Result<(Outcome, usize)> {
        let (mut column, mut row) = (vec![0.0; self.basics.len()], vec![0.0; self.edges.len()]);
        let mut search = LineSearch::new(self.basics.len());
        let (most, mut pivots) = (1000 + 4 * self.edges.len(), 0);
        let outcome = loop {
            monitor.check()?;
            let Some(edge) = self.steepest_edge(rows, &mut row) else { break Outcome::Optimal };
            if pivots == most {
                break Outcome::RefreshDue;
            }
            let direction = self.duals[edge].signum();
            let descent = direction * (self.duals[edge] - self.edge_costs[edge].slope(direction));
            self.tableau.read_column(edge, &mut column);
            let stop = search.run(self, &column, direction, descent);
            let held = self.held[edge];
            let to_zero =
                if held * direction < 0.0 && self.edge_costs[edge].above != 0.0 { held.abs() } else { f64::INFINITY };
            let length = stop.as_ref().map_or(to_zero, |stop| stop.length.min(to_zero));
            let moved = (0..PROBES).map(|k| (self.values[k] + direction * length * column[k]).powi(2)).sum::<f64>();
            match stop {
                _ if radius.is_finite() && !(length.is_finite() && (is_clear || moved.sqrt() <= radius)) => {
                    break Outcome::Overrun { edge, length };
                }
                Some(stop) if stop.length <= to_zero => {
                    self.pivot(edge, direction, &stop, &search.passed, &column, &mut row)
                }
                _ if to_zero.is_finite() => self.release(edge, &search.passed, &column),
                // With all rows present the cost is bounded, so the descent was rounding error.
                _ => self.duals[edge] = self.edge_costs[edge].slope(direction),
            }
            pivots += usize::from(length.is_finite());
            if std::mem::take(&mut is_clear) {
                self.values[..PROBES].fill(0.0);
            }
        };
        Ok((outcome, pivots))
    }

    pub fn is_optimal(&self, rows: usize) -> bool {
        self.steepest_edge(rows, &mut vec![0.0; self.edges.len()]).is_none()
    }

    /// The edge that lowers the cost fastest for the size of its move, which the probes estimate.
    fn steepest_edge(&self, rows: usize, scores: &mut [f64]) -> Option<usize> {
        let best = vectorized(
            #[inline(always)]
            move || {
                scores.fill(0.0);
                for first in (0..PROBES).step_by(4) {
                    let [a, b, c, d] = [0, 1, 2, 3].map(|k| self.tableau.stored_row(first + k));
                    for ((((score, a), b), c), d) in scores.iter_mut().zip(a).zip(b).zip(c).zip(d) {
                        *score += a * a + b * b + (c * c + d * d);
                    }
                }
                let mut best = 0;
                for (j, ((squares, &dual), cost)) in scores.iter().zip(&self.duals).zip(&self.edge_costs).enumerate() {
                    let descent = larger(larger(dual - cost.above, -dual - cost.below), 0.0);
                    let score = descent * descent / (1.0 + rows as f64 * squares);
                    // The upper half of a positive float orders as the float does, which leaves room for its place.
                    best = best.max(score.to_bits() & !u64::from(u32::MAX) | j as u64);
                }
                best
            },
        );
        (f64::from_bits(best) > LEAST_SLOPE * LEAST_SLOPE).then_some(best as u32 as usize)
    }

    fn pivot(&mut self, edge: usize, direction: f64, stop: &Stop, passed: &[usize], column: &[f64], row: &mut [f64]) {
        let Stop { basic, length } = *stop;
        axpy(&mut self.values, direction * length, column);
        self.turn(passed);
        row.fill(0.0);
        self.tableau.add_rows(&[(basic, 1.0 / column[basic])], row);
        row[edge] = -1.0 / column[basic];
        // The stopping term's cost leaves the basics' and the edge's joins it.
        let leaving_slope = self.basic_costs[basic].slope(self.sides[basic]);
        let remaining = self.duals[edge] - self.edge_costs[edge].slope(direction);
        axpy(&mut self.duals, -remaining, row);
        self.duals[edge] = leaving_slope + remaining / column[basic];
        self.tableau.exchange((basic, edge), column, row);
        std::mem::swap(&mut self.basics[basic], &mut self.edges[edge]);
        std::mem::swap(&mut self.basic_costs[basic], &mut self.edge_costs[edge]);
        let held = std::mem::take(&mut self.held[edge]);
        if held != 0.0 {
            self.basic_costs[basic] = self.basic_costs[basic].kinked();
        }
        self.values[basic] = held + direction * length;
        self.sides[basic] = self.basic_costs[basic].guarded(if held == 0.0 { direction } else { held.signum() });
    }

    /// Moves a held coefficient to zero, where it is an edge like any other. The move ends among the `passed`.
    fn release(&mut self, edge: usize, passed: &[usize], column: &[f64]) {
        axpy(&mut self.values, -std::mem::take(&mut self.held[edge]), column);
        self.turn(&Vec::from_iter(
            passed.iter().copied().filter(|&basic| self.sides[basic] * self.values[basic] < 0.0),
        ));
        self.edge_costs[edge] = self.edge_costs[edge].kinked();
    }

    /// Puts some basics on the other side of zero.
    fn turn(&mut self, basics: &[usize]) {
        if !basics.is_empty() {
            let changes = basics.iter().map(|&basic| {
                let (cost, side) = (self.basic_costs[basic], self.sides[basic]);
                self.sides[basic] = -side;
                (basic, side * (cost.above + cost.below))
            });
            self.tableau.add_rows(&changes.collect::<Vec<_>>(), &mut self.duals);
        }
    }
}

/// Walks along an edge, past the basics that change sign, for as long as the cost falls.
struct LineSearch {
    /// For each basic, the bits of the inverse distance to its zero, with its place in the group in the last bits.
    keys: Vec<u64>,
    heap: Vec<(u64, usize)>,
    passed: Vec<usize>,
}

impl LineSearch {
    fn new(basics: usize) -> Self {
        Self { keys: vec![0; basics.next_multiple_of(GROUP)], heap: Vec::new(), passed: Vec::new() }
    }

    fn run(&mut self, dictionary: &Dictionary, column: &[f64], direction: f64, descent: f64) -> Option<Stop> {
        const PLACE: u64 = GROUP as u64 - 1;
        let (values, sides) = (dictionary.values.as_slice(), dictionary.sides.as_slice());
        let least = LEAST_PIVOT * column[..PROBES].iter().map(|entry| entry * entry).sum::<f64>().sqrt();
        let nearest = |keys: &[u64; GROUP]| keys.iter().fold(0, |best, &key| key.max(best));
        self.heap.clear();
        vectorized(
            #[inline(always)]
            || {
                let basics = sides.iter().zip(values).zip(column);
                for (i, (key, ((side, value), entry))) in self.keys.iter_mut().zip(basics).enumerate() {
                    let speed = -direction * side * entry;
                    let bits = (speed / larger(side * value, 1e-100)).to_bits() & !PLACE | i as u64 & PLACE;
                    *key = bits & u64::from(speed > least).wrapping_neg();
                }
                for (group, keys) in self.keys.as_chunks().0.iter().enumerate() {
                    self.heap.push((nearest(keys), group));
                }
            },
        );
        let mut heap = BinaryHeap::from(std::mem::take(&mut self.heap));
        self.passed.clear();
        let mut remaining = descent;
        let stop = loop {
            let Some(mut top) = heap.peek_mut().filter(|top| top.0 > 0) else { break None };
            let basic = top.1 * GROUP + (top.0 & PLACE) as usize;
            let cost = dictionary.basic_costs[basic];
            remaining -= (cost.above + cost.below) * column[basic].abs();
            if remaining <= 1e-9 * descent {
                break Some(Stop { basic, length: (sides[basic] * values[basic]).max(0.0) / column[basic].abs() });
            }
            self.passed.push(basic);
            self.keys[basic] = 0;
            top.0 = nearest(&self.keys.as_chunks().0[top.1]);
        };
        self.heap = heap.into_vec();
        stop
    }
}
