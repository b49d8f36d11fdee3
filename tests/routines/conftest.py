from tests.support.project import project  # noqa: F401
