"""A fitted model as a polars expression."""

import polars as pl

from hetreg.errors import CellError, InputError
from hetreg.serving.frames import column
from hetreg.serving.scorer import Scorer


def output_names(scorer: Scorer) -> list[str]:
    return [f"q{level:g}" for level in scorer.weights.quantiles or ()] or ["prediction"]


def prediction(scorer: Scorer, row_number: str | None = None) -> pl.Expr:
    """The scorer applied batch by batch, so that queries stream and read only the columns that the model uses.

    A row that cannot be scored gives null, since polars may move the expression ahead of the filter that drops the row.
    With `row_number`, a column that counts the rows, it is an error instead.
    """
    several, names = scorer.weights.quantiles is not None, output_names(scorer)

    def score(batch: pl.Series) -> pl.Series:
        rows = batch.struct.unnest()
        try:
            predictions = scorer.predict(rows)
        except InputError as error:
            if row_number is not None:
                raise (error.in_row(rows[row_number][error.row]) if isinstance(error, CellError) else error) from None
            predictions = scorer.predict_or_nan(rows)
        if not several:
            return pl.Series(predictions, nan_to_null=True)
        outputs = pl.DataFrame(predictions, schema=names, orient="row")
        return outputs.select(pl.when(pl.first().is_not_nan()).then(pl.struct(pl.all()))).to_series()

    inputs = [column(name) for name in [*scorer.encoder.columns, row_number] if name is not None]
    dtype = pl.Struct(dict.fromkeys(names, pl.Float64)) if several else pl.Float64()
    # A model without effects reads no column, yet needs the number of rows.
    return (
        pl.struct(inputs or pl.nth(0)).map_batches(score, return_dtype=dtype, is_elementwise=True).alias("prediction")
    )
