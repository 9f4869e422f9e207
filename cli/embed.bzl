"""Compiles a file into the command."""

def embed(name, src):
    """Writes NAME.c, which defines the embedded_file NAME that cli/embedded.h declares."""
    native.genrule(
        name = name,
        srcs = [src],
        outs = [name + ".c"],
        cmd = """{
            echo '#include "cli/embedded.h"'
            echo 'static const unsigned char bytes[] = {'
            od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g'
            echo '0};'
            echo 'const embedded_file %s = {bytes, sizeof bytes - 1};'
        } >$@""" % name,
    )
