"""Tables in files: reading them, typing their cells, grouping them on disk, and writing CSV.

There is one way in, whatever the size. `table` copies a file's cells to a spool, `survey` settles
how each column is written, and `dataset` hands out typed rows: all at once, or through `grouping`.
"""
