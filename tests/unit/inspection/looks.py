"""Builders of literal looks at a cluster. Cards are named by their index, and workers by their PID."""

from dataclasses import replace

from placement_checks.attribution import Attribution
from placement_checks.checks.judge import judge
from placement_checks.evidence.model import Evidence, Outcome, Subject
from placement_checks.gpu.inventory import InstalledCard, Inventory
from placement_checks.inspection.cluster import Look, NodeLook
from placement_checks.inspection.recorder import LookRecorder
from placement_checks.observe.survey import CardState, NodeFacts, ProcessState, Survey, SurveyedRow
from placement_checks.ray_internals.books import ActorRecord, NodeRecord, WorkerRecord
from placement_checks.report import cards
from placement_checks.units import GIB, MIB

HEADING = Evidence(scenario=Subject(name="inspect", path="head:6379"), gpus="real", outcome=Outcome(kind="ongoing"))


class Raylet:
    """A node as it stands. What is changed between two looks shows in the second."""

    def __init__(self, name="head", gpus=2, *, kernel=None, namespace="one", mask=None, pid=10):
        kernel = kernel or name
        self.uuids = tuple(f"GPU-{kernel}-{index}" for index in range(gpus))
        listed = tuple(InstalledCard(uuid, "V100", 16 * GIB, index) for index, uuid in enumerate(self.uuids))
        self.node = NodeRecord(f"{name}{pid}", name, "address", "socket", len(mask.split(",")) if mask else gpus)
        found = Inventory("580", listed, self.uuids, self.uuids)
        self.machine = NodeFacts(name, kernel, namespace, found, False, pid, mask, None)
        self.workers, self.actors, self.processes, self.rows = {}, {}, {}, {}
        self.after, self.changes, self.forks = None, {}, {}

    def process(self, pid, title="python", parents=(1,), uses=(), **fields):
        self.processes[pid] = ProcessState(f"{pid}/1", title, tuple(parents), **fields)
        self.rows[pid] = list(uses)

    def task(self, pid, slot=None, *, share=1, uses=None, work="task 1", job="01", group=None, **fields):
        """It uses the card of its slot, unless `uses` says otherwise."""
        slots = () if slot is None else ((slot, share),)
        self.workers[pid] = WorkerRecord(f"{self.node.id}-{pid}", pid, job, work=work, slots=slots, group=group)
        uses = [index for index, _ in slots] if uses is None else uses
        self.process(pid, "ray::step", (self.machine.raylet, 1), uses, **{"mask": self.machine.mask} | fields)

    def actor(self, pid, slot=None, *, owner="driver", **fields):
        self.task(pid, slot, work=(name := f"actor {self.node.id} {pid}"), **fields)
        self.workers[pid] = replace(self.workers[pid], actor=name)
        self.actors[name] = ActorRecord(
            self.node.id, "app", "Model", "", f"{self.node.id}-{owner}", slot is not None, False
        )

    def driver(self, pid, parents=(5, 1), **fields):
        self.workers[pid] = WorkerRecord(f"{self.node.id}-driver", pid, "01", is_driver=True)
        self.process(pid, parents=parents, **fields)

    def describe_actor(self, pid, **fields):
        name = self.workers[pid].actor
        self.actors[name] = replace(self.actors[name], **fields)

    def change_process(self, pid, **fields):
        self.processes[pid] = replace(self.processes[pid], **fields)

    def trial(self, number, pid, slot=None, **fields):
        self.actor(pid, slot, trial_folder=f"train_ab12c_{number:05}_{number}_token=x_2026-01-01_00-00-00", **fields)

    def rest(self, pid):
        self.workers[pid] = replace(self.workers[pid], work=None, slots=())

    def leave(self, pid):
        """Ray drops it from its books, and its process is still there."""
        self.actors.pop(self.workers.pop(pid).actor, None)

    def exit(self, pid):
        for table in (self.workers, self.processes, self.rows):
            table.pop(pid, None)

    def look(self):
        states = {
            uuid: CardState(tuple(SurveyedRow(pid, 500 * MIB) for pid, used in self.rows.items() if index in used), 40)
            for index, uuid in enumerate(self.uuids)
        }
        before = list(self.workers.values())
        after, self.after = before if self.after is None else self.after, None
        return replace(
            NodeLook(self.node, self.machine, before, Survey(states, dict(self.processes), dict(self.forks)), after),
            **self.changes,
        )


class Looks:
    def __init__(self, *raylets, job=None, trials=None):
        self.raylets, self.recorder, self.now = list(raylets), LookRecorder(began=0, job=job, trials=trials), 0

    def next(self):
        """One a second."""
        actors = {name: actor for raylet in self.raylets for name, actor in raylet.actors.items()}
        self.now += 1
        return Look(self.now - 1, self.now - 0.9, self.now - 0.8, [raylet.look() for raylet in self.raylets], actors)

    def take(self, count=1, only=None):
        for _ in range(count):
            self.recorder.add(self.next(), only)
        return self

    @property
    def evidence(self):
        return self.recorder.evidence(HEADING)

    @property
    def result(self):
        return judge(self.evidence)

    @property
    def outcome(self):
        """The verdict, and the causes of the checks that have it."""
        result = self.result
        causes = {it.cause for check in result.checks if check.verdict == result.verdict for it in check.findings}
        return result.verdict, *sorted(causes)

    @property
    def cards(self):
        return cards.uses(Attribution(self.evidence), since=self.recorder.last_whole_look)

    @property
    def states(self):
        return [[(it.pid, it.state) for it in card.occupants] for card in self.cards]
