"""Currency codes and their minor units, as ISO 4217 has them."""

from functools import cache

_USUAL_EXPONENT = 2


@cache
def _table() -> dict[str, tuple[str, int | None]]:
    """Map alphabetic and numeric codes to the alphabetic code and the exponent."""
    from iso4217 import Currency  # it parses the standard's XML as it loads

    return {
        key: (currency.code, currency.exponent)
        for currency in Currency
        for key in (currency.code, str(currency.number))
    }


def currency_code(text: str) -> str:
    """Return a currency's alphabetic code. One that the standard lacks is kept, in capitals.

    >>> [currency_code(text) for text in ("eur", "036", "36", "usdt")]
    ['EUR', 'AUD', 'AUD', 'USDT']
    """
    return _table().get(text.lstrip("0"), (text.upper(),))[0]


def exponent(code: str) -> int:
    """Return the number of a currency's decimal places.

    >>> [exponent(code) for code in ("EUR", "JPY", "KWD", "")]
    [2, 0, 3, 2]
    """
    known = _table().get(code, (code, None))[1]
    return _USUAL_EXPONENT if known is None else known
