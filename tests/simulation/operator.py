"""The person who looks after ferrybus. They know only what its commands show, and what the receiver tells them."""

import re
import shutil
from dataclasses import replace
from hashlib import sha256

from tests.simulation import database
from tests.simulation.answerer import is_about_replies
from tests.simulation.clock import CLOCK
from tests.simulation.oracle import Violation
from tests.simulation.records import twin_of

_SHA256 = re.compile(r"\b[0-9a-f]{64}\b")


class Operator:
    def __init__(self, world):
        self._world = world
        self._ferrybus = world.ferrybus
        self._oracle = world.oracle
        self.name, self._id, self._renames = "job", None, 0
        self._backup = None  # its file, and its time
        self._discarded = []  # what `status` said of each, and its documents
        self.write_configuration()

    def write_configuration(self):
        self._ferrybus.config.write_text(self._world.configuration.as_yaml(self.name, self._id))
        self._oracle.note_configuration()

    def edit(self, **changes):
        self._world.configuration = replace(self._world.configuration, **changes).consistent()
        self.write_configuration()

    def rename(self, *, with_id):
        """If the new name is refused without the old `id`, they add it, and if it is still refused they go back."""
        if not self._world.state_is_there:  # `check` could not warn them
            return
        before, self._renames = (self.name, self._id), self._renames + 1
        for transfer_id in [self._id or self.name] if with_id else [self._id, self._id or self.name]:
            self.name, self._id = f"job{self._renames}", transfer_id
            self.write_configuration()
            if self._ferrybus("check").code == 0:
                return
        self.name, self._id = before
        self.write_configuration()

    def pause(self):
        if self._world.state_is_there and self._ferrybus("pause", self.name).code == 0:
            self._oracle.is_paused = True

    def resume(self):
        if self._world.state_is_there and self._ferrybus("resume", "--all").code == 0:
            self._oracle.is_paused = False
            self._world.doorman.note_resume()

    def back_up(self):
        checkpoint = self._world.auditor.take_checkpoint()
        if self._world.state_is_there and self._ferrybus("backup").code == 0:
            self._world.auditor.note_backup(checkpoint)
            self._world.doorman.note_backup()
            (made,) = (self._world.state / "backups").glob("*.tar.gz")
            kept = shutil.move(made, self._world.root / "backup.tar.gz")
            if self._world.configuration.log == "postgresql":
                database.back_up(self._world.state, kept := self._world.root / "backup")
            self._backup = (kept, CLOCK.steady, (self._world.configuration, self.name, self._id))

    def restore(self):
        """After the loss of the state folder, they put the backup's state and configuration in its place."""
        if not (self._backup and self._world.state_is_there):
            return
        archive, made_at, configured = self._backup
        in_place = self._world.configuration.log == "postgresql"
        if in_place:
            database.restore(self._world.state, archive)
        elif not self._unpack(archive):
            return
        self._world.configuration, self.name, self._id = configured
        self.write_configuration()
        if in_place and (outcome := self._ferrybus("restore", "--in-place")).code:
            raise Violation("unrestored", outcome.err)
        self._oracle.note_restore(made_at)
        self._world.auditor.note_restore()
        self._world.doorman.note_restore()
        self._world.answerer.note_restore()
        self._world.approvers.after_restore()

    def _unpack(self, archive):
        restored = self._ferrybus("restore", archive, "--to", self._world.root / "restored", "--json")
        if restored.code == 0:
            shutil.rmtree(self._world.state)
            shutil.move(restored.json[0]["state"], self._world.state)
            shutil.rmtree(self._world.root / "restored")
        return restored.code == 0

    def rehearse(self):
        """They copy the state beside a test configuration, which names folders of its own, and run that.

        Not with PostgreSQL: there the same `log` is no copy, but one more node with an edited configuration.
        """
        if not self._world.state_is_there or self._world.configuration.log == "postgresql":
            return
        site = self._world.root / "test"
        shutil.copytree(self._world.state, site / ".ferrybus")
        test = replace(self._world.configuration, source="local", destination="local", state_on_volume=False)
        for volume in test.sources:
            (site / "mnt" / volume / test.inbox).mkdir(parents=True)
        (site / "ferrybus.yaml").write_text(test.as_yaml(self.name, self._id))
        self._ferrybus("run", self.name, config=site / "ferrybus.yaml")
        shutil.rmtree(site)
        self._world.receiver.look()
        self._oracle.check_nothing_has_arrived("a test with a copy of the state")

    def status(self):
        concerns = [each for each in self._ferrybus("status", "--json").json if not is_about_replies(each)]
        self._oracle.note_status(concerns)
        return concerns

    def settle(self, *, held="release", failed="leave"):
        """Acts on each thing that `status` names, and returns those."""
        concerns = self.status()
        for concern in concerns:
            if concern["state"] == "waiting" and "at its last" not in concern["detail"]:
                self._ask_the_producer(concern)
            elif "ferrybus adopt-state" in concern["detail"]:  # it has replaced the original, by a restore
                self._ferrybus("adopt-state")
            elif not concern.get("id"):
                continue
            elif concern["state"] == "in_doubt":
                self._ask_the_receiver(concern)
            elif concern["state"] == "held":
                self._decide_on_held(concern, held)
            elif concern["state"] == "awaiting_approval":
                self._world.approvers.approve(concern["id"])
            elif concern["state"] in ("failed", "skipped"):
                documents = self._documents(concern["id"])
                if failed == "discard" or any(each.is_bad for each in documents):
                    self._discard(concern, documents)
                elif gone := re.search(r"owed to '(\w+)", concern["detail"]):
                    self._put_route_back(gone[1])
        return concerns

    def ask_for_approval(self, name, answer):
        """Of one person, for every file that lacks one. Or they try to do without."""
        for concern in self.status() if self._world.state_is_there else ():
            if not concern.get("missing_approvals"):
                continue
            if answer == "approve":
                self._world.approvers.approve(concern["id"], [name])
            elif answer == "decline":
                documents = self._documents(concern["id"])
                if self._world.approvers.decline(concern["id"], name):
                    self._discarded.append((concern, documents))
                    self._oracle.note_refusal(documents)
                    # Excused: they have declined only its beginning. The whole is a new file, which asks again.
                    seen = str(self._trace(concern["id"])[-1]["data"])
                    parts = [
                        each
                        for each in documents
                        if each.file or sha256(each.content).hexdigest() not in seen
                    ]
                    self._oracle.note_release(parts, set())
            elif concern["state"] == "awaiting_approval":
                self._resolve(concern, "--resend")
                self._ferrybus("replay", concern["id"], "--reason", "it is urgent")

    def _put_route_back(self, name):
        if name == "depot":
            self.edit(routes="three copies")
        else:
            self.edit(shop_route=name)

    def send_after_all(self):
        """They take back the last discard, if the receiver has nothing of that file."""
        if not (self._discarded and self._world.state_is_there):
            return
        concern, documents = self._discarded.pop()
        is_unsent = not any(map(self._oracle.has_begun_to_arrive, documents))
        if is_unsent and documents and self._resolve(concern, "--resend"):
            self._oracle.note_release(documents, _reasons(concern))

    def _ask_the_producer(self, concern):
        producer = self._world.producer
        producer.announce(again=True)
        for each in producer.documents:
            if f"the set {each.name} " in concern["detail"] and self._oracle.lists_an_unwanted_file(each):
                producer.take_back(each)

    def _ask_the_receiver(self, concern):
        world, documents = self._world, self._documents(concern["id"])
        events = self._trace(concern["id"])
        last = {each["data"]["delivery"]: each for each in events if "delivery" in each["data"]}
        doubts = [each["data"] for each in last.values() if each["type"] == "file.in_doubt"]
        # An append may hold any beginning of a document.
        lines = [each.content.splitlines(keepends=True) for each in documents]
        contents = [b"".join(each[:length]) for each in lines for length in range(len(each) + 1)]
        contents += [twin_of(each) for each in contents]
        since = min((each.begun_at for each in documents), default=0)
        for volume in world.configuration.destinations:
            if there := [each for each in doubts if f"/{volume}/" in each["path"]]:
                has = all(
                    world.receiver.has(volume, each["sha256"], contents=contents, since=since)
                    for each in there
                )
                member = ["--route", key] if (key := there[0]["delivery"].partition(":")[2]) else []
                if self._resolve(concern, "--delivered" if has else "--resend", *member) and not has:
                    self._oracle.note_resend(documents, [volume])

    def _decide_on_held(self, concern, wish):
        documents, reasons = self._documents(concern["id"]), _reasons(concern)
        if "unknown" in reasons and documents and all(map(self._oracle.has_arrived, documents)):
            wish = "drop"
        if wish == "discard":
            self._discard(concern, documents)
        elif wish == "drop":
            if self._resolve(concern, "--delivered"):
                self._note_refusal(documents)
        elif self._resolve(concern, "--resend"):
            self._oracle.note_release(documents, reasons)
            if reasons & {"unknown", "partial"}:
                self._oracle.note_resend(documents, self._world.configuration.destinations)

    def _discard(self, concern, documents):
        if self._resolve(concern, "--discard"):
            self._discarded.append((concern, documents))
            self._note_refusal(documents)

    def _note_refusal(self, documents):
        self._oracle.note_refusal(documents)
        # Excused: a file that is dropped or set aside goes if it changes, as one does that is still being written.
        self._oracle.note_release([each for each in documents if each.file], set())

    def _resolve(self, concern, *decision):
        return self._ferrybus("resolve", concern["id"], *decision).code == 0

    def _trace(self, file_id):
        events = self._ferrybus("trace", file_id, "--json").json
        return [each for each in events if each["headers"].get("pickup") == file_id]

    def _documents(self, file_id):
        """Which an id stands for. A file that was never read is known only by its name, which several may have had."""
        events = self._trace(file_id)
        if parts := [part for each in events for part in each["data"].get("parts", ())]:
            return [document for part in dict.fromkeys(parts) for document in self._documents(part)]
        if not events:
            return []
        name, member = events[0]["data"]["source_name"], events[0]["headers"].get("member", "north")
        named = [
            each for each in self._world.producer.documents if (each.name, each.volume) == (name, member)
        ]
        for event in reversed(events):
            hashes = set(_SHA256.findall(str(event["data"])))
            if read := [each for each in named if each.hashes & hashes]:
                return read
        return [each for each in named if each.begun_at < self._oracle.last_run_ended]


def _reasons(concern):
    return {name for name, words in _HOLDS.items() if words in concern["detail"]}


# How `status` words each reason for a hold.
_HOLDS = {"late": "late", "repeat": "same content", "unknown": "may have been sent", "partial": "part"}
