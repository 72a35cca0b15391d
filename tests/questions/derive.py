"""Writes the simulator's table of device rules from the answers of this torch, which must be real and see two cards.

It notes which functions and kernels the first half of the database's samples reach on the CPU, as they will on the
simulator. Then it calls each of them with each operand in turn on another device.
"""

import functools
import json
import re
import textwrap
import warnings
from collections import Counter, defaultdict

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from placement_checks.simulator.torch_cuda import device_rules
from tests.questions import samples
from tests.questions.answers import REFUSED
from tests.questions.forks import NO_ANSWER, ask_in_forks
from tests.questions.mixes import Call, breaks_cuda, tensors_in

_MOST_SAMPLES = 12
_MOST_CALLS_OF_A_FORM = 2
_BY_A_KERNEL = "left to a kernel, which refused"


class _Collection:
    """Keeps a few calls of each form: a function or kernel, and which of its operands are given and have dimensions."""

    def __init__(self):
        super().__init__()
        self._forms = defaultdict(list)

    @property
    def calls(self):
        return [call for kept in self._forms.values() for call in kept]

    def keep_and_call(self, function, types, args=(), kwargs=None):
        call = Call(function, args, kwargs or {})
        tensors = call.tensors
        # Given an empty tensor, many a kernel returns before it has looked at devices.
        if len(tensors) > 1 and all(tensor.layout is torch.strided and tensor.numel() for tensor in tensors):
            kept = self._forms[function, tuple(_argument_names(call)), tuple(tensor.dim() > 0 for tensor in tensors)]
            if len(kept) < _MOST_CALLS_OF_A_FORM:
                kept.append(Call(function, *_pytree.tree_map_only(torch.Tensor, torch.clone, call[1:])))
        return function(*args, **call.kwargs)


class _Kernels(_Collection, TorchDispatchMode):
    __torch_dispatch__ = _Collection.keep_and_call


class _Functions(_Collection, TorchFunctionMode):
    __torch_function__ = _Collection.keep_and_call


class _KernelErrors(TorchDispatchMode):
    """Notices whether an error came from within a kernel."""

    has_raised = False

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        try:
            return kernel(*args, **kwargs or {})
        except Exception:
            self.has_raised = True
            raise


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    calls = samples.draw("derived", most=_MOST_SAMPLES).values()
    kernels, functions = _Kernels(), _Functions()
    for collection in (kernels, functions):
        with collection:
            for call in calls:
                call.works_on_cpu()
    of_kernels = [call for call in kernels.calls if call.function.namespace == "aten"]
    pointwise = {
        call.function.overloadpacket.__name__ for call in of_kernels if torch.Tag.pointwise in call.function.tags
    }
    of_functions = [call for call in functions.calls if call.function.__name__ not in pointwise]
    # What a function says of `device=` is no rule about its operands.
    of_functions = [call for call in of_functions if call.kwargs.get("device") is None]
    rules = _kernel_rules(of_kernels) | _function_rules(of_functions)
    table = {"torch": torch.__version__, "exceptions": _grouped(rules)}
    device_rules.TABLE.write_text(json.dumps(table, indent=1) + "\n")
    print(f"{len(rules)} exceptions, from {len(of_kernels)} calls of kernels and {len(of_functions)} of functions")


def _kernel_rules(calls):
    """By operand and kind of stray, the rules that differ from the usual one."""
    votes, usual = defaultdict(Counter), {}
    for call, stray, rule in _ask(calls, Call.answer):
        if rule:
            key = device_rules.operand_name(call.function, stray), stray.kind
            votes[key][rule] += 1
            usual[key] = device_rules.usual_rule(call.function, stray)
    # Some kernels' words depend on an option. If the common ones were heard at all, they are taken.
    common = device_rules.REFUSED_ELEMENTWISE
    rules = {key: common if counts[common] else max(counts, key=counts.get) for key, counts in votes.items()}
    return {key: rule for key, rule in rules.items() if rule != usual[key]}


def _function_rules(calls):
    """By operand and kind of stray, the refusals that a function makes itself, where it never takes such a stray."""
    votes = defaultdict(list)
    for call, stray, rule in _ask(calls, _answer_of_function):
        has_out = call.kwargs.get("out") is not None
        votes[device_rules.function_operand_name(call.function.__name__, stray, has_out=has_out), stray.kind].append(
            rule
        )
    own = {key: [rule for rule in rules if rule != _BY_A_KERNEL] for key, rules in votes.items()}
    return {key: rules[0] for key, rules in own.items() if rules and not {None, device_rules.ALLOWED} & set(rules)}


def _answer_of_function(call, mix):
    with _KernelErrors() as errors:
        answer = call.answer(mix)
    return f"{REFUSED}: {_BY_A_KERNEL}" if errors.has_raised and answer.startswith(REFUSED) else answer


def _ask(calls, answer_of):
    """Gives each call with each of its strays, and the rule that the answer shows."""
    asked = [(call, mix) for call in calls for mix in call.mixes(cards=2)]
    questions = {index: functools.partial(answer_of, call, mix) for index, (call, mix) in enumerate(asked)}
    for (call, mix), answer in zip(asked, ask_in_forks(questions, spoils=breaks_cuda).values(), strict=True):
        is_scalar = mix.as_scalar or call.tensors[mix.stray].dim() == 0
        yield (
            call,
            device_rules.Stray(_argument_names(call)[mix.stray], mix.away, mix.home, is_scalar),
            _rule(answer, mix),
        )


def _argument_names(call):
    """For each of a call's tensors, the argument that it is or is in. A function's go by position, or keyword."""
    schema = getattr(call.function, "_schema", None)
    names = [argument.name for argument in schema.arguments] if schema else map(str, range(len(call.args)))
    arguments = dict(zip(names, call.args, strict=False)) | call.kwargs
    return [name for name, value in arguments.items() for _ in tensors_in(value)]


def _grouped(rules):
    """So that each rule is written once for all the operands that have it for the same kinds of stray."""
    kinds, groups = defaultdict(list), defaultdict(list)
    for (operand, kind), rule in sorted(rules.items()):
        kinds[rule, operand].append(kind)
    for (rule, operand), its_kinds in kinds.items():
        groups[rule, ", ".join(its_kinds)].append(operand)
    return [
        {"rule": rule, "as": its_kinds, "operands": textwrap.wrap(" ".join(operands), 110)}
        for (rule, its_kinds), operands in sorted(groups.items())
    ]


def _rule(answer, mix):
    """None where the answer says nothing of the stray: the call failed otherwise, or ran on the stray's device."""
    if answer.startswith(NO_ANSWER):
        return None
    if not answer.startswith(REFUSED):
        return device_rules.ALLOWED if answer in (mix.home, "no tensor") else None
    if "different from other tensors on" in answer:
        return device_rules.REFUSED_BY_NAME
    if "found at least two devices" in answer:
        return device_rules.REFUSED_ELEMENTWISE
    words = answer.partition(": ")[2].replace("{", "{{").replace("}", "}}")
    words = re.sub(r'"/[^"]*/(aten/[^"]*)"', r'"\1"', words)  # the folder in which torch was built
    return re.sub(rf"\b{mix.away}\b", "{stray}", re.sub(rf"\b{mix.home}\b", "{home}", words)).strip()


if __name__ == "__main__":
    main()
