"""Opens a topic as the input of a flow: to follow it, or to read a range of it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

from dataflows.core.protocols import Input
from dataflows.sources.kafka import clients
from dataflows.sources.kafka.epochs import truncations
from dataflows.sources.kafka.merge import TopicMerge
from dataflows.sources.kafka.offsets import Bound, Offsets, offsets_at, resumed, stored_range
from dataflows.sources.kafka.reader import TopicReader
from dataflows.sources.kafka.topic import Topic
from dataflows.sources.kafka.watcher import ClusterWatcher
from detectors.arrays import State


def topic_readers(topic: Topic) -> Input:
    """The input of a worker that does not merge."""
    return Input(topic.readers, partial(TopicReader, topic))


def topic_range(topic: Topic, since: Bound, until: Bound | None = None) -> Input:
    """A range of what the topic holds now."""
    with closing(clients.consumer(topic.kafka)) as client:
        first, end = stored_range(client, topic.kafka)
        start = offsets_at(client, topic.name, since, first, end)
        end = offsets_at(client, topic.name, until, first, end) if until else end
    return replace(topic_readers(topic), open_merge=lambda _: TopicMerge(topic, start, end))


def followed_topic(
    topic: Topic,
    watcher: ClusterWatcher,
    first_start: Callable[[Offsets], Offsets] | None = None,
    *,
    accept_gap: bool = False,
) -> Input:
    """A topic without end. A new state begins at its start, or at `first_start` of its end."""

    def open_merge(state: State | None) -> TopicMerge:
        with closing(clients.consumer(topic.kafka)) as client:
            first, end = stored_range(client, topic.kafka)
            followed = watcher.follow(topic.name)
            state = state or {"offsets": first_start(end) if first_start else first}
            recreated = state.get("topic_id") not in (None, followed.identity)
            saved, epochs = state["offsets"], {} if recreated else state.get("epochs", {})
            cuts = truncations(client, topic.name, saved, epochs, first, end)
        start = resumed(
            topic.name, saved | cuts, first, end, recreated=recreated, accept_gap=accept_gap
        )
        epochs = {p: epoch for p, epoch in epochs.items() if start.get(p) == saved[p]}
        merge = TopicMerge(topic, start, followed, state.get("reached"), epochs)
        for partition, offset in cuts.items():
            merge.note_truncation(partition, offset)
        return merge

    return replace(topic_readers(topic), open_merge=open_merge)
