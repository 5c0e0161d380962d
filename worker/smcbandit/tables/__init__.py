"""Reads users' tables with DuckDB: CSV, JSON Lines and Parquet, as people really save them."""
