"""Users' own steps, good and bad."""

PICKY = """
class Picky(Step):
    def process(self, file, context):
        yield Output("half.txt", b"half")
        if b"999" in file.read():
            raise StepError("too much money")
class Strict(Step):
    def process(self, file, context):
        if b"999" in file.read():
            raise StepError("too much money")
        yield file
class Filter(Step):
    def process(self, file, context):
        return []
class Forgetful(Step):
    def process(self, file, context):
        file.read()
class Escape(Step):
    def process(self, file, context):
        yield Output("../x", b"")
class Twice(Step):
    def process(self, file, context):
        yield file
        yield Output("copy of " + file.name, file.chunks())
"""


def with_steps(world, *classes, **transfer):
    world.plugin(PICKY)
    return world.configure(steps=[{"type": f"own:{name}"} for name in classes], **transfer)
