//! Sparsity penalties, as the weights of their local linear approximations.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Penalty {
    Lasso,
    Scad,
    Mcp,
}

impl Penalty {
    /// The penalty's slope as a share of the lasso's, at a coefficient of `size` times the penalty level.
    pub fn weight(self, size: f64) -> f64 {
        /// The sizes at which the penalties turn flat, as their authors recommend.
        const SCAD_REACH: f64 = 3.7;
        const MCP_REACH: f64 = 3.0;
        match self {
            Self::Lasso => 1.0,
            Self::Scad => ((SCAD_REACH - size) / (SCAD_REACH - 1.0)).clamp(0.0, 1.0),
            Self::Mcp => (1.0 - size / MCP_REACH).max(0.0),
        }
    }
}
