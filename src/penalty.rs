//! Sparsity penalties, as the weights of their local linear approximations.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Penalty {
    Lasso,
    Scad,
    Mcp,
}

impl Penalty {
    /// The penalty is flat beyond this multiple (a) of its level, as its authors recommend.
    #[inline(always)]
    pub fn reach(self) -> f64 {
        match self {
            Self::Mcp => 3.0,
            Self::Scad => 3.7,
            Self::Lasso => f64::MAX,
        }
    }

    /// The penalty's slope as a share of the lasso's, at a coefficient of `size` times the penalty level.
    pub fn weight(self, size: f64) -> f64 {
        match self {
            Self::Lasso => 1.0,
            Self::Scad => ((self.reach() - size) / (self.reach() - 1.0)).clamp(0.0, 1.0),
            Self::Mcp => (1.0 - size / self.reach()).max(0.0),
        }
    }
}
