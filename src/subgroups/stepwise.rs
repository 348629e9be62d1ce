//! The mixture's M-step: weighted least squares that adds and drops single slopes.

use super::mixture::{Component, Context};
use super::sample::leading;
use super::settings::{FEW_COLUMNS, MOST_SLOPES, NEWCOMERS};
use super::sweep::Sweep;
use crate::numeric::simd::dot;

/// A candidate slope of one component.
struct Entry {
    component: usize,
    column: usize,
    slot: usize,
    /// The slope is worth its cost if it divides the residual sum of squares by more than this.
    hurdle: f64,
}

pub struct Stepwise<'a> {
    context: Context<'a>,
    /// For each component, its candidate columns, in ascending order.
    candidates: Vec<Vec<usize>>,
    entries: Vec<Entry>,
    sweep: Sweep,
    weights: Vec<f64>,
}

impl<'a> Stepwise<'a> {
    pub fn new(context: Context<'a>, components: usize) -> Self {
        let (entries, sweep, weights) = Default::default();
        let candidates = vec![context.sample.sparse().take(FEW_COLUMNS).collect(); components];
        Self { context, candidates, entries, sweep, weights }
    }

    /// Renews the candidates of a wide design if asked to `screen`. Returns whether every column had its chance.
    pub fn propose(&mut self, components: &[Component], screen: bool) -> bool {
        let Context { sample, costs, .. } = self.context;
        let narrow = sample.sparse().len() <= FEW_COLUMNS;
        if narrow || !screen {
            return narrow;
        }
        let gradient = |c: &Component| c.weights.iter().zip(&c.residuals).map(|(w, r)| w * r).collect();
        let gradients: Vec<Vec<f64>> = components.iter().map(gradient).collect();
        let open: Vec<usize> = sample.sparse().filter(|&j| costs[j].is_finite()).collect();
        let mut products = Vec::with_capacity(open.len() * gradients.len());
        for &j in &open {
            products.extend(gradients.iter().map(|gradient| dot(sample.column(j), gradient)));
        }
        for (k, component) in components.iter().enumerate() {
            let criterion = |(&j, products): (&usize, &[f64])| (j, products[k].powi(2) / costs[j]);
            let mut columns = leading(open.iter().zip(products.chunks(gradients.len())).map(criterion), NEWCOMERS);
            columns.extend(component.slopes(sample).iter().map(|&(j, _)| j));
            columns.sort_unstable();
            columns.dedup();
            self.candidates[k] = columns;
        }
        true
    }

    /// Replaces the components' terms by the best that single additions and removals reach.
    pub fn refit(&mut self, components: &mut [Component], crowding: f64) {
        let Context { sample, costs, .. } = self.context;
        // The variables are each group's rough columns, then the intercepts, then the candidate slopes.
        let first_intercept = components.iter().map(|c| (c.group + 1) * sample.rough).max().unwrap_or(0);
        let dense_slots =
            |k: usize, group: usize| (group * sample.rough..(group + 1) * sample.rough).chain([first_intercept + k]);
        let dense = first_intercept + components.len();
        let variables = dense + self.candidates.iter().map(Vec::len).sum::<usize>();
        self.sweep.reset(variables);
        self.entries.clear();
        let (mut columns, mut slots) = (Vec::with_capacity(variables + 1), Vec::with_capacity(variables + 1));
        for (k, component) in components.iter().enumerate() {
            columns.clear();
            columns.extend((0..=sample.rough).map(|j| sample.column(j)));
            slots.clear();
            slots.extend(dense_slots(k, component.group));
            for &column in &self.candidates[k] {
                let hurdle = (crowding * costs[column] / sample.rows() as f64).exp();
                let slot = dense + self.entries.len();
                self.entries.push(Entry { component: k, column, slot, hurdle });
                columns.push(sample.column(column));
                slots.push(slot);
            }
            columns.push(&sample.response);
            slots.push(variables);
            let precision = component.variance.recip();
            self.weights.clear();
            self.weights.extend(component.weights.iter().map(|weight| weight * precision));
            self.sweep.add_rows(&columns, &slots, &self.weights);
        }
        (0..dense).rev().for_each(|slot| self.sweep.toggle(slot));
        self.select(components, dense);

        for (k, component) in components.iter_mut().enumerate() {
            let slopes = self.entries.iter().filter(|entry| entry.component == k && self.sweep.includes(entry.slot));
            let terms = dense_slots(k, component.group).enumerate().chain(slopes.map(|e| (e.column, e.slot)));
            component.terms.clear();
            component.terms.extend(terms.map(|(column, slot)| (column, self.sweep.coefficient(slot))));
        }
    }

    /// Minimises m·log RSS plus the slopes' costs, starting from the slopes in use.
    fn select(&mut self, components: &[Component], dense: usize) {
        let Self { context: Context { sample, .. }, entries, sweep, .. } = self;
        // A model may spend half its rows on coefficients, and so may each component.
        let mut room = (sample.rows() / 2) as isize - dense as isize;
        let mut own_room: Vec<isize> =
            components.iter().map(|c| MOST_SLOPES.min(c.size() as usize / 2) as isize).collect();
        let toggle = |entry: &Entry, sweep: &mut Sweep, room: &mut isize, own_room: &mut [isize]| {
            let before = isize::from(sweep.includes(entry.slot));
            sweep.toggle(entry.slot);
            let added = isize::from(sweep.includes(entry.slot)) - before;
            *room -= added;
            own_room[entry.component] -= added;
        };
        for entry in entries.iter() {
            let in_use = components[entry.component].slopes(sample).iter().any(|&(j, _)| j == entry.column);
            if in_use && room > 0 && own_room[entry.component] > 0 {
                toggle(entry, sweep, &mut room, &mut own_room);
            }
        }
        // Once the fit is exact, what is left is rounding error, which no slope should be bought to explain.
        let floor = 1e-12 * sample.rows() as f64 / components[0].variance;
        for _ in 0..2 * entries.len() {
            let squares = sweep.residual_squares().max(floor);
            let mut best = (squares * (1.0 - 1e-9), None);
            for entry in entries.iter() {
                let after = (squares + sweep.change(entry.slot)).max(floor);
                let criterion = match sweep.includes(entry.slot) {
                    true => after / entry.hurdle,
                    false if room > 0 && own_room[entry.component] > 0 => after * entry.hurdle,
                    false => continue,
                };
                if criterion < best.0 {
                    best = (criterion, Some(entry));
                }
            }
            let Some(entry) = best.1 else { break };
            toggle(entry, sweep, &mut room, &mut own_room);
        }
    }
}
