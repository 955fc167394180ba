"""The loop on Gaussian data, whose velocity has a closed form."""

import itertools

import pytest
import torch
from scipy.integrate import solve_ivp

from vicoedit.vico_sampler import DepartureMask, Region, Schedule, noise_draws, vico_edit
from vicoedit.vico_sampler.method.schedule import spaced_from

SHAPE = torch.Size([1, 4, 16, 16])


def gaussian(mean, std):
    """E[noise - data | z] for data ~ N(mean, std²)."""

    def velocity(z, t):
        return (t - (1 - t) * std**2) / (t**2 + ((1 - t) * std) ** 2) * (z - (1 - t) * mean) - mean

    return velocity


def run(z1, source, target, steps=200, start=1.0, region=None, **schedule):
    times = torch.linspace(start, 0, steps + 1).tolist()
    schedule, noise = Schedule(times, **schedule), noise_draws(0, z1.shape)
    return list(vico_edit(z1, source, target, schedule, noise, DepartureMask(z1), region=region))


def test_a_shifted_gaussian_is_reached():
    z1 = 0.5 * torch.randn(SHAPE) - 1
    assert torch.allclose(run(z1, gaussian(-1, 0.5), gaussian(2, 0.5))[-1].z, z1 + 3, atol=0.03)


def test_between_gaussians_of_two_widths_the_draws_average_to_the_expected_ode():
    z1, source, target = 0.5 * torch.randn(SHAPE), gaussian(0, 0.5), gaussian(1, 1.0)
    x = z1.flatten().double().numpy()
    # The velocities are linear, so the expectation over the noise is their value at zero noise.
    expected = solve_ivp(lambda t, z: target(z - t * x, t) - source((1 - t) * x, t), (1, 0), x, rtol=1e-6).y[:, -1]
    z = run(z1, source, target, draws=16)[-1].z
    assert (z.flatten() - torch.from_numpy(expected)).square().mean().sqrt() < 0.02


def test_equal_sides_return_the_source_exactly():
    z1 = torch.randn(SHAPE)
    last = run(z1, gaussian(1, 2), gaussian(1, 2), steps=10, draws=3)[-1]
    assert torch.equal(last.z, z1)
    assert not last.edited.any()


def test_n_min_over_all_steps_is_plain_euler_sampling():
    z1, target = torch.randn(SHAPE), gaussian(2, 0.5)
    x = z1.lerp(next(noise_draws(0, SHAPE)), 0.8)
    for t in torch.linspace(0.8, 0.1, 8).tolist():
        x = x - 0.1 * target(x, t)
    assert torch.allclose(run(z1, None, target, steps=8, start=0.8, n_min=8)[-1].z, x, atol=1e-5)


@pytest.mark.parametrize("n_min", [0, 5])
def test_nothing_changes_outside_the_region(n_min):
    z1, mask = torch.randn(SHAPE), torch.zeros(1, 1, 16, 16)
    mask[..., :8] = 1
    z = run(z1, gaussian(0, 1), gaussian(3, 1), steps=10, region=Region.of(mask), n_min=n_min)[-1].z
    assert torch.equal(z[..., 8:], z1[..., 8:])
    assert (z - z1)[..., :8].mean() > 2


def test_draws_are_taken_at_high_noise_and_not_by_the_last_n_min_steps():
    times = []

    def source(z, t):
        times.append(round(t, 1))
        return z

    run(torch.randn(SHAPE), source, gaussian(0, 1), steps=5, draws=3, draws_until=0.7, n_min=2)
    assert times == [1.0] * 3 + [0.8] * 3 + [0.6]


def test_a_centred_region_tapers_only_while_the_layout_is_decided():
    mask = torch.zeros(1, 1, 32, 32)
    mask[..., 8:24, 8:24] = 1
    region = Region.of(mask, centred=True)
    assert region.at(0.95)[0, 0, 16, 16] == 1
    assert region.at(0.95)[0, 0, 16, 8] < 0.5
    assert torch.equal(region.at(0.5), mask)


def test_an_items_noise_does_not_depend_on_the_batch():
    one, three = (torch.stack(list(itertools.islice(noise_draws(5, torch.Size([n, 2, 4, 4])), 3))) for n in (1, 3))
    assert torch.equal(one[:, 0], three[:, 0])
    assert not torch.equal(three[:, 0], three[:, 1])


@pytest.mark.parametrize("steps", [1, 4, 24])
def test_any_number_of_steps_starts_at_the_same_noise_level(steps):
    times = spaced_from(0.98, steps, torch.linspace(0.001, 1, 1000))
    assert (len(times), round(float(times[0]), 3), times[-1]) == (steps + 1, 0.98, 0)


@pytest.mark.parametrize("times", [[1.0], [14.6, 3.0, 0.0], [0.0, 0.5, 1.0]])
def test_a_schedule_that_is_not_a_flows_is_refused(times):
    with pytest.raises(ValueError, match="times must fall"):
        Schedule(times)
