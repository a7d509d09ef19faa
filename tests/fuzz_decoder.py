"""Fuzzes the batch decoder against decoding each message alone.

Usage, with atheris installed: python -m tests.fuzz_decoder -max_total_time=120
"""

import sys

import atheris

with atheris.instrument_imports(include=["dataflows.decoding"]):
    from tests.dataflows.test_decoding import alone, decoded

VALID = b'{"id":7,"t":"2024-05-01T10:00:00","pay":{"sum":1.5},"card":"c","x":1,"more":["a",2]}'


def check(data):
    """The first bytes say what part of a valid message the others replace."""
    if len(data) > 2:
        start = data[0] % len(VALID)
        changed = VALID[:start] + data[3:] + VALID[start + data[1] % 24 :]
        payloads = [[changed], [VALID, changed, VALID], [changed, b"broken", VALID, changed]][
            data[2] % 3
        ]
        assert decoded(payloads) == list(map(alone, payloads)), changed


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
