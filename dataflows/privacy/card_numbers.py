"""Finds payment card numbers in text, and masks them."""

import re

# A space, dash or comma may separate groups. In UTF-16, a zero byte separates the digits.
_DIGIT_RUN = re.compile(r"(?<![0-9])[0-9](?:[-, \xa0\0]?[0-9]){12,}")
_ISSUED = re.compile(  # the schemes' first digits and lengths
    r"4\d{12}|3[0689]\d{12}|3[47]\d{13}|(?:2[2-7]|3[0568]|[456]\d|8[12]|97)\d{14,17}"
)
_HEX_HASH = re.compile(r"(?=.*[a-f])[0-9a-f]{24,}", re.IGNORECASE)
# What follows the number on a magnetic stripe or chip: the holder (track 1), expiry and secrets.
_TRACK = re.compile(
    r"(?<![0-9])([0-9]{13,19})([=Dd][0-9]{7,}[Ff]?\b|=[0-9]+| *\^[^^]{0,26}\^[^?\"]*)"
)
MAY_HOLD_ONE = r"[2-689](?:\D?[0-9]){12}"  # a quick test that misses none
_SHORTEST, _LONGEST, _LONGEST_GROUP = 13, 19, 6


def is_card_number(digits: str) -> bool:
    """Return whether a card scheme could have issued it and its Luhn check digit is right."""
    if not _ISSUED.fullmatch(digits):
        return False
    doubled = (sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (sum(map(int, digits[::-2])) + sum(doubled)) % 10 == 0


def masked(text: str) -> str:
    """Leave only the first six and last four digits of each card number, and no track data.

    >>> masked("4111 1111 1111 1111 1229, order 4111111111111112")
    '4111 11** **** 1111 1229, order 4111111111111112'
    >>> masked(";4111111111111111=2512101123?")
    ';411111******1111***********?'
    """
    if len(text) < _SHORTEST:
        return text
    text = _TRACK.sub(_masked_track, text)
    return text if _HEX_HASH.fullmatch(text) else _DIGIT_RUN.sub(_masked_run, text)


def _masked_track(track: re.Match[str]) -> str:
    number, rest = track.groups()
    return number + "*" * len(rest) if is_card_number(number) else track[0]


def _masked_run(run: re.Match[str]) -> str:
    shown, groups = list(run[0]), list(re.finditer("[0-9]+", run[0]))
    for first in range(len(groups)):
        indexes: list[int] = []
        for group in groups[first : first + _LONGEST]:
            long = len(group[0]) > _LONGEST_GROUP
            if len(indexes) + len(group[0]) > _LONGEST or (long and indexes):
                break
            indexes += range(*group.span())
            digits = "".join(run[0][index] for index in indexes)
            if len(digits) >= _SHORTEST and is_card_number(digits):
                for index in indexes[6:-4]:
                    shown[index] = "*"
            if long:
                break
    return "".join(shown)
