//! Comparing a pair's strength on two sides, with slides as the replicates where there are several, and else fields.

use std::collections::BTreeMap;
use std::iter::Sum;

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::network::products::{Products, log_q_values};
use crate::network::settings::SLIDE_SD;

/// Sums over replicates with weights w and estimates r: of w, wr, w², w²r and w²r², and w² times r's sampling variance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replicates(pub [f64; 6]);

impl Sum for Replicates {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |total, part| Self(std::array::from_fn(|k| total.0[k] + part.0[k])))
    }
}

impl Replicates {
    fn one(w: f64, r: f64, variance: f64) -> Self {
        if w > 0.0 { Self([w, w * r, w * w, w * w * r, (w * r).powi(2), w * w * variance]) } else { Self::default() }
    }

    /// Some fields, given each one's products. The artefacts' errors add up in full.
    pub fn of_fields(fields: impl Iterator<Item = Products>) -> Self {
        let mut total = Products::default();
        let fields = fields.inspect(|&field| total += field);
        let mut sums: Self = fields.map(|field| Self::one(field.weight.into(), field.estimate(), 0.0)).sum();
        sums.0[5] = Self::one(total.weight.into(), 0.0, total.standard_error().powi(2)).0[5];
        sums
    }

    fn weight(&self) -> f64 {
        self.0[0]
    }

    fn mean(&self) -> f64 {
        self.0[1] / self.0[0]
    }

    /// Kish's effective number.
    fn count(&self) -> f64 {
        self.0[0].powi(2) / self.0[2]
    }

    fn sampling_variance(&self) -> f64 {
        self.0[5] / self.0[0].powi(2)
    }

    /// The variance of the mean by the replicates' scatter, and its degrees of freedom; `None` for a lone replicate.
    fn scatter(&self) -> Option<(f64, f64)> {
        let ([w, _, ww, wwr, wwrr, _], mean, count) = (self.0, self.mean(), self.count());
        let squares = (wwrr - 2.0 * mean * wwr + mean * mean * ww) / (w * w);
        (count > 1.0 + 1e-6).then(|| (squares * count / (count - 1.0), count - 1.0))
    }

    /// A whole slide's side as one replicate. Past a few hundred cells, more make it no better a witness of its kind.
    fn as_slide(&self) -> Self {
        Self::one(slide_weight(&[*self]), self.mean(), self.sampling_variance())
    }
}

