"""Bazel calls this in every workspace. gemmserve has no Java, so it does nothing."""

def local_java_repository(**_kwargs):
    pass
