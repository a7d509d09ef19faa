"""The one dataflow. The commands differ only in their source and sinks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Dataflow

from dataflows.alerts.mutes import Mutes
from dataflows.core.health import Health
from dataflows.core.protocols import In, Input, OpenWriter, Out, Step
from dataflows.core.schema import FeatureSchema
from dataflows.core.stop import StopRequest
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


def build_flow(job: Job) -> FlowBuilder:
    """read → merge → deduplicate → clock → profile → score → classify → patterns → rules → decide

    The names of the steps are keys of the stored state.
    """
    settings, schema, directory = job.settings, job.schema, job.settings.state.directory
    flow = FlowBuilder(Dataflow("oddwatch"), job.worker, durable=job.durable)
    arrays = Folder(directory / ARRAYS, shared=True) if job.durable else None
    (model, classifier), redactor = load_models(settings, schema), Redactor(settings)

    def large(make: Callable[..., Step[In, Out]], *arguments: Any) -> Callable[[], Step[In, Out]]:
        if arrays is None:
            return partial(make, *arguments)
        return lambda: StepWithArrayStore(make(*arguments), ArrayStore(arrays))

    merge = job.source.open_merge, settings.record_fields, settings.flow.batch_size, job.stop
    merged = flow.stateful("merge", flow.read("read", job.source), partial(MergeDeliveries, *merge))
    id_shard = large(deduplicate.Shard, settings.flow.duplicate_horizon)
    checked = flow.sharded("deduplicate", op.flatten("batches", merged), deduplicate.ask, id_shard)
    unique = flow.map("drop_repeats", checked, deduplicate.drop_repeats)
    timed = flow.stateful("clock", unique, partial(Clock, settings.input.allowed_lateness))
    compared = flow.sharded("profile", timed, profile.ask, large(profile.Shard, settings.profiles))
    profiled = flow.map("assemble", compared, partial(profile.assemble, schema))
    score = large(Score, settings.detector, schema, model, directory)
    scored = flow.stateful("score", profiled, score)
    if settings.labels.has_source or classifier:
        from dataflows.steps.classify import Classify  # River takes half a second to load

        classify = large(partial(Classify, durable=job.durable), settings, schema, classifier)
        scored = flow.stateful("classify", scored, classify)
    patterns = large(DetectPatterns, settings.collective, schema, redactor)
    scored = flow.stateful("survey", scored, patterns)
    if settings.rules:
        scored = flow.map("rules", scored, Rules(settings, schema))
    mutes = partial(Mutes, settings.alerts.mutes, schema.fields.textual, redactor, job.health)
    outcomes = flow.stateful("decide", scored, lambda: Decide(settings, schema, mutes()))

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
