version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore:
    - grpc # The standard fixes these names.
    - inference # So does the Open Inference Protocol.
