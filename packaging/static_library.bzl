"""A static library that stands alone."""

# buildifier: disable=native-cc-common
# buildifier: disable=native-cc-info
def _static_library_impl(ctx):
    objects = [
        file
        for input in ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
        for library in input.libraries
        for file in library.pic_objects or library.objects
    ]
    toolchain = ctx.attr._toolchain[cc_common.CcToolchainInfo]
    merged = ctx.actions.declare_file("weir.o")
    archive = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.run_shell(
        inputs = depset(objects, transitive = [toolchain.all_files]),
        outputs = [merged, archive],
        arguments = [file.path for file in objects],
        command = """
            "$LD" -r -o "$MERGED" "$@" &&
            "$OBJCOPY" --wildcard --keep-global-symbol='weir_*' "$MERGED" &&
            "$AR" rcsD "$ARCHIVE" "$MERGED"
        """,
        env = {
            "AR": toolchain.ar_executable,
            "ARCHIVE": archive.path,
            "LD": toolchain.ld_executable,
            "MERGED": merged.path,
            "OBJCOPY": toolchain.objcopy_executable,
        },
        mnemonic = "StaticLibrary",
    )
    return DefaultInfo(files = depset([archive]))

# buildifier: disable=native-cc-info
static_library = rule(
    doc = """A library and its dependencies as one object, in which only weir_* is global, so that
    internal names cannot clash with a program's.""",
    implementation = _static_library_impl,
    attrs = {
        "library": attr.label(providers = [CcInfo]),
        "_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
)
