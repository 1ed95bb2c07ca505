"""Bazel calls these in every workspace. gemmserve has no Java, so they do nothing."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
