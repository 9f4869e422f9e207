"""Options in a program whose locale writes a half as 0,5."""

from harness import python, run


def test_the_locale_does_not_change_how_numbers_are_read_or_written(tmp_path):
    run("localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8")
    program = """
        import ctypes, locale
        locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
        weir = ctypes.CDLL("bazel-bin/libweir.so")
        options, text = ctypes.create_string_buffer(4096), ctypes.create_string_buffer(4096)
        room = ctypes.c_size_t(4096)
        assert weir.weir_options_defaults(options, room) == 0
        assert weir.weir_options_parse(options, b"slack:12.5%,memory_limit:1.5G") == 0
        weir.weir_options_format(options, text, room)
        print(text.value.decode())
        ctypes.CDLL(None).snprintf(text, room, b"%.1f", ctypes.c_double(0.5))
        print(text.value.decode())
    """
    settings, half = python(program, LOCPATH=tmp_path).splitlines()
    assert half == "0,5"
    assert ",slack:0.125,pending_bound:0,memory_limit:1536MiB," in settings
