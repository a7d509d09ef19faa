"""`oddwatch label`: sends an analyst's verdict to the running detector."""

import time
from contextlib import closing
from pathlib import Path

import orjson
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from dataflows.core.errors import OddwatchError
from dataflows.settings import load_settings
from dataflows.settings.detection import LabelSettings
from dataflows.settings.operation import KafkaSettings
from dataflows.sinks.topics import CheckedProducer
from dataflows.sources.kafka import clients
from oddwatch.console.terminal import say


def label(
    identifier: str, config: Path | None, *, fraud: bool, of_alert: bool, loss: float | None
) -> None:
    settings = load_settings(config)
    labels = settings.labels
    if labels.topic is None:
        raise OddwatchError("set labels.topic, in the configuration that `run` uses")
    if loss is not None and labels.loss_field is None:
        raise OddwatchError("--loss needs labels.loss_field in the configuration")
    event_ids = _events_of(identifier, settings.kafka) if of_alert else [identifier]
    if of_alert and (settings.is_sensitive(settings.events.id) or "**" in "".join(event_ids)):
        raise OddwatchError("that alert hides the id of its event; give the id itself")
    producer = CheckedProducer(settings.kafka, [labels.topic])
    for event_id in event_ids:
        message = label_message(labels, event_id, fraud, loss and loss / len(event_ids))
        producer.send(labels.topic, event_id, message)
    producer.flush()
    which = f"event {event_ids[0]}" if len(event_ids) == 1 else f"{len(event_ids)} events"
    say(f"Labelled {which} as {'fraud' if fraud else 'genuine'}.")


def label_message(labels: LabelSettings, event_id: str, fraud: bool, loss: float | None) -> bytes:
    """Build a message for the topic of labels, stamped with the present time."""
    message = {labels.id_field: event_id, labels.label_field: fraud}
    optional = {labels.time_field: time.time(), labels.loss_field: loss}
    return orjson.dumps(message | {name: value for name, value in optional.items() if name})


def _events_of(alert_id: str, settings: KafkaSettings) -> list[str]:
    """Return the event ids of an alert, which is found by its key in the topic of alerts."""
    alerts = settings.model_copy(update={"topic": settings.alerts_topic})
    with closing(clients.consumer(alerts)) as client, clients.kafka_errors("read the alerts"):
        unread = set(clients.partitions_of(client, alerts))
        client.assign([TopicPartition(alerts.topic, p, OFFSET_BEGINNING) for p in unread])
        while unread and (message := client.poll(clients.TIMEOUT)) is not None:
            if message.error():
                unread.discard(message.partition() or 0)
            elif message.key() == alert_id.encode():
                alert = orjson.loads(message.value() or b"{}")
                if event_ids := alert.get("event_ids") or [*filter(None, [alert["event_id"]])]:
                    return list(event_ids)
                raise OddwatchError(f"that is a {alert['kind']} alert, which names no event")
    raise OddwatchError(f"there is no alert {alert_id!r} in the topic {alerts.topic!r}")
