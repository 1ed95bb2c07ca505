cc_test(
    name = "server_test",
    srcs = glob(["*_test.cc"]),
    deps = [
        "//server/batch:scheduler",
        "//server/batch:staging_pool",
        "//server/batch:watchdog",
        "//server/engine:cpu",
        "//server/rpc:streak",
        "//server/store:weight_cache",
        "//tests/support:arrays",
        "//tests/support:process",
    ],
)
