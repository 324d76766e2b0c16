"""What a model is trained for. `task.py` has the interface, and this is the one place that picks among them."""

from sagehop.graph import Graph
from sagehop.train.tasks.amounts import Amounts
from sagehop.train.tasks.classes import Classes, TwoClasses
from sagehop.train.tasks.label_sets import LabelSets
from sagehop.train.tasks.links import LinkTask
from sagehop.train.tasks.task import NodeTask, OutputSpec, Task
from sagehop.train.tasks.yes_or_no import YesOrNo
from sagehop.train.threshold_rule import DEFAULT, MACRO_F1, Threshold

__all__ = ["LinkTask", "NodeTask", "OutputSpec", "Task", "saved_task", "task_for", "task_of"]

_TASKS: dict[str, type[NodeTask]] = {kind.name: kind for kind in (TwoClasses, Classes, LabelSets, Amounts)}


def task_for(graph: Graph, target_scale: str = "linear", threshold: Threshold = DEFAULT) -> NodeTask:
    """The one that the graph's labels ask for. A setting that it has no use for is refused, unless a recipe has it."""
    task = _TASKS[graph.task].learned_from(graph, target_scale)
    if threshold in (DEFAULT, MACRO_F1) and not isinstance(task, YesOrNo):
        return task
    return task.with_rule(threshold)


def task_of(spec: OutputSpec, num_outputs: int) -> NodeTask:
    """That of a saved model of labels."""
    return _TASKS[spec.task](num_outputs, spec)


def saved_task(spec: OutputSpec, num_outputs: int) -> Task:
    """That of any saved model."""
    return LinkTask(num_outputs, spec) if spec.task == LinkTask.name else task_of(spec, num_outputs)
