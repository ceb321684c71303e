import pytest
import torch
from gymnasium.spaces import Box, Discrete

from rllib_evo.envs.sources import source_of
from rllib_evo.networks.hardware import threads_for
from rllib_evo.networks.memory import Memory
from rllib_evo.networks.network import Network
from rllib_evo.networks.social import PUBLISHED
from rllib_evo.networks.stack import Stack
from rllib_evo.updates.adam import take_gradient

IMAGES, VECTORS = Box(0, 255, (5, 5, 3), "uint8"), Box(-1, 1, (6,))


class PartlyFrozen(torch.nn.Sequential):
    def __init__(self, space):
        super().__init__(torch.nn.Linear(6, 4).requires_grad_(False), torch.nn.Linear(4, 3))
        self[1].weight.data = self[1].weight.data.T.contiguous().T
        self.order = torch.nn.Parameter(torch.tensor([2, 0, 1]), requires_grad=False)

    def forward(self, x):
        return super().forward(x)[:, self.order]


KINDS = {
    "published": (IMAGES, Discrete(4), {}),
    "flat": (IMAGES, Discrete(4), {"conv_filters": [], "use_lstm": False, "fcnet_hiddens": [8, 8, 8]}),
    "gaussian": (VECTORS, Box(-1, 1, (2,)), {"vf_share_layers": False}),
    "users": (VECTORS, Discrete(2), {"encoder": source_of(PartlyFrozen), "custom_model_config": {}}),
}


def networks(kind, count):
    torch.manual_seed(0)
    *spaces, settings = KINDS[kind]
    return [Network(*spaces, PUBLISHED | {"lstm_cell_size": 8} | settings) for _ in range(count)]


@pytest.mark.parametrize(("copies", "length", "threads"), [(3, 4, 1), (3, 1, 2), (1, 4, 2), (1, 1, 1)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stack_computes_what_its_members_do_one_by_one(kind, copies, length, threads):
    members, space = networks(kind, copies), KINDS[kind][0]
    seen = (255 * torch.rand(3, 2, length, *space.shape)).byte() if space is IMAGES else torch.randn(3, 2, length, 6)
    memory = torch.randn(3, 2, 2, members[0].memory_shapes["memory"][1])

    def loss(result):
        return sum(each.sin().sum() for each in result)

    expected = [members[agent % copies](seen[agent], memory[agent]) for agent in range(3)]
    sum(map(loss, expected)).backward()
    gradient, stack = torch.stack([take_gradient(each) for each in members]), Stack(members)
    with threads_for(threads):
        actual = stack.network(seen, memory)
        torch.testing.assert_close(list(actual), [torch.stack(each) for each in zip(*expected, strict=True)])
        torch.testing.assert_close(stack.gradient(loss(actual)), gradient, rtol=1e-4, atol=1e-4)


def test_a_change_to_a_member_or_to_the_flat_weights_reaches_the_other():
    stack = Stack(members := networks("published", 2))
    members[1].load_state_dict(members[0].state_dict())
    assert torch.equal(*stack.weights)
    stack.weights[1] = 7
    assert {value for each in members[1].parameters() for value in each.unique().tolist()} == {7}
    assert stack.network.value.bias.tolist() == [[0], [7]]


def test_the_memory_is_torchs_lstm_whether_fused_or_stepped():
    torch.manual_seed(0)
    memory, lstm = Memory(3, 4), torch.nn.LSTM(3, 4, batch_first=True)
    memory.lstm.load_state_dict(lstm.state_dict())
    assert list(memory.lstm) == list(lstm.state_dict())  # the order of a stored optimiser's moments
    x, state = torch.randn(2, 5, 3), torch.randn(2, 2, 4)
    hidden, last = lstm(x, (state[None, :, 0].contiguous(), state[None, :, 1].contiguous()))
    for way in (memory.fused, memory.stepped):
        torch.testing.assert_close(way(x, state), (hidden, torch.cat(last).movedim(0, 1)))
