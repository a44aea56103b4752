# The peer that only `./run bench` links.
name: quantscope-benchmarks
channels:
  - conda-forge
dependencies:
  - onednn 3.* *omp*
