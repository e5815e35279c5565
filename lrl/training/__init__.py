"""The drivers, which use losses, solvers, learners and oracles only through their protocols.

`learn` runs stream.py, which feeds the loop in online.py. `optimize` runs optimizer.py, and
`certify` runs certifying.py. All of them work on shards (shard.py), which packing.py builds from
tasks. Stored shards are visited through passes.py, or through cluster.py on Dask.
"""