fn slide_weight(sides: &[Replicates]) -> f64 {
    sides.iter().map(|side| side.weight().recip() + SLIDE_SD * SLIDE_SD).sum::<f64>().recip()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replication {
    Fields,
    Slides,
    /// Slides that each have both sides.
    PairedSlides,
}

#[derive(Clone, Copy, Debug)]
pub struct Difference {
    pub estimates: [f64; 2],
    /// The difference's 95% interval.
    pub bounds: [f64; 2],
    pub p_value: f64,
}

pub struct Contrast {
    pub replication: Replication,
    /// For each slide that is used, its sections on each side.
    slides: Vec<[Vec<usize>; 2]>,
}

impl Contrast {
    /// From the slide of each section, and the sections of each side.
    pub fn new(slide_of: &[usize], sides: &[Vec<usize>; 2]) -> Self {
        let mut slides: BTreeMap<usize, [Vec<usize>; 2]> = BTreeMap::new();
        for (side, sections) in sides.iter().enumerate() {
            sections.iter().for_each(|&section| slides.entry(slide_of[section]).or_default()[side].push(section));
        }
        let mut slides: Vec<_> = slides.into_values().collect();
        let [ours, theirs] = [0, 1].map(|side| slides.iter().filter(|slide| !slide[side].is_empty()).count());
        let paired = ours + theirs - slides.len();
        let replication = if paired > 1 && 2 * paired > ours.max(theirs) {
            slides.retain(|slide| slide.iter().all(|side| !side.is_empty()));
            Replication::PairedSlides
        } else if ours + theirs > 2 {
            Replication::Slides
        } else {
            Replication::Fields
        };
        Self { replication, slides }
    }

    /// Tests one pair, given each section's replicates as they were measured and as they would be at equal counts.
    ///
    /// Higher counts reveal more of the same dependence, so both must differ, and in one direction. The interval spans
    /// both of theirs, which makes it agree with the p-value.
    pub fn test(&self, sections: &[[Replicates; 2]]) -> Difference {
        let [measured, levelled] = [0, 1].map(|scale| self.student(|section| sections[section][scale]));
        let [first, second] = [measured, levelled].map(|test| test.estimates[0] - test.estimates[1]);
        if measured.p_value.is_nan() {
            return measured;
        }
        Difference {
            estimates: measured.estimates,
            bounds: [measured.bounds[0].min(levelled.bounds[0]), measured.bounds[1].max(levelled.bounds[1])],
            p_value: if first * second < 0.0 { 1.0 } else { measured.p_value.max(levelled.p_value) },
        }
    }

    /// Welch's test, or the paired one. The scatter counts as at least the sampling variance.
    fn student(&self, section: impl Fn(usize) -> Replicates) -> Difference {
        let of_slide = |slide: &[Vec<usize>; 2]| slide.each_ref().map(|side| side.iter().map(|&at| section(at)).sum());
        let slides: Vec<[Replicates; 2]> = self.slides.iter().map(of_slide).collect();
        let replicate = |slide: &[Replicates; 2], side: usize| match self.replication {
            Replication::Fields => slide[side],
            Replication::Slides => slide[side].as_slide(),
            Replication::PairedSlides => Replicates::one(slide_weight(slide), slide[side].mean(), 0.0),
        };
        let sides: [Replicates; 2] = [0, 1].map(|side| slides.iter().map(|slide| replicate(slide, side)).sum());
        let change = |[a, b]: &[Replicates; 2]| {
            Replicates::one(slide_weight(&[*a, *b]), a.mean() - b.mean(), a.sampling_variance() + b.sampling_variance())
        };
        let paired = self.replication == Replication::PairedSlides;
        let samples = if paired { vec![slides.iter().map(change).sum()] } else { sides.to_vec() };
        let estimates = sides.map(|side| side.mean());
        let untestable = Difference { estimates, bounds: [f64::NAN; 2], p_value: f64::NAN };
        let Some((variance, degrees_of_freedom)) = welch(&samples) else { return untestable };
        let Ok(student) = StudentsT::new(0.0, 1.0, degrees_of_freedom) else { return untestable };
        let score = (estimates[0] - estimates[1]) / variance.sqrt();
        if !score.is_finite() {
            return untestable;
        }
        let critical = student.inverse_cdf(0.975);
        Difference {
            estimates,
            bounds: [score - critical, score + critical].map(|bound| bound * variance.sqrt()),
            p_value: (2.0 * student.sf(score.abs())).clamp(f64::MIN_POSITIVE, 1.0),
        }
    }
}

/// The variance of the samples' summed means, and its degrees of freedom. A lone replicate scatters as the others do.
fn welch(samples: &[Replicates]) -> Option<(f64, f64)> {
    let (largest, (scatter, degrees_of_freedom)) =
        samples.iter().filter_map(|sample| Some((sample, sample.scatter()?))).max_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
    let floored = |sample: &Replicates, scatter: f64| scatter.max(sample.sampling_variance());
    let parts: Option<Vec<(f64, f64)>> =
        samples.iter().map(|sample| sample.scatter().map(|(own, free)| (floored(sample, own), free))).collect();
    let Some(parts) = parts else {
        let each = floored(largest, scatter) * largest.count();
        let variance = samples.iter().map(|sample| floored(sample, each / sample.count())).sum();
        return Some((variance, degrees_of_freedom.max(1.0)));
    };
    let variance: f64 = parts.iter().map(|part| part.0).sum();
    Some((variance, (variance.powi(2) / parts.iter().map(|(part, free)| part * part / free).sum::<f64>()).max(1.0)))
}

/// The candidates' q-values among all `pairs`. The few that are `linked` in the whole tissue share half of the rate.
///
/// A pair's pooled strength is nearly independent of its difference, so weighting by it keeps the rate. Choosing the
/// pairs that are called on one side would not.
pub fn q_values(differences: &[Difference], linked: &[bool], pairs: usize) -> Vec<f64> {
    let few = linked.iter().filter(|&&linked| linked).count();
    let groups = if few == 0 || few == pairs { 1.0 } else { 2.0 };
    let weighted = |(difference, &linked): (&Difference, &bool)| {
        let share = if linked { few } else { pairs - few } as f64 / pairs as f64;
        if difference.p_value.is_nan() { 0.0 } else { (groups * share * difference.p_value).ln() as f32 }
    };
    let log_q = log_q_values(&differences.iter().zip(linked).map(weighted).collect::<Vec<_>>(), pairs);
    let q_value = |(log_q, difference): (f32, &Difference)| match difference.p_value {
        p if p.is_nan() => p,
        p => f64::from(log_q).exp().max(p),
    };
    log_q.into_iter().zip(differences).map(q_value).collect()
}
