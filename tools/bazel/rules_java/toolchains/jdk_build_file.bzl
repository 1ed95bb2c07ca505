"""Bazel loads this in every workspace. gemmserve has no Java, so it is empty."""

JDK_BUILD_TEMPLATE = ""
