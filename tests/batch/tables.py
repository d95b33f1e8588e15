import polars as pl


def table(batches):
    return pl.concat([pl.DataFrame(batch) for batch in batches], how="vertical_relaxed")
