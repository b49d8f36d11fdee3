import posixpath
from itertools import product

from ferrybus.foundation.names import folder_of, name_of


def test_paths_are_split_as_posixpath_does():
    for path in ("".join(each) for length in range(7) for each in product("a/.", repeat=length)):
        assert (folder_of(path), name_of(path)) == (posixpath.dirname(path) or ".", posixpath.basename(path))
