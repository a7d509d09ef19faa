"""The one dataflow. The commands differ only in their source and sinks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Dataflow

from dataflows.controls.current import Controls
from dataflows.core.health import Health
from dataflows.core.protocols import In, Input, OpenWriter, Out, Step
from dataflows.core.schema import FeatureSchema
from dataflows.core.stop import StopRequest
from dataflows.features.plan import tables_for
from dataflows.privacy.redactor import Redactor
from dataflows.runtime.execution import ClusterHooks, Recovery, execute
from dataflows.runtime.operators import FlowBuilder
from dataflows.runtime.workers import WorkerInfo
from dataflows.settings import Settings
from dataflows.state.array_store import ArrayStore, StepWithArrayStore
from dataflows.state.checkpoint import Checkpoint
from dataflows.state.directory import ARRAYS, SNAPSHOTS
from dataflows.state.folder import Folder
from dataflows.state.model_file import load_models
from dataflows.steps import deduplicate, profile
from dataflows.steps.aggregate import Aggregates
from dataflows.steps.amounts import Amounts
from dataflows.steps.clock import Clock
from dataflows.steps.decide import Decide
from dataflows.steps.merge import MergeDeliveries
from dataflows.steps.patterns import DetectPatterns
from dataflows.steps.rules import Rules
from dataflows.steps.score import Score


@dataclass(frozen=True)
class Job:
    """What one worker reads and writes. A helper gets the names of the sinks alone."""

    settings: Settings
    schema: FeatureSchema
    source: Input
    sinks: Mapping[str, OpenWriter | None]
    durable: bool = False  # it goes on from the state's directory, and saves to it
    worker: WorkerInfo = field(default_factory=WorkerInfo)
    stop: StopRequest = field(default_factory=StopRequest)
    health: Health = field(default_factory=Health)
    controls: Controls | None = None  # the lead's; by default they are read from the settings


def build_flow(job: Job) -> FlowBuilder:
    """Join the steps, in the order of the diagram in docs/architecture.md.

    The names of the steps are keys of the stored state.
    """
    settings, schema, directory = job.settings, job.schema, job.settings.state.directory
    flow = FlowBuilder(Dataflow("oddwatch"), job.worker, durable=job.durable)
    arrays = Folder(directory / ARRAYS, shared=True) if job.durable else None
    (model, classifier), redactor = load_models(settings, schema), Redactor(settings)

    # Only the lead's steps use them, so that a helper needs none of their files.
    controls = cache(lambda: job.controls or Controls(settings, schema, health=job.health))

    def large(make: Callable[..., Step[In, Out]], *arguments: Any) -> Callable[..., Step[In, Out]]:
        if arrays is None:
            return partial(make, *arguments)
        return lambda *name: StepWithArrayStore(make(*arguments, *name), ArrayStore(arrays))

    merge = job.source.open_merge, settings.record_fields, settings.flow.batch_size, job.stop
    merged = flow.stateful("merge", flow.read("read", job.source), partial(MergeDeliveries, *merge))
    batches = flow.map("reload", op.flatten("batches", merged), lambda b: controls().refreshed(b))
    id_shard = large(deduplicate.Shard, settings.flow.duplicate_horizon)
    checked = flow.sharded("deduplicate", batches, deduplicate.ask, id_shard)
    unique = flow.map("drop_repeats", checked, deduplicate.drop_repeats)
    clock = partial(Clock, settings.input.allowed_lateness, job.health)
    timed = flow.stateful("clock", unique, clock)
    timed = flow.stateful("amounts", timed, large(Amounts, schema, lambda: controls().rates))
    tables = tables_for(settings, schema, redactor)
    aggregates = Aggregates(schema, tables, lambda: controls().book.lists)
    counted = flow.sharded("aggregate", timed, aggregates.ask, large(aggregates.shard))
    timed = flow.map("features", counted, aggregates.assemble)
    profile_shard = large(profile.Shard, settings.profiles, schema)
    compared = flow.sharded("profile", timed, partial(profile.ask, schema), profile_shard)
    profiled = flow.map("assemble", compared, partial(profile.assemble, schema))
    score = large(Score, settings.detector, schema, model, directory)
    scored = flow.stateful("score", profiled, score)
    if settings.labels.has_source or classifier:
        from dataflows.steps.classify import Classify  # River takes half a second to load

        classify = large(partial(Classify, durable=job.durable), settings, schema, classifier)
        scored = flow.stateful("classify", scored, classify)
    patterns = large(DetectPatterns, settings.collective, schema, redactor)
    scored = flow.stateful("survey", scored, patterns)
    scored = flow.stateful("rules", scored, large(lambda: Rules(schema, controls(), redactor)))
    outcomes = flow.stateful(
        "decide", scored, lambda: Decide(settings, schema, controls(), redactor)
    )

    flow.write(flow.map("redact", outcomes, redactor), job.sinks)
    flow.feed_back("feedback", flow.map("pace", outcomes, lambda outcome: outcome.batch.feedback))
    if arrays:
        lags = flow.map("lag", outcomes, lambda outcome: outcome.batch.progress.lag)
        checkpoint = Checkpoint(arrays, job.health, directory if job.worker.leads else None)
        flow.write_everywhere("sync", lags, lambda _: checkpoint)
    return flow


def run(job: Job, hooks: ClusterHooks | None = None) -> None:
    """Run one worker's part of the flow, until its source ends or it is stopped."""
    state = job.settings.state
    recovery = Recovery(state.directory / SNAPSHOTS, state.snapshot_interval)
    execute(build_flow(job), job.stop, recovery if job.durable else None, hooks or ClusterHooks())
