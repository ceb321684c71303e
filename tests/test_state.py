from dataclasses import dataclass

import numpy as np
import pytest
import torch

from rllib_evo.state import Stateful, restore, state_of


@dataclass
class Member:
    genome: np.ndarray
    age: int = 0


class Inner(Stateful):
    saved = ("weights", "_network")

    def __init__(self):
        self.weights, self._network = torch.rand(2, requires_grad=True), torch.nn.Linear(1, 1)


class Base(Stateful):
    saved = ("rng", "added_later")
    added_later = 5


class Outer(Base):
    saved = ("_parts", "members", "best", "counts")
    members: "list[Member]"
    best: dict[str, Member] | None

    def __init__(self):
        self.rng, self._parts = np.random.default_rng(0), {"a": (Inner(),)}
        self.members, self.best, self.counts = [], None, np.zeros(2)


def trained():
    part = Outer()
    part.members, part.best, part.added_later = [Member(part.rng.normal(size=2), 3)], {"a": Member(np.ones(2))}, 6
    return part


def test_a_restored_part_equals_the_saved_one_and_keeps_its_tensors():
    saved, fresh = trained(), Outer()
    weights = fresh._parts["a"][0].weights
    restore(fresh, state_of(saved))
    np.testing.assert_equal(state_of(fresh), state_of(saved))
    assert list(state_of(saved)) == ["rng", "added_later", "parts", "members", "best", "counts"]
    assert (fresh.members[0].age, fresh.best["a"].age, fresh.rng.random()) == (3, 0, saved.rng.random())
    assert fresh._parts["a"][0].weights is weights


def test_training_on_changes_no_state_that_was_taken_or_given():
    saved, fresh = trained(), Outer()
    restore(fresh, state := state_of(saved))
    before = repr(state)
    for part in (saved, fresh):
        part.counts += 1
        part.members[0].genome += 1
        part._parts["a"][0].weights.data += 1
    assert repr(state) == before


def test_only_an_attribute_with_a_default_may_be_missing():
    state, fresh = state_of(trained()), Outer()
    del state["added_later"]
    restore(fresh, state)
    assert fresh.added_later == 5
    del state["counts"]
    with pytest.raises(KeyError, match="counts"):
        restore(fresh, state)
