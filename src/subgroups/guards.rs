//! When a mixture's components are subgroups, rather than pieces of one regression's noise or trend.

use super::mixture::{Component, Mixture};
use super::sample::{Sample, leading, position_of_largest};
use crate::numeric::simd::{dot, sum};

/// A component with fewer members is never a subgroup.
pub const LEAST_MEMBERS: usize = 8;
/// A subgroup that was asked for gets at least this many.
const LEAST_REQUESTED: usize = 4;
/// Components must lie this many standard deviations apart. Closer ones mimic non-normal noise.
const LEAST_SEPARATION: f64 = 3.0;
/// A component with this share of the rows is a subgroup however scattered it is.
const LARGE_SHARE: f64 = 0.1;
/// A smaller one needs a hundredth of the rows, within these bounds,
const SMALL_MEMBERS: (f64, f64) = (20.0, 100.0);
/// and a standard deviation within this factor of the largest one's.
const SMALL_SCATTER: f64 = 2.5;

/// Whether the components are far apart, and each that would be called a subgroup stands out from the others.
pub fn is_distinct(mixture: &Mixture) -> bool {
    let components = &mixture.components;
    let pairs_apart = |(k, a): (usize, &Component)| components[..k].iter().all(|b| Pair::new(a, b).is_apart());
    let subgroups = sizeable(mixture);
    components.iter().enumerate().all(pairs_apart) && subgroups.iter().all(|own| stands_out(own, &subgroups))
}

/// The rows at a detection limit: tied at an end of the response's range, which the trend of `single` runs into.
pub fn rows_at_limit(sample: &Sample, single: &Mixture) -> Vec<usize> {
    /// Ties are at a limit if the third of the rows that the trend puts furthest away holds under this share of them.
    const FAR_SHARE: f64 = 0.1;
    let (response, residuals) = (&sample.response, &single.components[0].residuals);
    let at_limit = |side: f64| {
        let limit = response[position_of_largest(response.iter().map(|y| side * y))];
        let tied: Vec<usize> = (0..sample.rows()).filter(|&row| response[row] == limit).collect();
        let far =
            leading((0..sample.rows()).map(|row| (row, side * (residuals[row] - response[row]))), sample.rows() / 3);
        let far_ties = far.iter().filter(|&&row| response[row] == limit).count();
        (tied.len() >= LEAST_MEMBERS && (far_ties as f64) < FAR_SHARE * tied.len() as f64).then_some(tied)
    };
    [-1.0, 1.0].into_iter().filter_map(at_limit).flatten().collect()
}

/// Whether some component consists mostly of these rows.
pub fn isolates(mixture: &Mixture, rows: &[usize]) -> bool {
    const MOSTLY: f64 = 0.7;
    mixture.components.iter().any(|own| rows.iter().map(|&row| own.posterior[row]).sum::<f64>() > MOSTLY * own.size())
}

/// Whether every component is the most probable one for a few rows.
pub fn is_populated(mixture: &Mixture) -> bool {
    populated_labels(mixture) == mixture.labels()
}

/// The most probable labels, except that a component with hardly any rows takes those that suit it best.
pub fn populated_labels(mixture: &Mixture) -> Vec<usize> {
    let (mut labels, mut sizes) = (mixture.labels(), vec![0; mixture.components.len()]);
    labels.iter().for_each(|&label| sizes[label] += 1);
    for (k, component) in mixture.components.iter().enumerate() {
        for _ in sizes[k]..LEAST_REQUESTED {
            let spare = (0..labels.len()).filter(|&row| sizes[labels[row]] > LEAST_REQUESTED);
            for row in leading(spare.map(|row| (row, component.posterior[row])), 1) {
                sizes[std::mem::replace(&mut labels[row], k)] -= 1;
                sizes[k] += 1;
            }
        }
    }
    labels
}

/// Which components are subgroups. The others have gathered outliers.
pub fn subgroup_flags(mixture: &Mixture) -> Vec<bool> {
    let subgroups = sizeable(mixture);
    // A small component may have been too small to test in the subsample that the mixture was chosen on.
    let is_subgroup = |own: &Component| {
        subgroups.iter().any(|&other| std::ptr::eq(own, other)) && (is_large(own) || stands_out(own, &subgroups))
    };
    mixture.components.iter().map(is_subgroup).collect()
}

fn is_large(component: &Component) -> bool {
    component.size() >= (LARGE_SHARE * component.posterior.len() as f64).max(LEAST_MEMBERS as f64)
}

