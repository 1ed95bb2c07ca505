# Laid over compose.yaml, for a machine without a GPU.
services:
  gemmserve:
    environment:
      GEMMSERVE_DEVICE: cpu
    deploy: !reset null
