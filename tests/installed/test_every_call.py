"""Programs that use the documented calls, built against today's headers."""

import pytest
from command import EXAMPLE, ROOT, USER_ENVIRONMENT, succeed

PROGRAMS = ROOT / "tests/installed/programs"


@pytest.mark.parametrize(
    ("compiler", "source"),
    [(["cc", "-std=c99"], "every_call.c"), (["c++", "-std=c++17"], "every_call.cc")],
)
def test_a_native_program(compiler, source, prefix, tmp_path):
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lgrapnel"]
    succeed(*compiler, PROGRAMS / source, *flags, cwd=tmp_path, env=USER_ENVIRONMENT)
    assert succeed(tmp_path / "a.out", EXAMPLE, tmp_path / "saved") == "done\n"


def test_a_python_program(python, tmp_path):
    assert python(PROGRAMS / "every_call.py", EXAMPLE, tmp_path / "saved") == "done\n"
