//! The penalties, through their thresholding rules.

use crate::penalty::Penalty;

/// A thresholding rule: zero, then soft thresholding, then a steeper line that rejoins the identity.
#[derive(Clone, Copy)]
pub struct Shrinkage {
    dead_zone: f64,
    slope: f64,
    offset: f64,
}

impl Shrinkage {
    /// The minimiser for a size ≥ 0. It has no branches, so it vectorises.
    #[inline(always)]
    pub fn of(self, size: f64) -> f64 {
        (size - self.dead_zone).max(self.slope * size - self.offset).max(0.0).min(size)
    }
}

impl Penalty {
    /// The rule for curvature·(x − size)²/2 + penalty(x), which must be convex, as it is at curvature 1.
    #[inline]
    pub fn shrinkage(self, level: f64, curvature: f64) -> Shrinkage {
        let (a, dead_zone) = (self.reach(), level / curvature);
        let bend = match self {
            Self::Lasso => return Shrinkage { dead_zone, slope: 0.0, offset: 0.0 },
            Self::Mcp => a * curvature,
            Self::Scad => (a - 1.0) * curvature,
        };
        Shrinkage { dead_zone, slope: bend / (bend - 1.0), offset: a * level / (bend - 1.0) }
    }

    /// The x that minimises curvature·(x − value)²/2 + penalty(|x|).
    #[inline]
    pub fn threshold(self, value: f64, level: f64, curvature: f64) -> f64 {
        let (size, a) = (value.abs(), self.reach());
        let concavity = if self == Self::Mcp { a.recip() } else { (a - 1.0).recip() };
        if self == Self::Lasso || curvature > concavity * (1.0 + 1e-9) {
            return self.shrinkage(level, curvature).of(size).copysign(value);
        }
        // The middle of the penalty is then concave, so the minimum lies on one side of it.
        let (near, plateau) = match self {
            Self::Mcp => (0.0, 0.5 * a * level * level),
            _ => ((size - level / curvature).clamp(0.0, level), 0.5 * (a + 1.0) * level * level),
        };
        let far = size.max(a * level);
        let misfit = |x: f64| 0.5 * curvature * (x - size).powi(2);
        if misfit(far) + plateau < misfit(near) + level * near { far } else { near }.copysign(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The penalty at level 1, from its definition.
    fn value(penalty: Penalty, size: f64) -> f64 {
        let (a, x) = (penalty.reach(), size.min(penalty.reach()));
        match penalty {
            Penalty::Mcp => x - x * x / (2.0 * a),
            Penalty::Lasso => x,
            Penalty::Scad if x <= 1.0 => x,
            Penalty::Scad => (2.0 * a * x - x * x - 1.0) / (2.0 * (a - 1.0)),
        }
    }

    proptest! {
        #[test]
        fn no_point_of_a_grid_beats_the_threshold(target in -8.0..8.0, curvature in 0.02..3.0) {
            for penalty in [Penalty::Mcp, Penalty::Scad, Penalty::Lasso] {
                let objective = |x: f64| 0.5 * curvature * f64::powi(x - target, 2) + value(penalty, x.abs());
                let ours = objective(penalty.threshold(target, 1.0, curvature));
                prop_assert!((-900..900).all(|step| ours <= objective(f64::from(step) / 100.0) + 1e-12));
            }
        }
    }
}
