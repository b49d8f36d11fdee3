"""A transfer that is not due again for a long time is cut off half-way."""

import os
import signal

import pytest

from ferrybus.routines import controls
from tests.support.cluster import Cluster
from tests.support.project import transfer

HOLD = """
import os, time
from pathlib import Path
from ferrybus.processing_steps import Step

class Hold(Step):
    def process(self, file, context):
        Path(f"held-{os.getpid()}").touch()
        while not Path("go").exists():
            time.sleep(0.02)
        yield file
"""
EXTRA = 'steps: [{type: "hold:Hold"}]\nschedule: {cron: "0 0 29 2 *"}'


@pytest.mark.slow
def test_it_is_finished_at_once_when_its_node_and_then_its_worker_is_killed(postgres, tmp_path):
    for name, text in {"plugins/hold.py": HOLD, "in/a.txt": "payment"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    config = "failover_after: 2s\ntransfers:\n" + transfer(source="quiet_for: 0", extra=EXTRA)
    with Cluster(tmp_path, postgres, config) as cluster:

        def held_worker():
            (sign,) = cluster.wait_until(lambda: list(tmp_path.glob("held-*")), "step")
            sign.unlink()
            return int(sign.name.removeprefix("held-"))

        first = cluster.add("a")
        cluster.ask(controls.queue, "t", "tester")
        held_worker()
        cluster.add("b")
        first.kill()
        os.kill(held_worker(), signal.SIGKILL)
        (tmp_path / "go").touch()
        cluster.wait_until(lambda: not os.listdir(tmp_path / "in"), "delivery")
        assert (tmp_path / "out/a.txt").read_text() == "payment"
        assert len(cluster.events("file.delivered")) == 1
        assert [each.data["by"] for each in cluster.events("routine.queued")] == ["tester", "recovery"]
