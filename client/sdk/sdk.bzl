"""Packs a C++ library for programs that are built without Bazel."""

def _cc_sdk(ctx):
    library = ctx.attr.library[CcInfo]
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    objects = [
        file
        for dependency in library.linking_context.linker_inputs.to_list()
        for compiled in dependency.libraries
        for file in compiled.pic_objects
    ]
    headers = library.compilation_context.headers.to_list()

    # Generated headers are included by their path under proto/.
    places = {file: "include/" + (file.short_path if file.is_source else file.short_path.removeprefix("proto/")) for file in headers}
    places |= {file: file.basename for file in ctx.files.extras}
    root = "$stage/" + ctx.label.name
    archive = ctx.actions.declare_file(ctx.label.name + ".tar.gz")
    ctx.actions.run_shell(
        inputs = objects + places.keys(),
        outputs = [archive],
        command = "\n".join(
            ["set -eu", "stage=$(mktemp -d)", "trap 'rm -r \"$stage\"' EXIT"] +
            ['install -D -m 644 %s "%s/%s"' % (file.path, root, place) for file, place in places.items()] +
            [
                '"%s" qcs "%s/libgemmserve.a" %s' % (toolchain.ar_executable, root, " ".join([file.path for file in objects])),
                'tar -C "$stage" -czf %s %s' % (archive.path, ctx.label.name),
            ],
        ),
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([archive]))

cc_sdk = rule(
    doc = "NAME.tar.gz, with libgemmserve.a and the headers of `library` and of all that it uses from this repository.",
    implementation = _cc_sdk,
    attrs = {
        "extras": attr.label_list(allow_files = True, doc = "Files for the top of the archive."),
        "library": attr.label(providers = [CcInfo], mandatory = True),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
)
