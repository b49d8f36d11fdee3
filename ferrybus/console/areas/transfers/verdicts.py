"""Whether a file went, in plain words."""

from ferrybus.console.areas.transfers.models import File
from ferrybus.console.systems import LOCAL_LABEL, label_of

_WORDS = {
    "pending": ("It is on its way.", "If no run is at work, the next one finishes it."),
    "failed": ("It has not gone.", "Every run tries it again. Mend the cause, or set the file aside."),
    "in_doubt": (
        "It may or may not have arrived.",
        "It is not sent again by itself. Ask the receiver, then decide.",
    ),
    "held": ("It is held back, and has not gone.", "It waits until someone decides."),
    "blocked": ("It has not gone: another file has its name there.", "It goes once that file is gone."),
    "skipped": (
        "It was not sent: the destination has that name already, or there was nothing to send.",
        None,
    ),
    "discarded": ("It was set aside, and is not sent.", None),
    "partial": ("Only part of it went. The rest was given up.", None),
    "abandoned": ("It did not go: it was gone or replaced before it could be sent.", None),
    "dead_lettered": ("It did not go, and is in the dead-letter queue.", None),
    "baseline": ("It was not sent: it was there at the start, and was recorded as sent.", None),
    "rejected": ("It was rejected, and did not go.", "Correct it, and put it in the source again."),
    "unknown": ("Its end is not known.", "The log was cleaned of it while this console was not running."),
}


def verdict_on(file: File) -> tuple[str, str | None]:
    """With what happens next, or what to do."""
    arrived = [each for each in file.deliveries if each.state == "delivered"]
    if file.state == "delivered":
        places = sorted({label_of(each.connection) for each in arrived if each.connection} - {LOCAL_LABEL})
        where = (
            f" to {len(places):,} systems"
            if len(places) > 3
            else f" to {', '.join(places)}"
            if places
            else ""
        )
        is_inferred = any(each.inferred for each in arrived)
        advice = (
            "ferrybus did not see it arrive: the timeline says how that is known." if is_inferred else None
        )
        return f"It was delivered{where}.", advice
    verdict, advice = _WORDS[file.state]
    if arrived and len(arrived) == len(file.deliveries) and file.state == "failed":
        return "It was delivered, but its source has not been cleared away.", "It is not sent again."
    if arrived:
        verdict = f"{len(arrived):,} of its {len(file.deliveries):,} deliveries went. "
        verdict += "Some may or may not have." if file.state == "in_doubt" else "The rest have not."
    return verdict, advice
