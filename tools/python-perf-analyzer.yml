# The libraries of NVIDIA's perf_analyzer, whose wheel needs glibc 2.38.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - sysroot_linux-64=2.39
  - libstdcxx
  - libzlib
  - openssl=3
