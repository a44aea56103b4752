# The libraries that Debian 12 lacks or has too old. `./run` installs them into build/deps;
# any conda client can too: conda env create -f environment.yml
name: quantscope
channels:
  - conda-forge
dependencies:
  - libhwy 1.4.*
  - libjemalloc 5.*
  - libonnx 1.22.*
  - libopenblas 0.3.* *pthreads*
  - onnxruntime-cpp ==1.24.2 *cpu
  - tbb-devel 2023.*
