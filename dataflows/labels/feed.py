"""Reads labels alongside the events, keeping just ahead of them."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dataflows.core.batches import Progress
from dataflows.core.events import Labels, Records
from dataflows.core.fields import Fields
from dataflows.core.protocols import Input, Merge
from dataflows.labels.verdicts import LABEL, labels_in
from dataflows.settings import Settings
from dataflows.settings.detection import LabelSettings
from dataflows.settings.operation import InputSettings
from dataflows.sources.files.inputs import check_readable, file_input
from dataflows.sources.files.opening import Source
from dataflows.sources.kafka.inputs import topic_range
from dataflows.sources.kafka.offsets import Bound
from dataflows.sources.kafka.topic import Topic
from dataflows.sources.local import LocalSource
from detectors.arrays import NEVER, State

_FEED_TIMEOUT = 5  # seconds that events wait for a label topic that has stopped answering
_OpenTopic = Callable[[Topic], Input]
_whole_topic = partial(topic_range, since=Bound(0))


def with_labels(events: Input, settings: Settings, open_topic: _OpenTopic = _whole_topic) -> Input:
    """Add the labels of the configured topic or file to `events`. The lead reads them itself."""
    if (feed := _feed(settings, open_topic)) is None:
        return events

    def open_merge(state: State | None) -> Merge:
        assert events.open_merge is not None
        saved = (state or {}).get("labels", {}).get(settings.labels.topic)
        return _WithLabels(events.open_merge(state), LocalSource.open(feed, saved), settings.labels)

    return replace(events, open_merge=open_merge)


def all_labels(settings: Settings) -> Labels:
    """Return the latest label of each event in the whole feed, sorted by key."""
    feed = _feed(settings, _whole_topic)
    read = LocalSource.open(feed) if feed else ()
    parts = (labels_in(records.events, settings.labels)[0] for records in read)
    labels = np.concatenate([np.empty(0, LABEL), *parts])[::-1]
    return labels[np.unique(labels["key"], return_index=True)[1]]


def _feed(settings: Settings, open_topic: _OpenTopic) -> Input | None:
    labels = settings.labels
    fields = Fields(
        time=labels.time_field,
        numbers=(labels.loss_field,) if labels.loss_field else (),
        categories=(labels.id_field, labels.label_field),
    )
    if labels.topic:
        kafka = settings.kafka.model_copy(update={"topic": labels.topic})
        return open_topic(replace(Topic.of(settings), kafka=kafka, fields=fields))
    if labels.file is None:
        return None
    source = Source(
        labels.file, InputSettings(decimal=settings.input.decimal, dates=settings.input.dates)
    )
    check_readable(source, fields)
    return file_input(source, fields, settings.flow.batch_size, "time")


class _WithLabels:
    """A `Merge` that releases each label no later than the first event that it arrived before."""

    def __init__(self, events: Merge, feed: LocalSource, settings: LabelSettings) -> None:
        self._events, self._feed, self._settings = events, feed, settings
        self._reached = NEVER
        self.finished = False

    @property
    def plan(self) -> Any:
        return self._events.plan

    @property
    def is_holding(self) -> bool:
        return self._events.is_holding or self._feed.merge.is_holding

    def add(self, reader: int, delivery: Any) -> None:
        self._events.add(reader, delivery)

    def release(self) -> Records:
        records, feed = self._events.release(), self._feed.merge
        self.finished, live = self._events.finished, self._events.progress().live
        needed = int(records.events.time.max(initial=NEVER))
        labels, rejections = [np.empty(0, dtype=LABEL)], list(records.rejections)
        heard_at = time.monotonic()
        while not feed.finished and (live or (len(records.events) and self._reached <= needed)):
            more = self._feed.read()
            found, faults = labels_in(more.events, self._settings)
            labels.append(found)
            rejections += (replace(r, label=True) for r in [*more.rejections, *faults])
            if len(more.events):
                if self._settings.timed:  # a median, so that one misdated label holds back no other
                    self._reached = int(np.median(more.events.time[-9:]))
                heard_at = time.monotonic()
            elif feed.progress().waiting and not live:
                time.sleep(0.002)
            if live or feed.progress().live or time.monotonic() - heard_at > _FEED_TIMEOUT:
                break
        return replace(records, rejections=rejections, labels=np.concatenate(labels))

    def progress(self) -> Progress:
        return self._events.progress()

    def snapshot(self) -> State:
        labels = {self._settings.topic: self._feed.merge.snapshot()}
        return self._events.snapshot() | {"labels": labels}

    def close(self) -> None:
        self._events.close()
        self._feed.close()
