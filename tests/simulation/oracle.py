"""The one check.

Every byte that a producer has written is in its source, delivered once, or named by `status`. Once the world is calm
and a person has settled what `status` names, nothing is stranded. Nothing goes twice, or against a hold.

Only what no tool could know or prevent is excused. Each excuse is marked "Excused" below.
"""

import hashlib
import posixpath
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, time

from tests.simulation.clock import CLOCK, DAY, HOUR, MINUTE
from tests.simulation.configuration import DUPLICATES_PERIOD
from tests.simulation.records import LAST, records_in
from tests.simulation.volumes import content_of, files_in

LONGEST_UNSEEN_PAUSE = HOUR
"""On a server, a file that stands still for longer cannot be told from a finished one. Any tool must stop waiting."""

LONGEST_EMPTY_WAIT = MINUTE
"""The same for a file that is still empty, as empty files must go too."""


class Violation(Exception):
    """Its arguments are a kind, which shrinking preserves, and the details."""


@dataclass
class Dossier:
    """What ferrybus has had the chance to know about a document, and what people have said of it."""

    seen_at: float | None = None  # when a run that could take notes first listed it
    found: tuple[float, float] | None = None  # when such a run first saw it ready: the true time, and its own
    went_in_part: bool = False
    was_archived_in_part: bool = False
    is_out_of_sight: bool = False  # if a part of it goes, nothing tells a run to look for more
    may_be_half_appended: bool = False
    was_unfound_at_a_jump: bool = False
    misdated: float | None = None  # its time, if that lay in the future at a restore
    was_resent: bool = False
    was_named: bool = False  # by `status` or by an error
    is_refused: bool = False  # a person has said that it is not to go
    may_be_refused: bool = False  # they said so of a file that may have been this one
    waived: set = field(
        default_factory=set
    )  # the reasons for a hold that they were shown when they released it


