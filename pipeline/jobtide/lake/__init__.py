"""The lake: events as Parquet, the raw archive, and the views over them."""
