# The interpreter of tools/python.sh, and the installer of its packages.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - uv=0.12
