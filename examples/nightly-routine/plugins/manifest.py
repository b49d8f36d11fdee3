import hashlib

from ferrybus.routines.tasks import Settings, Task, TaskResult


class ManifestSettings(Settings):
    suffix: str = ".csv"
    """The files to list."""


class Manifest(Task):
    """Writes SHA256SUMS beside a connection's files."""

    settings: ManifestSettings
    repeatable = True  # a second attempt writes the same file

    def execute(self, context):
        lines = []
        with context.files() as files:
            for entry in files.list():
                context.cancellation.raise_if_requested()
                if entry.name.endswith(self.settings.suffix):
                    lines.append(f"{hashlib.sha256(files.read(entry.name)).hexdigest()}  {entry.name}\n")
            if not lines:
                return TaskResult("empty")
            files.write("SHA256SUMS", "".join(lines).encode(), replace=True)
        return TaskResult("succeeded", f"{len(lines)} listed", {"files": len(lines)})