/// The components that are too large or too tight to be outliers.
fn sizeable(mixture: &Mixture) -> Vec<&Component> {
    let largest = &mixture.components[position_of_largest(mixture.components.iter().map(Component::size))];
    let least = (largest.posterior.len() as f64 / 100.0).clamp(SMALL_MEMBERS.0, SMALL_MEMBERS.1);
    let is_tight = |own: &Component| own.variance <= SMALL_SCATTER.powi(2) * largest.variance;
    let is_sizeable =
        |own: &&Component| std::ptr::eq(*own, largest) || is_large(own) || (own.size() >= least && is_tight(own));
    mixture.components.iter().filter(is_sizeable).collect()
}

fn stands_out(own: &Component, subgroups: &[&Component]) -> bool {
    subgroups.iter().filter(|other| other.size() > own.size()).all(|major| Pair::new(major, own).is_real())
}

struct Pair<'a> {
    major: &'a Component,
    minor: &'a Component,
    /// Each row's fitted value under the minor component, less that under the major one.
    gaps: Vec<f64>,
    least_gap: f64,
}

impl<'a> Pair<'a> {
    fn new(major: &'a Component, minor: &'a Component) -> Self {
        let gaps = major.residuals.iter().zip(&minor.residuals).map(|(major, minor)| major - minor).collect();
        Self { major, minor, gaps, least_gap: LEAST_SEPARATION * (0.5 * (major.variance + minor.variance)).sqrt() }
    }

    fn mean_square_gap(&self) -> f64 {
        dot(&self.gaps, &self.gaps) / self.gaps.len() as f64
    }

    fn is_apart(&self) -> bool {
        self.mean_square_gap() >= self.least_gap.powi(2)
    }

    /// Whether the minor component is more than a bend in the major one's trend or the tail of its noise.
    fn is_real(&self) -> bool {
        /// Components are parallel if a constant makes up this share of their squared gap.
        const PARALLEL: f64 = 0.75;
        /// The valley between two real components has at most this share of the rows at the minor one's peak.
        const VALLEY: f64 = 0.8;
        /// The same, for the peak's mirror image on the other side of the major component.
        const MIRROR: f64 = 0.5;
        /// About half of a real component's members lie at its peak. Stray rows that it has gathered do not.
        const GATHERED: f64 = 0.35;
        let is_parallel = (sum(&self.gaps) / self.gaps.len() as f64).powi(2) > PARALLEL * self.mean_square_gap();
        let peak = self.rows_near(|gap| gap);
        let has_valley = || self.rows_near(|gap| self.valley(gap)) < VALLEY * peak;
        // Lopsided noise can only be mimicked by a parallel component; heavy tails, by a small one of any slope.
        let is_lopsided = || self.rows_near(|gap| -gap) < MIRROR * peak;
        let is_gathered = is_large(self.minor) || peak >= GATHERED * self.members(self.minor, f64::abs);
        self.coexist() && is_gathered && ((!is_parallel && (is_large(self.minor) || is_lopsided())) || has_valley())
    }

    /// How many members `own` has among the rows where `size` of the gap is large.
    fn members(&self, own: &Component, size: impl Fn(f64) -> f64) -> f64 {
        own.posterior.iter().zip(&self.gaps).filter(|&(_, &gap)| size(gap) >= self.least_gap).map(|row| row.0).sum()
    }

    /// Whether both have members on one side of where they cross. The two arms of a bent line do not.
    fn coexist(&self) -> bool {
        /// Each needs this fraction of its overall share on that side.
        const FRACTION: f64 = 0.2;
        let overall = self.minor.share / (self.major.share + self.minor.share);
        [1.0, -1.0].into_iter().any(|side| {
            let [major, minor] = [self.major, self.minor].map(|own| self.members(own, |gap| side * gap));
            major.min(minor) >= 1.0
                && minor >= FRACTION * overall * (major + minor)
                && major >= FRACTION * (1.0 - overall) * (major + minor)
        })
    }

    /// About where, between the major component's fit and `gap`, the two are equally probable.
    fn valley(&self, gap: f64) -> f64 {
        let (major, minor) = (self.major.variance.sqrt(), self.minor.variance.sqrt());
        let shift = major * minor * (self.major.share / self.minor.share).ln() / gap.abs();
        (gap.abs() * major / (major + minor) + shift).min(gap.abs() - 1.5 * minor).copysign(gap)
    }

    /// Where the two are far apart, how many of their rows lie about `offset(gap)` from the major component's fit.
    fn rows_near(&self, offset: impl Fn(f64) -> f64) -> f64 {
        let reach = 0.75 * self.minor.variance.sqrt();
        let is_near = |&i: &usize| {
            self.gaps[i].abs() >= self.least_gap && (self.major.residuals[i] - offset(self.gaps[i])).abs() <= reach
        };
        (0..self.gaps.len()).filter(is_near).map(|i| self.major.posterior[i] + self.minor.posterior[i]).sum()
    }
}
