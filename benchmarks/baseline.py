"""The usual Python pipeline: Bytewax, orjson and River's HalfSpaceTrees, one event at a time.

Usage: python -m benchmarks.baseline FILE OUT [learn], or with BROKERS/TOPIC for FILE. It prints
its own seconds. With `learn`, an adaptive random forest scores too, and learns from late labels.
With `parse`, it only reads and parses: the limit of any pipeline that goes event by event.
"""

import random
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import bytewax.operators as op
import orjson
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow, Stream
from bytewax.testing import run_main
from river import anomaly, forest, preprocessing

from benchmarks.per_event import Event, decode, profiler

BATCH = 1000


def late_learner() -> Callable[[Event], float]:
    """Ten trees that learn, a week late, from all the fraud and 5% of the rest."""
    model, chance = forest.ARFClassifier(n_models=10, seed=0), random.Random(0)
    waiting: deque[Event] = deque()

    def classify(event: Event) -> float:
        while waiting and waiting[0]["seconds"] + 7 * 86400 <= event["seconds"]:
            labelled = waiting.popleft()
            model.learn_one(labelled["features"], bool(labelled["TX_FRAUD"]))
        if event["TX_FRAUD"] or chance.random() < 0.05:
            waiting.append(event)
        return model.predict_proba_one(event["features"]).get(True, 0)

    return classify


def read(flow: Dataflow, source: str) -> Stream[Event]:
    if Path(source).exists():
        return op.map("decode", op.input("read", flow, FileSource(source, BATCH)), decode)
    from bytewax.connectors.kafka import KafkaSource

    brokers, topic = source.split("/")
    # The same cure for librdkafka's one-second stalls that Oddwatch applies.
    tuning = {"fetch.queue.backoff.ms": "5"}
    kafka = KafkaSource([brokers], [topic], tail=False, batch_size=BATCH, add_config=tuning)
    return op.map("decode", op.input("read", flow, kafka), lambda message: decode(message.value))


def main() -> None:
    # Outside Bytewax's state, which would copy the model at each snapshot.
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    classify = late_learner() if "learn" in sys.argv[3:] else None

    def alert(keyed: tuple[str, Event]) -> tuple[str, str] | None:
        event = keyed[1]
        score = model.score_one(event["features"])
        model.learn_one(event["features"])
        if classify:
            score = max(score, classify(event))
        if score > 0.99:
            return "all", orjson.dumps({"id": event["TRANSACTION_ID"], "score": score}).decode()
        return None

    flow = Dataflow("baseline")
    events = read(flow, sys.argv[1])
    if "parse" in sys.argv[3:]:
        alerts = op.filter_map("drop", events, lambda _: None)
    else:
        by_card = op.key_on("by_card", events, lambda event: str(event["CUSTOMER_ID"]))
        carded = op.stateful_map("card", by_card, profiler("card"))
        by_merchant = op.map(
            "by_merchant", carded, lambda pair: (str(pair[1]["TERMINAL_ID"]), pair[1])
        )
        profiled = op.stateful_map("merchant", by_merchant, profiler("merchant"))
        alerts = op.filter_map("score", profiled, alert)
    op.output("write", alerts, FileSink(Path(sys.argv[2])))
    started = time.perf_counter()
    run_main(flow)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
