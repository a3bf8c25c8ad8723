"""Writing Parquet pages from Arrow tables. PyArrow supplies the schema, and libraries compress."""
