"""A fitted model as a polars expression."""

import polars as pl

from hetreg.frames import column
from hetreg.scoring import Scorer


def prediction(scorer: Scorer) -> pl.Expr:
    """The scorer applied batch by batch, so that queries stream and read only the columns that the model uses."""
    quantiles = scorer.weights.quantiles
    fields = [f"q{level:g}" for level in quantiles or ()]

    def score(batch: pl.Series) -> pl.Series:
        predictions = scorer.predict(batch.struct.unnest())
        return pl.DataFrame(predictions, schema=fields, orient="row").to_struct() if fields else pl.Series(predictions)

    # A model without effects reads no column, yet needs the number of rows.
    inputs = [column(name) for name in scorer.encoder.columns] or [pl.nth(0)]
    dtype = pl.Struct(dict.fromkeys(fields, pl.Float64)) if fields else pl.Float64()
    return pl.struct(inputs).map_batches(score, return_dtype=dtype, is_elementwise=True).alias("prediction")
