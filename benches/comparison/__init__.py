"""The parts of compare.py.

A *contender* is one way to do the work, and a *run* is its figures from one launch. A *section*
is contenders that take turns, each with one run a *round*. Ratios are between runs of one round.

`sections` says who runs, `rig` launches them, and `corpora` and `cgroup` set the scene. `results`
keeps the runs; `targets`, `table` and `chart` read only those. `fio` measures the disk, `machine`
describes the host, and `reports` runs the benchmarks that are scripts of their own.
"""
