"""What is on the fake disk, and what a power cut may leave of it.

Until it is synced, each create, rename and unlink may be forgotten on its own, unless a later one that is kept
involves the same name. A rename is atomic, and is safe once the folder of the new name is synced. A file's
sync saves its bytes and time, but not its name.
"""

import os

FOLDER = "folder"  # in the place of an inode
EMPTY = (b"", 0)


class State:
    """`names` maps paths to inodes, and `files` maps inodes to bytes and time."""

    def __init__(self, names, files):
        self.names, self.files = names, files
        self.safe_names, self.safe_files = names, files
        self.changes = ()  # not yet safe, oldest first; each maps paths to an inode, or to None
        self.step = "the start"

    def images(self):
        """What a cut may leave, as (description, image): all forgotten, each part alone forgotten or kept, none."""
        inodes = {*self.safe_names.values(), *(inode for each in self.changes for inode in each.values())}
        unsynced = [each for each in self.files if each in inodes and self.files[each] != self._safe(each)]
        parts = [(os.path.dirname(new_name(each)), index) for index, each in enumerate(self.changes)]
        parts += [(os.path.dirname(self._name_of(inode)), f"#{inode}") for inode in unsynced]
        everything = {part for _, part in parts}
        groups = [{part} for _, part in parts]
        for place_of in (str, lambda folder: folder.partition("/")[0]):  # each folder, then each disk
            places = sorted({place_of(folder) for folder, _ in parts})
            groups += [{part for folder, part in parts if place_of(folder) == place} for place in places]
        for lost in (everything, *groups, *(everything - group for group in groups), set()):
            yield self._describe(lost), self._image(lost)
        for inode in unsynced:
            (old, _), (new, modified) = self._safe(inode), self.files[inode]
            if new.startswith(old) and not self._name_of(inode).endswith(".sqlite"):
                torn = {inode: (new[: (len(old) + len(new)) // 2], modified)}
                yield f"half the bytes of {self._name_of(inode)}", _as_image(self.names, self.files | torn)

    def as_it_is(self):
        return _as_image(self.names, self.files)

    def make_safe(self, chosen):
        kept = self._with_earlier(chosen)
        self.safe_names = self._names_with(kept)
        self.changes = tuple(each for index, each in enumerate(self.changes) if index not in kept)

    def _image(self, lost):
        names = self._names_with(self._with_earlier(set(range(len(self.changes))) - lost))
        files = {
            inode: self._safe(inode) if f"#{inode}" in lost else now for inode, now in self.files.items()
        }
        return _as_image(names, files)

    def _with_earlier(self, chosen):
        kept, paths = set(), set()
        for index, change in reversed(list(enumerate(self.changes))):
            if index in chosen or not paths.isdisjoint(change):
                kept.add(index)
                paths.update(change)
        return kept

    def _names_with(self, kept):
        names = dict(self.safe_names)
        for index in sorted(kept):
            names |= self.changes[index]
        return {path: inode for path, inode in names.items() if inode}

    def _safe(self, inode):
        return self.safe_files.get(inode, EMPTY)

    def _name_of(self, inode):
        tables = (self.names, *self.changes, self.safe_names)
        return next(path for table in tables for path, each in table.items() if each == inode)

    def _describe(self, lost):
        words = [in_words(self.changes[part]) for part in lost if isinstance(part, int)]
        words += [f"the bytes of {self._name_of(int(part[1:]))}" for part in lost if isinstance(part, str)]
        return "; ".join(sorted(words)) or "nothing"


def new_name(change):
    return max(change, key=lambda path: change[path] is not None)


def in_words(change):
    return " ".join(f"{'+' if inode else '-'}{path}" for path, inode in change.items())


def _as_image(names, files):
    """Rows of path, inode, and bytes with time. What lies in a forgotten folder is gone with it."""
    rows, folders = [], {""}
    for path, inode in sorted(names.items()):
        if os.path.dirname(path) in folders:
            rows.append((path, inode, files.get(inode)))
            if inode == FOLDER:
                folders.add(path)
    return tuple(rows)
