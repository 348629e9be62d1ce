"""A fitted model as a polars expression."""

import polars as pl

from hetreg.errors import CellError
from hetreg.serving.frames import column
from hetreg.serving.scorer import Scorer


def output_names(scorer: Scorer) -> list[str]:
    return [f"q{level:g}" for level in scorer.weights.quantiles or ()] or ["prediction"]


def prediction(scorer: Scorer, row_number: str | None = None) -> pl.Expr:
    """The scorer applied batch by batch, so that queries stream and read only the columns that the model uses.

    A batch does not know where it lies, so an error names its row only if `row_number` is a column that counts them.
    """
    several, names = scorer.weights.quantiles is not None, output_names(scorer)

    def score(batch: pl.Series) -> pl.Series:
        rows = batch.struct.unnest()
        try:
            predictions = scorer.predict(rows)
        except CellError as error:
            raise error.in_row(None if row_number is None else rows[row_number][error.row]) from None
        return pl.DataFrame(predictions, schema=names, orient="row").to_struct() if several else pl.Series(predictions)

    inputs = [column(name) for name in [*scorer.encoder.columns, row_number] if name is not None]
    dtype = pl.Struct(dict.fromkeys(names, pl.Float64)) if several else pl.Float64()
    # A model without effects reads no column, yet needs the number of rows.
    return (
        pl.struct(inputs or pl.nth(0)).map_batches(score, return_dtype=dtype, is_elementwise=True).alias("prediction")
    )
