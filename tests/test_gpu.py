"""Every algorithm with its Learner and its runners on CUDA."""

import numpy as np
import pytest
import torch
from support import CASES, MIRRORED, run_python, weights
from toy_pairs import PIXELS

pytestmark = pytest.mark.gpu


def allocations(worker):
    """A process that computes nothing on the card never allocates there."""
    return torch.cuda.memory_stats().get("allocation.all.allocated", 0)


@pytest.mark.parametrize("case", [case for case in CASES if case not in MIRRORED])
def test_each_worker_with_a_share_computes_on_the_card_and_the_checkpoint_needs_none(build, case, tmp_path):
    given = PIXELS if case == "IDAPT/SAC" else {}
    algorithm = build(case, **given, num_gpus_per_trial=1, num_env_runners=1, num_learners=1)
    untrained, idle = weights(algorithm), algorithm.learner.call(allocations)
    for _ in range(3):
        algorithm.train()
    trained = weights(algorithm)
    assert np.isfinite(trained).all()
    assert not np.array_equal(trained, untrained)
    assert algorithm.learner.call(allocations) > idle + 100  # more than publishing the weights takes
    (on_runner,) = algorithm.dispatcher.aside([allocations])
    if given or not case.startswith("IDAPT"):  # on states, its runners act in numpy
        assert (on_runner > 100) == (algorithm.config.num_gpus_per_env_runner > 0)

    algorithm.save(tmp_path)
    np.save(tmp_path / "expected.npy", trained)
    program = f"""
        import numpy as np, rllib_evo, torch
        from support import tiny_config, weights
        from toy_pairs import PIXELS
        from rllib_evo.experiment.execution.connection import quiet_ray

        assert not torch.cuda.is_available()
        rllib_evo.load_policy({str(tmp_path)!r})
        with quiet_ray():
            algorithm = tiny_config({case!r}, **{"PIXELS" if given else {}}).build_algo()
            algorithm.restore_from_path({str(tmp_path)!r})
            np.testing.assert_array_equal(weights(algorithm), np.load({str(tmp_path / "expected.npy")!r}))
            algorithm.train()
    """
    process = run_python(program, CUDA_VISIBLE_DEVICES="")
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("case", ["AES-RL", "MOA/PPO", "SCM/A3C"])
def test_it_trains_in_bfloat16_in_the_trials_own_process(build, case):
    algorithm = build(case, num_gpus_per_learner=1, precision="bfloat16")
    idle = allocations(algorithm)
    assert np.isfinite(algorithm.train()["diagnosis"]["actor_grad_norm"])
    assert allocations(algorithm) > idle + 100
