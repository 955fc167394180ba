"""What a run sets aside is what it goes on to use."""

from types import SimpleNamespace

import comfy.model_management
import psutil
import pytest
import small_models
import torch
from comfy.patcher_extension import WrappersMP
from helpers import encode, guidance, picture, sampled

from vicoedit.vico_sampler.host.sampling.backdrop import Gradient
from vicoedit.vico_sampler.host.sampling.hooks.attach import around_attention

BLOCK = 2 * 16 * 64 * 4  # keys and values, of 16 tokens, 64 wide, in float32


@pytest.fixture
def occupied(monkeypatch):
    """The bytes that each run occupies while the host loads its model."""
    sizes, empty = [], torch.empty

    def noting(*size, **options):
        if options.get("dtype") == torch.uint8:
            sizes.extend(size)
        return empty(*size, **options)

    monkeypatch.setattr(torch, "empty", noting)
    return sizes


def reusing_blocks(models):
    model, reusing = models.model.clone(), set()

    def note(attention, q, k, *args, **kw):
        if q.shape[2] < k.shape[2]:
            reusing.add((kw["transformer_options"]["block_type"], kw["transformer_options"]["block_index"]))
        return attention(q, k, *args, **kw)

    around_attention(model.model_options["transformer_options"], note)
    sampled(models, model=model, target=encode(models, "a star", picture(1, 64, 64)), reference_refresh=2)
    return reusing


@pytest.mark.parametrize(("room", "blocks"), [(100, 4), (2.5, 2), (0.5, 0)])
def test_the_references_store_shrinks_to_the_memory_that_there_is(room, blocks, occupied, monkeypatch):
    models = small_models.flux1()
    free = models.model.model.memory_required([1, 16, 4, 4]) + 2 * room * BLOCK
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=int(free), total=2**36))
    assert len(reusing_blocks(models)) == blocks
    assert sum(occupied) == blocks * BLOCK


def test_the_gradient_is_reserved_once_in_bytes_and_the_host_sees_the_true_batch(occupied, monkeypatch):
    models, shapes = small_models.miniature(), []
    monkeypatch.setattr(models.model.model, "memory_usage_factor", 0)
    load = comfy.model_management.load_models_gpu
    (model := models.model.clone()).add_wrapper(
        WrappersMP.PREPARE_SAMPLING, lambda run, *args, **kw: shapes.append(args[1]) or run(*args, **kw)
    )
    held_while_loading = []
    monkeypatch.setattr(
        comfy.model_management,
        "load_models_gpu",
        lambda *a, **k: held_while_loading.append(sum(occupied)) or load(*a, **k),
    )
    backdrop = guidance(models)
    sampled(models, model=model, guidance=backdrop)
    needed = Gradient(backdrop, model, models.vae.encode(picture())).bytes
    assert occupied == [int(needed)]
    assert int(needed) in held_while_loading
    assert shapes == [(1, 16, 4, 4)]


def test_a_decoder_on_the_cpu_takes_nothing_of_the_gpu():
    models = small_models.miniature()
    gradient = Gradient(guidance(models), models.model, models.vae.encode(picture()))
    assert gradient.bytes_on(torch.device("cpu")) > 0 == gradient.bytes_on(torch.device("cuda"))
