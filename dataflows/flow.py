"""The one dataflow. The commands differ only in their source and sinks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import bytewax.operators as op
from bytewax.dataflow import Dataflow

from dataflows.cluster.errands import Errands
from dataflows.cluster.meeting import meet
from dataflows.cluster.seats import LEAD_KEY
from dataflows.control import Control
from dataflows.layout import Layout
from dataflows.models.files import load_models
from dataflows.privacy import Veil
from dataflows.settings import Settings
from dataflows.sinks.writer import OpenWriter, WriterSink
from dataflows.sources.reader import OpenReader, ReaderSource
from dataflows.state.checkpoint import Checkpoint
from dataflows.state.directory import ARRAYS
from dataflows.state.folder import Folder
from dataflows.steps import deduplicate, profile
from dataflows.steps.clock import Clock
from dataflows.steps.decide import Decide
from dataflows.steps.operators import Operators
from dataflows.steps.rules import Rules
from dataflows.steps.score import Score
from dataflows.steps.survey import Survey


@dataclass(frozen=True)
class Job:
    """What to read and where to write. Helper workers get the names of the sinks alone."""

    settings: Settings
    layout: Layout
    source: OpenReader | None
    sinks: Mapping[str, OpenWriter | None]
    control: Control = field(default_factory=Control)
    errands: Errands | None = None  # those that the source gives to helpers


def build_flow(job: Job, *, durable: bool) -> Dataflow:
    """read → deduplicate → clock → profile → score → classify → survey → rules → decide → write

    The names of the steps are keys of the stored state.
    """
    settings, layout = job.settings, job.layout
    control, errands = job.control, job.errands or Errands(job.control.seat)
    arrays = Folder(settings.state.directory / ARRAYS, shared=True) if durable else None
    flow, steps = Dataflow("oddwatch"), Operators(control, arrays)
    vitals, (model, classifier) = control.vitals, load_models(settings, layout)
    id_shard = partial(deduplicate.Shard, settings.flow.duplicate_horizon)
    entity_shard = partial(profile.Shard, settings.profiles)

    source = ReaderSource(job.source, settings.flow.batch_size, control, errands)
    read = errands.attend(op.input("read", flow, source), settings)
    checked = steps.sharded("deduplicate", read, deduplicate.ask, id_shard)
    unique = steps.map("drop_repeats", checked, deduplicate.drop_repeats)
    timed = steps.stateful("clock", unique, partial(Clock, settings.input.allowed_lateness))
    compared = steps.sharded("profile", timed, profile.ask, entity_shard)
    profiled = steps.map("assemble", compared, partial(profile.assemble, layout))
    judged = steps.stateful("score", profiled, partial(Score, settings, layout, model), bulky=True)
    if settings.labels.has_source or classifier:
        from dataflows.steps.classify import Classify  # River takes half a second to load

        classify = partial(Classify, settings, layout, classifier, durable=durable)
        judged = steps.stateful("classify", judged, classify, bulky=True)
    judged = steps.stateful("survey", judged, partial(Survey, settings, layout), bulky=True)
    if settings.rules:
        judged = steps.map("rules", judged, Rules(settings, layout))
    outcomes = steps.stateful("decide", judged, partial(Decide, settings, layout, vitals))

    veiled = steps.map("veil", outcomes, Veil(settings))
    keyed = op.key_on("write", op.map("land", veiled, control.landed), lambda _: LEAD_KEY)
    for name, open_writer in job.sinks.items():
        op.output(name, keyed, WriterSink(open_writer, control))
    if arrays:
        lags = op.map("lag", outcomes, lambda outcome: outcome.batch.progress.lag)
        steps.everywhere("checkpoint", lags, partial(Checkpoint, settings, arrays, control))
    if control.seat.workers > 1:
        meet(flow, keyed, settings, control)
    return flow
