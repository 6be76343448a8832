"""Trying a module on a tiny batch, to refuse a wrong one at once and to learn what it can do."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from farzi.errors import require
from farzi.models.builtin import SequenceModel
from farzi.models.dropout import dropout_rates
from farzi.models.interception import Interception
from farzi.models.layout import AS_TRAINED, Layout
from farzi.models.model import Abilities, Model, uncompiled
from farzi.models.numbering import Numbering
from farzi.models.outputs import Output, activation_of, possible_keys
from farzi.models.padding import usual_length, with_layout
from farzi.models.probe import LENGTH, Probe, close, opened, untouched
from farzi.runtime.devices import seeded
from farzi.runtime.tensorfiles import tensors_digest


def try_module(
    module: nn.Module, name: str, numbering: Numbering, layout: Layout, context: int
) -> Abilities:
    """Check that a module can be a teacher or a student, and leave it as it was.

    It must give a row of scores for each position, with an output for each number of `numbering`,
    and a position's scores must depend on that row's tokens up to there alone. The result has
    `layout` completed, or with `AS_TRAINED` is for rows of up to `context`.
    """
    trial = _Trial(module, name, numbering)
    with untouched(module), torch.no_grad(), uncompiled(), trial.explaining():
        module.eval()
        tokens = trial.tokens(usual_length(trial, layout))
        with opened(module):
            abilities = trial.outputs(tokens)
            abilities = abilities._replace(untrainable=trial.untrainable(tokens, abilities))
            abilities = with_layout(trial, abilities, tokens.shape[1], layout, context)
            if tokens.shape[1] != layout.length:  # A stray `squeeze` shows only here.
                for token in trial.tokens(1)[:2, None]:
                    trial.checked(abilities.output.scores(trial.call(trial.numbers[token])), token)
            model = Model(module, numbering, abilities, context)
            plain = Model(module, numbering, abilities._replace(layout=AS_TRAINED), context)
            trial.check_causal(model, tokens[:, :LENGTH])
            return abilities._replace(
                reads_distributions=trial.reads_distributions(plain, tokens),
                width=trial.states(model, tokens).shape[2],
                dropout=max((rate for *_, rate in dropout_rates(module)), default=0.0),
            )


def behaviour_digest(model: Model, numbering: Numbering) -> str:
    """Hash a model's logits and gradients on a tiny batch, with and without dropout.

    That tells models apart which differ in what their code reads from files or the environment.
    """
    module, results = model.module, list[Tensor]()
    tokens = Probe(module, "", numbering).tokens(min(model.context, LENGTH))
    for training in (False, True):
        with untouched(module), torch.set_grad_enabled(training):
            module.train(training)
            results.append(logits := model.logits(tokens[:2]).at(slice(-2, None)).dense())
            if logits.requires_grad:
                loss = logits.nan_to_num(0, 0, 0).sin().sum()
                weights = [*model.trainable().values()]
                results += torch.autograd.grad(loss, weights, materialize_grads=True)
    return tensors_digest(results)


class _Trial(Probe):
    def outputs(self, tokens: Tensor) -> Abilities:
        """Find the module's scores and its head, or refuse what it returns."""
        numbers, module, heads, activations = self.numbers[tokens], self.module, set(), []
        returned = self.call(numbers)
        keys = possible_keys(returned, tokens.shape, self.numbering.tokens)
        require(
            len(keys) == 1,
            f"{self.name} returns a {type(returned).__name__}, in which {len(keys)} tensors could "
            'be its logits (batch, length, tokens). Return those alone, or under the key "logits".',
        )
        output = Output(keys[0])
        outputs = self.checked(output.scores(returned), tokens)
        if isinstance(module, SequenceModel):
            return Abilities(outputs, 0, tied=True)
        for training in (True, False):
            module.train(training)
            with Interception(numbers, None, outputs) as watch:
                scores = output.scores(module(numbers))
            same = [made is scores and then == made._version for made, then in watch.products]
            heads.add(same.index(True) if any(same) else None)
            activations.append("none" if any(same) else activation_of(scores))
        head = heads.pop() if len(heads) == 1 else None
        output = output._replace(activations=(activations[1], activations[0]))
        tables = [x for x in module.parameters() if x.dim() == 2 and len(x) >= len(self.numbers)]
        return Abilities(outputs, head, output=output, tied=len(tables) == 1)

    def untrainable(self, tokens: Tensor, abilities: Abilities) -> str | None:
        """Say why training the module's parameters would not train what it computes with."""
        own = {id(each) for each in self.module.parameters() if each.requires_grad}
        with torch.enable_grad():
            self.module.train()
            used = _leaves(abilities.output.scores(self.call(self.numbers[tokens])))
            self.module.eval()
        if used - own:
            return (
                f"{self.name} computes with weights that are not its own parameters, as through "
                "a closure or a plain list. Make every layer that it uses an attribute of it."
            )
        cause = "its output is cut off from them by detach or no_grad" if own else "all are frozen"
        return None if used else f"{self.name} has no weight to train: {cause}."

    def checked(self, output: Any, tokens: Tensor) -> int:
        """Return the number of the module's outputs, or refuse these scores."""
        batch, length = tokens.shape
        module, highest = self.module, int(self.numbers.max())
        tied = isinstance(module, SequenceModel)
        wanted = (
            "hidden states (batch, length, width)" if tied else "logits (batch, length, tokens)"
        )
        require(
            isinstance(output, Tensor) and output.is_floating_point(),
            f"{self.name} returns {getattr(output, 'dtype', type(output).__name__)}. It must "
            f"return {wanted} as a tensor of floats.",
        )
        require(
            output.dim() == 3 and output.shape[:2] == (batch, length),
            f"{self.name} returns the shape {tuple(output.shape)} for a batch of {batch} and a "
            f"length of {length}. It must return {wanted}, with a row for every position.",
        )
        outputs, width = output.shape[2], output.shape[2]
        if isinstance(module, SequenceModel):
            outputs, width = module.embedding.shape
        require(
            output.shape[2] == width,
            f"{self.name} returns the shape {tuple(output.shape)}, but its width is {width}.",
        )
        require(
            outputs > highest,
            f"{self.name} returns the shape {tuple(output.shape)}: {outputs:,} logits a position, "
            f"where token numbers run up to {highest:,}. Give it {highest + 1:,} outputs or more, "
            "or give its numbering.",
        )
        require(not output.isnan().any(), f"{self.name} returns NaN. Check its weights and masks.")
        return int(outputs)

    def check_causal(self, model: Model, tokens: Tensor) -> None:
        """Refuse a model whose scores depend on later tokens, on other rows or on earlier calls."""
        before, other = self.states(model, tokens), (tokens + 1) % len(self.numbers)
        require(
            close(self.states(model, tokens), before),
            f"{self.name} gives other logits for the same tokens the second time. It must keep "
            "no hidden state from one call to the next.",
        )
        for cut in range(1, tokens.shape[1]):
            after = self.states(model, torch.cat([tokens[:, :cut], other[:, cut:]], dim=1))
            require(
                close(after[:, :cut], before[:, :cut]),
                f"{self.name} looks ahead: its logits at a position change with later tokens, so "
                "it would see its own targets. Make it causal, with a mask on its attention and "
                "no bidirectional layer.",
            )
        require(
            close(self.states(model, torch.cat([other[:1], tokens[1:]]))[1:], before[1:]),
            f"{self.name} mixes the rows of a batch. It must read (batch, length): check that "
            "its layers have batch_first=True.",
        )

    def reads_distributions(self, model: Model, tokens: Tensor) -> bool:
        """Tell whether a certain distribution gives the same scores as its token."""
        over, places = torch.cat([tokens, tokens[:, :1]], dim=1).unique(return_inverse=True)
        with suppress(Exception), seeded(0, self.device):
            mixed = model.logits_of_mixtures(nn.functional.one_hot(places).float(), over).states
            return close(mixed.view(*tokens.shape, -1), self.states(model, tokens))
        return False


def _leaves(result: Tensor) -> set[int]:
    """Return the identities of the tensors that would get a gradient from `result`."""
    pending, seen = [result.grad_fn], set()
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [each for each, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}
