"""Whether what gpg decrypted may be believed. Its exit code alone says too little: an unsigned message gives 0."""

from collections.abc import Sequence
from dataclasses import dataclass

from ferrybus.processing_steps.base import BadContent, StepError
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.keys import Key

_OUTCOMES = ("GOODSIG", "BADSIG", "ERRSIG", "EXPSIG", "EXPKEYSIG", "REVKEYSIG")
_FAULTS = ("DECRYPTION_FAILED", "BADMDC", "NODATA", "UNEXPECTED")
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


def require_decrypted(gpg: Gpg, own: Sequence[Key]) -> None:
    wanted = [line[0] for line in gpg.said("ENC_TO")]
    ours = [part.id for key in own for part in key.fit_parts]
    if wanted and not gpg.said("DECRYPTION_KEY") and not {*wanted} & {*ours, _HIDDEN}:
        raise StepError(
            f"the message is encrypted to {', '.join(wanted)}, not to your {', '.join(ours)}. "
            "Give the sender your public key, or add the private key that fits."
        )
    places = [line[0] for line in gpg.said("ERROR")]
    if len(gpg.said("PLAINTEXT")) > 1 or "proc_pkt.plaintext" in places:
        raise BadContent("the message holds more than one plaintext. Ask for one in each file.")
    for signature in _signatures(gpg):
        if signature.outcome == "BADSIG":
            raise BadContent(
                f"the signature by {signature.key_id} is bad: the content is not what was signed. Tell the sender."
            )
    is_whole = gpg.said("DECRYPTION_OKAY") and gpg.said("PLAINTEXT") and not gpg.said(*_FAULTS)
    # gpg also fails for a signature that it cannot accept, which is for `require_signer` to judge.
    is_excused = gpg.code > 0 and any(each.outcome != "GOODSIG" for each in _signatures(gpg))
    if not is_whole or (gpg.code and not is_excused):
        # Until our key has opened it, or if gpg was killed, the fault may as well be on this machine.
        kind = BadContent if gpg.said("DECRYPTION_KEY") and gpg.code >= 0 else StepError
        raise kind(
            f"the message for {', '.join(wanted)} is damaged or altered (gpg: {gpg.complaint}). Ask for it again."
        )


def require_signer(gpg: Gpg, signers: Sequence[Key]) -> Key:
    """One good signature is enough, since a sender who changes keys may sign with both."""
    signatures = _signatures(gpg)
    for key in signers:
        if any(each.outcome == "GOODSIG" and each.primary == key.fingerprint for each in signatures):
            return key
    for each in signatures:
        for key in signers:
            if each.key_id[-16:] in (part.id for part in key.parts):
                why = _WHY_NOT.get(each.outcome, f"but that cannot be verified (gpg: {gpg.complaint})")
                by = key if each.key_id[-16:] == key.parts[0].id else f"the subkey {each.key_id} of {key}"
                kind = BadContent if each.outcome in ("REVKEYSIG", "EXPSIG") else StepError
                raise kind(f"the message is signed by {by}, {why}.")
    expected = " or ".join(map(str, signers))
    if not signatures:
        raise BadContent(
            f"the message is not signed. Ask the sender to sign, as they encrypt, with {expected}."
        )
    raise StepError(
        f"the message is signed by {', '.join(each.key_id for each in signatures)}, not by {expected}. "
        "If the sender confirms a new key, add it to 'signers'."
    )


def _signatures(gpg: Gpg) -> list[_Signature]:
    found: list[_Signature] = []
    for keyword, *arguments in gpg.status:
        if keyword in _OUTCOMES:
            found.append(_Signature(keyword, arguments[0]))
        elif keyword == "VALIDSIG" and found:
            found[-1].primary = arguments[9]
    return found