class Oracle:
    def __init__(self, world):
        self._world = world
        self._dossiers = defaultdict(Dossier)
        self._received = Counter()  # by volume and record
        self._allowed_again = Counter()
        self._first_sent = {}  # when, by text
        self._judged = 0  # arrivals
        self._jumped_at = 0
        self._visits = {}  # when a run first came while each dated folder was the source
        self._may_miss_a_last_look = False
        self._versions = []  # of the configuration, each with the time from which it was in force
        self.is_paused = False
        self.last_run_ended = 0

    # What has happened

    def note_start(self):
        """Excused: a producer stands still on a server for so long that its file is taken for finished.

        So it seems, too, if our clock is a day ahead of the server's.
        """
        is_far_ahead = CLOCK.wall - CLOCK.steady > DAY - HOUR
        for each in self._world.producer.open_documents:
            if is_far_ahead or CLOCK.steady - each.written_at > LONGEST_UNSEEN_PAUSE - MINUTE:
                self._dossiers[each].is_out_of_sight = True
                if self._configuration.if_exists == "append" and not (
                    each.content or self._can_tell_open_files
                ):
                    self._note_part(each)  # the receiver cannot see that nothing is appended
        # Excused: a file from before a restore has a time after it, and the clock has come round to that time.
        for each, dossier in self._dossiers.items():
            if dossier.misdated and dossier.misdated < CLOCK.wall + 2 * MINUTE:
                dossier.misdated, dossier.is_refused = None, False
                self.note_resend([each], None)

    def note_configuration(self):
        self._versions.append((CLOCK.steady, self._configuration))

    @property
    def routes_have_changed(self):
        return len({each.routes for _, each in self._versions}) > 1

    def note_visit(self, folder):
        if not self.is_paused:
            self._visits.setdefault(folder, CLOCK.steady)

    def note_cut_append(self):
        for each in self._documents:
            self._dossiers[each].may_be_half_appended = True

    def note_bare_server(self):
        self._may_miss_a_last_look = True

    def note_listing(self, volume, folder, at, first_at):
        """A run cannot find a file ready if it or its marker came after the first listing, at `first_at`."""
        for document in self._documents:
            dossier = self._dossiers[document]
            lies_in = posixpath.normpath(f"/{volume}/{posixpath.dirname(document.path)}")
            if document.volume == volume and folder.endswith(lies_in) and document.begun_at < at:
                dossier.seen_at = dossier.seen_at or CLOCK.steady
                if max(document.announced_at or first_at, document.marked_at) < first_at:
                    dossier.found = dossier.found or (CLOCK.steady, CLOCK.wall)

    def note_errors(self, text):
        for line in text.splitlines():
            if line.startswith("error"):
                self._note_mention(line)

    def note_status(self, concerns):
        self._note_mention(str(concerns))

    def note_clock_jump(self, hours):
        self._jumped_at = CLOCK.steady
        self._may_miss_a_last_look |= hours < 0
        self.note_start()  # a run may be under way
        for each in self._documents:
            self._dossiers[each].was_unfound_at_a_jump |= not self._dossiers[each].found

    def note_release(self, documents, reasons):
        for each in documents:
            self._dossiers[each].waived |= reasons
            self._dossiers[each].is_refused = False

    def note_refusal(self, documents):
        names = Counter(each.name for each in documents)
        for each in documents:
            self._dossiers[each].may_be_refused = True
            if names[each.name] == 1:
                self._dossiers[each].is_refused = True

    def note_resend(self, documents, volumes):
        """Excused: a person has a file sent again, of which the receiver has a part."""
        for each in documents:
            self._dossiers[each].was_resent = True
            for key in self._expected(each, volumes):
                self._allow_again(key)

    def note_restore(self, made_at):
        """Excused: a restored log does not know what runs have seen, sent or archived since."""
        self.is_paused = True
        self._visits = {folder: at for folder, at in self._visits.items() if at < made_at}
        for document in self._documents:
            dossier = self._dossiers[document]
            dossier.is_out_of_sight |= dossier.was_archived_in_part and self.last_run_ended > made_at
            if (dated := max(document.changed, document.modified)) > CLOCK.wall:
                dossier.misdated = dated
            if (dossier.seen_at or 0) > made_at:
                dossier.seen_at = None
            if dossier.found and dossier.found[0] > made_at:
                dossier.found = None
        self._first_sent = {text: at if at < made_at else 0 for text, at in self._first_sent.items()}

    def has_arrived(self, document):
        times = (
            1 if document.text == document.number else 2
        )  # only what has arrived is repeated, and only once
        return any(
            all(self._received[key] >= times for key in self._expected(document, volumes))
            for volumes in self._fitting_choices(document) or self._choices(document)
        )

    def lists_an_unwanted_file(self, manifest):
        files = (manifest, *manifest.listed) if manifest.listed else ()
        return any(self._dossiers[each].may_be_refused or self._is_left_out(each) for each in files)

    def has_begun_to_arrive(self, document):
        return any(self._received[key] for key in self._expected(document))

    # The checks

    def check_arrivals(self, run_began):
        """`run_began` is by this machine's clock. A hold counts if it was in force by then."""
        arrivals = self._world.receiver.arrivals
        for arrival in arrivals[self._judged :]:
            self._check_not_empty(arrival)
            for text in dict.fromkeys(record.text for record in arrival.records):
                copies = [each for each in self._documents if each.text == text]
                self._check_whole(copies[0], arrival)
                self._check_holds(copies, arrival, run_began)
            for record in arrival.records:
                self._check_once(arrival, record)
            for text in dict.fromkeys(record.text for record in arrival.records):
                self._check_routes(next(each for each in self._documents if each.text == text), arrival)
        self._judged = len(arrivals)

    def check_nothing_has_arrived(self, cause):
        if arrivals := self._world.receiver.arrivals[self._judged :]:
            raise Violation("unasked", f"{arrivals[0].name} has been delivered by {cause}")

    def check_nothing_is_lost(self):
        """Even a file that is not to go must still be there."""
        owed = [each for each in self._documents if not (self._may_be_gone(each) or self.has_arrived(each))]
        if not owed:
            return
        sources = [self._world.volumes[each].path for each in self._configuration.sources]
        there = {
            record for path in sources for file in files_in(path) for record in records_in(content_of(file))
        }
        if gone := [each for each in owed if not there.issuperset(each.records)]:
            named = str(self._world.operator.status())
            for each in gone:
                if each.name not in named and self._world.state_is_there:
                    raise Violation("lost", f"{each} is not in its source, not delivered and not in `status`")

    def is_content(self):
        return not self._owed()

    def check_the_end(self, concerns):
        """The world is calm, and what `status` named has been settled again and again."""
        for document in self._owed():
            if document.name in str(concerns):
                raise Violation("stuck", f"{document} does not go, whatever a person does: {concerns}")
            raise Violation("stranded", f"{document} has not been delivered, and `status` does not name it")
        for document in self._documents:
            dossier = self._dossiers[document]
            # Excused: the whole has arrived too, but so much later that it passed for the next day's file.
            took_half_a_day = (document.closed_at or 0) - document.begun_at > DAY / 2 - MINUTE
            if dossier.went_in_part and not (
                dossier.was_named or took_half_a_day or self._is_excused(document)
            ):
                raise Violation("partial", f"a part of {document} went, and no error says so")

    def _check_not_empty(self, arrival):
        if not arrival.is_empty or self._configuration.if_exists == "append":
            return
        empty = [each for each in self._documents if _EMPTY in each.hashes]
        waited = [each for each in empty if arrival.at - each.begun_at > LONGEST_EMPTY_WAIT]
        # Excused: a new file looks old if our clock is ahead of the server's. The rest must still be reported.
        looks_old = CLOCK.wall > CLOCK.steady + MINUTE or any(
            each.begun_at < self._jumped_at for each in empty
        )
        if self._can_tell_open_files or not (waited or looks_old):
            raise Violation("empty", f"{arrival.name} has arrived before its producer wrote to it")
        for each in empty:
            if each.file or not self.has_arrived(each):
                self._note_part(each)

    def _check_whole(self, document, arrival):
        if self._configuration.if_exists == "append":  # which a kill or a full disk may cut anywhere
            is_part = arrival.at < (document.closed_at or float("inf"))
        else:
            is_part = not any(each.text == document.text and each.part == LAST for each in arrival.records)
        if is_part and self._can_tell_open_files:
            raise Violation("unfinished", f"{document} went while its producer was writing it")
        if is_part:
            # Excused, where a pause looks like the end: the part goes, and goes again with the rest.
            self._note_part(document)
            for record in arrival.records:
                if record.text == document.text:
                    self._allowed_again[arrival.volume, record] += 1

    def _note_part(self, document):
        self._dossiers[document].went_in_part = True
        # Excused from the error, but not from arriving: such a file may be meant to grow, and replaces its part.
        if (self._configuration.after, self._configuration.if_exists) == ("keep", "overwrite"):
            self._dossiers[document].was_named = True
        self._dossiers[document].was_archived_in_part = self._configuration.after not in ("delete", "keep")

    def _check_once(self, arrival, record):
        key = (arrival.volume, record)
        copies = [each for each in self._documents if each.text == record.text]
        self._received[key] += 1
        self._first_sent.setdefault(record.text, arrival.at)
        if self._received[key] > len(copies) + self._allowed_again[key]:
            raise Violation("twice", f"{copies[0]} has arrived again at {arrival.volume}, in {arrival.name}")
        self._world.approvers.check(record, self._received[key] - self._allowed_again[key])
        is_repeat = self._received[key] > 1 + self._allowed_again[key]
        sent_at = self._first_sent[record.text]
        is_recent = self._jumped_at < sent_at < arrival.at < sent_at + DUPLICATES_PERIOD - MINUTE
        if is_repeat and is_recent and not any("repeat" in self._dossiers[each].waived for each in copies):
            raise Violation(
                "repeat", f"{copies[-1]} repeats {copies[0]}, and nobody who knew that released it"
            )

    def _check_routes(self, document, arrival):
        dossier = self._dossiers[document]
        if arrival.volume not in frozenset.union(*self._choices(document)):
            raise Violation("misrouted", f"{document} went to {arrival.volume}, whose route never took it")
        if not (self._fitting_choices(document) or dossier.went_in_part or dossier.was_resent):
            raise Violation("rerouted", f"{document} went by the routes of two versions of the configuration")

    def _choices(self, document):
        """The volumes that it is to go to, by each version of the routes that it may have met."""
        ends = [at for at, _ in self._versions[1:]] + [float("inf")]
        met = (each for (_, each), end in zip(self._versions, ends, strict=True) if end >= document.begun_at)
        return {each.volumes_for(document.text) for each in met}

    def _fitting_choices(self, document):
        """Those that explain where all of it has gone. A part that went earlier was another file to ferrybus."""
        reached = {key[0] for key in self._expected(document) if key[1].part == LAST and self._received[key]}
        return [each for each in self._choices(document) if each >= reached]

    def _check_holds(self, copies, arrival, run_began):
        if self.is_paused:
            raise Violation("paused", f"{copies[-1]} went during a pause")
        if all(self._dossiers[each].is_refused for each in copies):
            raise Violation("refused", f"{copies[-1]} went though a person had said no")
        if self._is_left_out(copies[0]):
            raise Violation("excluded", f"{copies[0]} went though `match` leaves it out")
        if copies[0].is_bad:
            raise Violation("bad", f"{copies[0]} went though a step refuses it")
        if all(self._is_late(each, run_began) for each in copies):
            raise Violation("late", f"{copies[-1]} went after `not_after`, and nobody released it")

    def _is_late(self, document, now):
        limit, dossier = self._configuration.not_after, self._dossiers[document]
        if not limit or "late" in dossier.waived or document.listed:
            return False
        # Excused: an append that has begun must be completed, or the receiver's file would end in half a record.
        if dossier.may_be_half_appended:
            return False
        if limit == "2d":
            return now - document.modified > 2 * DAY + MINUTE
        # Excused: a killed run may have found it before the clock was set, and so on another day.
        if not dossier.found or dossier.was_unfound_at_a_jump:
            return False
        day = datetime.fromtimestamp(dossier.found[1], UTC).date()
        return now > datetime.combine(day, time.fromisoformat(limit), UTC).timestamp()

    def _owed(self):
        return [each for each in self._documents if not (self._is_excused(each) or self.has_arrived(each))]

    def _may_be_gone(self, document):
        dossier = self._dossiers[document]
        # The rest of a file that went in part may not have been written yet. The last check looks for it.
        return dossier.may_be_refused or document.is_destroyed or dossier.went_in_part

    def _is_excused(self, document):
        """From arriving."""
        dossier = self._dossiers[document]
        if dossier.may_be_refused or self._is_left_out(document) or document.is_bad:
            return True
        # Excused: the producer has destroyed its own file.
        if document.is_destroyed:
            return True
        # Excused: no run came on its day. Or the last look at that day's folder may have come before the clock was
        # set back to it, or while its server showed a bare mount point.
        is_due_a_look = document.folder in self._visits and not self._may_miss_a_last_look
        if self._configuration.dated_source and not (dossier.seen_at or is_due_a_look):
            return True
        # Excused: no manifest lists it, so it belongs to no set.
        if self._configuration.bundle == "set by manifest" and not document.announced_at:
            return True
        # Excused: its set cannot be whole.
        manifests = [each for each in self._documents if each is document or document in each.listed]
        if any(map(self.lists_an_unwanted_file, manifests)):
            return True
        return dossier.went_in_part and dossier.is_out_of_sight

    def _is_left_out(self, document):
        return self._configuration.exclude and document.name.startswith("payroll")

    def _allow_again(self, key):
        if self._received[key]:
            self._allowed_again[key] = max(self._allowed_again[key], self._received[key])

    def _note_mention(self, text):
        for document in self._documents:
            is_foretold = f"{document.name}: held: only a part of it is on its way" in text
            if is_foretold or (self._dossiers[document].went_in_part and document.name in text):
                self._dossiers[document].was_named = True

    def _expected(self, document, volumes=None):
        return [
            (volume, record._replace(output=output))
            for volume in volumes or self._configuration.destinations
            for output in self._configuration.outputs_at(volume)
            for record in document.records
        ]

    @property
    def _can_tell_open_files(self):
        return self._configuration.source == "local" or self._configuration.marker

    @property
    def _configuration(self):
        return self._world.configuration

    @property
    def _documents(self):
        return self._world.producer.documents


_EMPTY = hashlib.sha256().hexdigest()
