import subprocess
import sys

PROGRAM = """
import sys
from ferrybus.foundation.kept_modules import keep_modules

sys.path.append(sys.argv[1])
keep_modules({f"{sys.argv[1]}/{name}.py": b"version = 'kept'" for name in ("helper", "csv", "tools/inner")})
import csv, helper, other, tools.inner
print(helper.version, tools.inner.version, other.version, hasattr(csv, "reader"))
"""


def test_a_module_that_is_imported_late_is_the_kept_one_and_hides_no_standard_module(tmp_path):
    (tmp_path / "tools").mkdir()
    for name in ("helper", "csv", "other", "tools/inner"):
        (tmp_path / f"{name}.py").write_text("version = 'saved'")
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], text=True)
    assert printed == "kept kept saved True\n"
