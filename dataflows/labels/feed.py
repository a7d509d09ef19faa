"""Reads labels alongside the events, keeping just ahead of them."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dataflows.batches import Progress
from dataflows.events import Labels, Records
from dataflows.files.opening import Source
from dataflows.files.reader import FileReader
from dataflows.labels.verdicts import LABEL, labels_in
from dataflows.settings import Settings
from dataflows.settings.fields import Fields
from dataflows.settings.operation import InputSettings
from dataflows.sources.offsets import Bound
from dataflows.sources.reader import Reader
from dataflows.sources.topic import TopicReader
from detectors.arrays import NEVER, State

_PATIENCE = 5  # seconds that events wait for a label topic that has stopped answering
_OpenTopic = Callable[[Settings, State | None], Reader]


def _all_of(settings: Settings, _: State | None) -> Reader:
    return TopicReader.between(settings, Bound(0), None)


def with_labels(
    events: Reader,
    settings: Settings,
    state: State | None = None,
    open_topic: _OpenTopic = _all_of,
) -> Reader:
    """`events`, with the labels of the configured topic or file."""
    feed = _open_feed(settings, state, open_topic)
    return _LabelledReader(events, feed, settings) if feed else events


def all_labels(settings: Settings) -> Labels:
    """The last word on each event in the whole feed, sorted by key."""
    parts, feed = [np.empty(0, LABEL)], _open_feed(settings, None, _all_of)
    while feed and not feed.finished:
        parts.append(labels_in(feed.read().events, settings.labels)[0])
    if feed:
        feed.close()
    labels = np.concatenate(parts)[::-1]
    return labels[np.unique(labels["key"], return_index=True)[1]]


def _open_feed(settings: Settings, state: State | None, open_topic: _OpenTopic) -> Reader | None:
    labels = settings.labels
    fields = Fields(
        time=labels.time_field,
        numbers=(labels.loss_field,) if labels.loss_field else (),
        categories=(labels.id_field, labels.label_field),
    )
    if labels.topic:
        feed = settings.changed("kafka", topic=labels.topic, start="earliest")
        feed = feed.model_copy(update={"events": fields, "derived": {}, "rules": {}})
        saved = (state or {}).get("labels", {}).get(labels.topic)
        return open_topic(feed.changed("labels", column=None), saved)
    if labels.file is None:
        return None
    written = InputSettings(decimal=settings.input.decimal, dates=settings.input.dates)
    return FileReader(Source(labels.file, written), fields, settings.flow.batch_size, "time")


class _LabelledReader:
    """Every label that arrived before an event is passed on no later than that event."""

    def __init__(self, events: Reader, feed: Reader, settings: Settings) -> None:
        self._events, self._feed, self._settings = events, feed, settings.labels
        self._reached = NEVER
        self.finished = False

    def read(self) -> Records:
        records = self._events.read()
        self.finished, live = self._events.finished, self._events.progress().live
        needed = int(records.events.time.max(initial=NEVER))
        labels, rejections = [np.empty(0, dtype=LABEL)], list(records.rejections)
        heard = time.monotonic()
        while not self._feed.finished and (
            live or (len(records.events) and self._reached <= needed)
        ):
            more = self._feed.read()
            found, faults = labels_in(more.events, self._settings)
            labels.append(found)
            rejections += (replace(r, label=True) for r in [*more.rejections, *faults])
            if len(more.events):
                # The median, so that one label dated years ahead does not hold back the rest.
                self._reached = (
                    int(np.median(more.events.time[-9:])) if self._settings.timed else NEVER
                )
                heard = time.monotonic()
            elif self._feed.progress().waiting and not live:
                time.sleep(0.002)
            if live or self._feed.progress().live or time.monotonic() - heard > _PATIENCE:
                break
        return Records(records.events, rejections, np.concatenate(labels))

    def progress(self) -> Progress:
        return self._events.progress()

    def snapshot(self) -> State:
        return self._events.snapshot() | {"labels": {self._settings.topic: self._feed.snapshot()}}

    def close(self) -> None:
        self._events.close()
        self._feed.close()
