"""The words by which fields and their values are recognised. All are chosen by judgement."""

import re
from collections.abc import Set

from dataflows.core.names import ID_WORDS, words_of


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PAYMENT = _words("transaction tx txn trx trans payment charge transfer purchase authorization psp")
EVENT = PAYMENT | _words("event message record row")
IDENTIFIER = _words("fingerprint alias reference identifier nr nbr") | ID_WORDS
LABEL = _words(
    "label labels fraud fraudulent isfraud target anomaly outlier chargeback attack laundering"
)
LABEL_VALUE = re.compile(r"(^|[^a-z])(fraud|fraudulent|legit|legitimate|genuine|chargeback)$")
OUTCOME = _words("dispute disputed refunded reversed recovered investigation resolution")
PAST = _words("prior previous prev past history historical")

TIME = _words("time timestamp date datetime ts at on created creation epoch unix utc ms local")
CHANGED = _words("updated update modified changed processed settled settlement posted posting")
OTHER_TIME = _words("signup sign birth dob expiry expires expiration due registered registration")
OTHER_TIME |= _words("opened joined available since")
CYCLE = _words("hour weekday dow")
CALENDAR = CYCLE | _words("year month week day quarter period minute")
MEASURE = _words("amount amt count num per last since age avg mean sum total distance score ratio")

CARDS = _words("card cc pan instrument alias")
PAYERS = CARDS | _words(
    "customer cust account acct user client payer sender orig buyer shopper cardholder debtor iban"
)
PAYEES = _words(
    "merchant terminal vendor supplier payee receiver dest store shop seller acceptor "
    "beneficiary recipient creditor counterparty destination mid tid"
)
MEANS = "device", "ip", "email"  # by which a payment is made, the most telling first
ENTITY = PAYERS | PAYEES | {*MEANS}
OF_ENTITY = IDENTIFIER | {"name", "address", "code"}

CODE = _words(
    "code zip zipcode postcode postal mcc bin iin type category country currency bank branch "
    "ledger gl nominal sku status mti"
)
REFERENCE = _words("reference invoice receipt voucher sequence seq serial stan rrn cheque phone")
RUNNING = _words("balance cumulative running")
TECHNICAL = _words("webhooks livemode lsn exp")

AMOUNT, TOTAL = _words("amount amt money"), _words("total gross")
PRICE = _words("price value sum cost net")
MINOR = _words("minor cents pence")
OF_AMOUNT = EVENT | MINOR | AMOUNT | TOTAL | _words("value in units paid grand order")
PART = _words(
    "discount tax taxes vat fee fees tip shipping commission surcharge cashback balance limit "
    "avg average mean max min previous prev last count items quantity qty capturable"
)
CONVERTED = _words("converted captured settled settlement base billing original received")
CURRENCY = _words("currency ccy curr cur")

STATUS = _words("status state result outcome response resp")
APPROVED = _words("success successful succeeded approved authorized authorised")
DECLINED = _words("declined failed refused")
OF_DECLINE = STATUS | _words("failure decline refusal error")
KIND = _words("type kind object topic action")

LATITUDE, LONGITUDE = _words("lat latitude"), _words("lon lng long longitude")
HOME = _words("home billing shipping residence customer cardholder user")
PLACE = PAYEES | PAYMENT | _words("merch pos atm device geo location")

# Objects that only hold the event, and so say nothing of the fields inside them.
_WRAPPERS = _words(
    "data object payload after resource body detail details attributes properties metadata meta "
    "additional info notification request item content context"
)
# A last part with only these words is described by the part before it.
_GENERIC = OF_ENTITY | STATUS | KIND | TIME | AMOUNT | TOTAL | MINOR | {"value", "units"}
_DATA_ELEMENT = re.compile(r"(?:de|field|bit)_?0*([0-9]+)", re.I)
_ISO_8583 = {
    2: "pan",
    3: "processing code",
    4: "amount",
    11: "stan",
    18: "mcc",
    37: "rrn",
    39: "response code",
    41: "terminal id",
    42: "acceptor id",
    49: "currency code",
}
_GLUED = re.compile(rf"\b({'|'.join(sorted(EVENT | ENTITY))})id\b")


def telling_words(
    name: str, holders: Set[str] = frozenset(), *, iso_8583: bool = False
) -> list[str]:
    """Return the words of the last part of a path, and of earlier parts if it is generic.

    `holders` are further words for the object that is the event.

    >>> telling_words("data.object.card.fingerprint"), telling_words("card.exp_month")
    (['card', 'fingerprint'], ['exp', 'month'])
    >>> telling_words("data.object.id"), telling_words("txnid"), telling_words("Account (2)")
    (['id'], ['txn', 'id'], ['account'])
    """
    words: list[str] = []
    for part in reversed(re.sub(r" \([0-9]+\)$", "", name).split(".")):
        if iso_8583 and (element := _DATA_ELEMENT.fullmatch(part)):
            part = _ISO_8583.get(int(element[1]), "code")
        own = _GLUED.sub(r"\1 id", " ".join(words_of(part.replace("G/L", "GL")))).split()
        words = [word for word in own if not words or word not in _WRAPPERS | holders] + words
        if not _GENERIC.issuperset(words):
            break
    return words
