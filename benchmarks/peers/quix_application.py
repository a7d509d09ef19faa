"""The settings that both Quix Streams benchmarks run with."""

from quixstreams import Application


def application(brokers: str, topic: str, state: str, *, changelog: bool = True) -> Application:
    return Application(
        brokers,
        consumer_group=f"quix-{topic}",
        auto_offset_reset="earliest",
        state_dir=state,
        use_changelog_topics=changelog,
        loglevel="ERROR",
        consumer_extra_config={"fetch.queue.backoff.ms": 5},
    )
