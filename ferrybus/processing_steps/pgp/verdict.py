"""Whether what gpg has read may be believed. Its exit code alone says too little: an unsigned message gives 0."""

from collections.abc import Sequence
from dataclasses import dataclass

from ferrybus.processing_steps.base import BadContent, StepError
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.keys import Key

_OUTCOMES = ("GOODSIG", "BADSIG", "ERRSIG", "EXPSIG", "EXPKEYSIG", "REVKEYSIG")
_FAULTS = ("DECRYPTION_FAILED", "BADMDC", "NODATA", "UNEXPECTED")
_OF_TEXT = "01"  # a signature's class
_HIDDEN = "0" * 16
_WHY_NOT = {
    "REVKEYSIG": "which is revoked. Ask the sender for a new key, and the file again",
    "EXPKEYSIG": "which has expired. Put the renewed key there",
    "EXPSIG": "but the signature has expired. Ask for the file again",
}


@dataclass
class _Signature:
    outcome: str
    key_id: str
    primary: str = ""  # its fingerprint, once the signature is found valid
    is_of_text: bool = False  # and so holds whatever the line ends are


def require_decrypted(gpg: Gpg, own: Sequence[Key]) -> None:
    wanted = [line[0] for line in gpg.said("ENC_TO")]
    ours = [part.id for key in own for part in key.fit_parts]
    if wanted and not gpg.said("DECRYPTION_KEY") and not {*wanted} & {*ours, _HIDDEN}:
        raise StepError(
            f"the message is encrypted to {', '.join(wanted)}, not to your {', '.join(ours)}. "
            "Give the sender your public key, or add the private key that fits."
        )
    # Until our key has opened it, or if gpg was killed, the fault may as well be on this machine.
    kind = BadContent if gpg.said("DECRYPTION_KEY") and gpg.code >= 0 else StepError
    if not (_is_whole(gpg) and gpg.said("DECRYPTION_OKAY")):
        raise kind(
            f"the message for {', '.join(wanted)} is damaged or altered (gpg: {gpg.complaint}). Ask for it again."
        )


def require_unwrapped(gpg: Gpg) -> None:
    """For a message that is only signed."""
    if gpg.said("NODATA") and not _signatures(gpg):
        raise BadContent("the message is not signed. Ask the sender to sign it.")
    if not _is_whole(gpg):
        kind = BadContent if gpg.code >= 0 else StepError
        raise kind(f"the signed message is damaged (gpg: {gpg.complaint}). Ask for it again.")


def require_checked(gpg: Gpg, signature_name: str) -> None:
    """For a detached signature. gpg reads no data for one that is of something else, such as a key."""
    if not _is_sound(gpg) or gpg.left_input or not _signatures(gpg):
        kind = BadContent if gpg.code >= 0 else StepError
        raise kind(
            f"{signature_name} is damaged, or no signature of a file (gpg: {gpg.complaint}). Ask for it again."
        )


def is_signed_as_text(gpg: Gpg) -> bool:
    return any(each.is_of_text for each in _signatures(gpg))


def is_signed_as_binary(gpg: Gpg) -> bool:
    return any(not each.is_of_text for each in _signatures(gpg))


def _is_whole(gpg: Gpg) -> bool:
    places = [line[0] for line in gpg.said("ERROR")]
    if len(gpg.said("PLAINTEXT")) > 1 or "proc_pkt.plaintext" in places:
        raise BadContent("the message holds more than one plaintext. Ask for one in each file.")
    return _is_sound(gpg) and bool(gpg.said("PLAINTEXT"))


def _is_sound(gpg: Gpg) -> bool:
    for signature in _signatures(gpg):
        if signature.outcome == "BADSIG":
            raise BadContent(
                f"the signature by {signature.key_id} is bad: the content is not what was signed. Tell the sender."
            )
    # gpg also fails for a signature that it cannot accept, which is for `require_signer` to judge.
    is_excused = gpg.code > 0 and any(each.outcome != "GOODSIG" for each in _signatures(gpg))
    return not gpg.said(*_FAULTS) and (is_excused or not gpg.code)


def good_signer(gpg: Gpg, signers: Sequence[Key]) -> Key | None:
    good = {each.primary for each in _signatures(gpg) if each.outcome == "GOODSIG"}
    return next((key for key in signers if key.fingerprint in good), None)


def require_signer(gpg: Gpg, signers: Sequence[Key], what: str = "the message") -> Key:
    """One good signature is enough, since a sender who changes keys may sign with both."""
    if signer := good_signer(gpg, signers):
        return signer
    signatures = _signatures(gpg)
    for each in signatures:
        for key in signers:
            if each.key_id[-16:] in (part.id for part in key.parts):
                why = _WHY_NOT.get(each.outcome, f"but that cannot be verified (gpg: {gpg.complaint})")
                by = key if each.key_id[-16:] == key.parts[0].id else f"the subkey {each.key_id} of {key}"
                kind = BadContent if each.outcome in ("REVKEYSIG", "EXPSIG") else StepError
                raise kind(f"{what} is signed by {by}, {why}.")
    expected = " or ".join(map(str, signers))
    if not signatures:
        raise BadContent(f"{what} is not signed. Ask the sender to sign it with {expected}.")
    raise StepError(
        f"{what} is signed by {', '.join(each.key_id for each in signatures)}, not by {expected}. "
        "If the sender confirms a new key, add it to 'signers'."
    )


def _signatures(gpg: Gpg) -> list[_Signature]:
    found: list[_Signature] = []
    for keyword, *arguments in gpg.status:
        if keyword in _OUTCOMES:
            found.append(_Signature(keyword, arguments[0]))
            found[-1].is_of_text = keyword == "ERRSIG" and arguments[3] == _OF_TEXT
        elif keyword == "VALIDSIG" and found:
            found[-1].primary, found[-1].is_of_text = arguments[9], arguments[8] == _OF_TEXT
    return found
