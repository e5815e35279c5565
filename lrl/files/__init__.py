"""Tables in files: from bytes to frames and back, and grouping on disk.

There is one way in, whatever the size. `table` copies the cells of `delimited`, `workbook` or
`parquet` files to a spool, `fields` has `lrl.tables` settle how each column is written, and
`dataset` hands out typed rows: all at once, or through `grouping`.
"""
