from types import SimpleNamespace

import pytest
import small_models
import torch
from comfy.latent_formats import Flux, Flux2, Wan21

from vicoedit.vico_sampler import ConceptMask, DepartureMask
from vicoedit.vico_sampler.host.models.vae import latent_unit
from vicoedit.vico_sampler.method.departure import ANY_EDIT, ONE_SUBJECT, Departure
from vicoedit.vico_sampler.method.filters import dilate, resize
from vicoedit.vico_sampler.method.masks import OutlineMask, changed_mask
from vicoedit.vico_sampler.method.phrases import Phrases, parse_phrases
from vicoedit.vico_sampler.method.shares import mean_of_shares, weighted_shares

Z1 = torch.randn(1, 16, 32, 32, generator=torch.Generator().manual_seed(0))
PHRASES = parse_phrases("grass", "ball")
both_tolerances = pytest.mark.parametrize("tolerance", [ANY_EDIT, ONE_SUBJECT])


def patch(rows, columns, value=1.0):
    x = torch.zeros(1, 1, 32, 32)
    x[..., slice(*rows), slice(*columns)] = value
    return x


@both_tolerances
def test_a_no_op_edit_marks_nothing(tolerance):
    assert not DepartureMask(Z1, tolerance)(Z1 + 0.05 * torch.randn_like(Z1)).any()


@both_tolerances
@pytest.mark.parametrize("subject", [0.0, 0.8, 2.0])
def test_a_backdrop_that_drifts_in_colour_is_kept(tolerance, subject):
    drift = 0.35 + 0.1 * torch.linspace(-1, 1, 32)
    edited = DepartureMask(Z1, tolerance)(Z1 + drift + patch((8, 16), (8, 16), subject))
    assert not (edited * (1 - patch((6, 18), (6, 18)))).any()
    assert bool(edited[..., 9:15, 9:15].all()) == (subject > 0)


@both_tolerances
def test_a_whole_picture_edit_is_marked_whole(tolerance):
    assert DepartureMask(Z1, tolerance)(Z1 + 1.2 + 0.2 * torch.randn_like(Z1)).all()


SUBJECT = patch((4, 12), (2, 8))
COLOUR = torch.tensor([0.6, 0.5, 0.3]).view(1, 3, 1, 1)
GREEN = torch.tensor([-1.0, 1.0, -1.0]).view(1, 3, 1, 1)


def maps_of(subject):
    return torch.cat([1 - subject, subject], 1)


@both_tolerances
@pytest.mark.parametrize("scale", [1, 2, 4])
@pytest.mark.parametrize("words", [False, True])
def test_a_shadow_is_followed_to_its_end_attached_or_not_at_any_size(tolerance, scale, words):
    attached, detached = patch((10, 13), (8, 31)), patch((24, 28), (20, 30))
    subject, attached, detached = (resize(x, [32 * scale] * 2, "nearest") for x in (SUBJECT, attached, detached))
    z1 = COLOUR.expand(1, 3, *subject.shape[-2:])
    z0_hat = z1 * (1 - 0.4 * attached - 0.8 * detached) + subject * GREEN + 0.03 * torch.randn_like(z1)
    mask = DepartureMask(z1, tolerance, colours=lambda z: z)
    if words:
        mask = ConceptMask(PHRASES, 0.25, z1.shape[-2:], mask)
    edited, changed = mask(z0_hat, maps_of(0 * subject), maps_of(subject)), subject + attached + detached
    assert all(edited[part > 0].mean() > 0.97 for part in (subject, attached, detached))
    assert (edited * (1 - dilate(changed, scale))).mean() < 0.005


def test_a_shadow_on_a_dark_table_is_followed_though_it_barely_moves_the_latent():
    z1, shadow = 0.4 * COLOUR.expand(1, 3, 32, 32), patch((9, 13), (8, 31))
    edited = DepartureMask(z1, colours=lambda z: z)(z1 * (1 - 0.15 * shadow) + SUBJECT * GREEN)
    assert edited[..., 9:13, 10:31].all()


def test_a_deep_detached_shadow_counts_however_far_the_subject_departs():
    z1, shadow = COLOUR.expand(1, 3, 32, 32), patch((24, 28), (16, 30))
    edited = DepartureMask(z1, colours=lambda z: z)(z1 * (1 - 0.4 * shadow) + 3 * SUBJECT * GREEN)
    assert edited[shadow > 0].all()


def test_a_speck_as_faint_as_a_shadow_counts_only_beside_the_subject():
    edited = DepartureMask(Z1)(Z1 + 1.5 * SUBJECT + 0.25 * (patch((12, 17), (2, 8)) + patch((24, 30), (24, 30))))
    assert edited[..., 12:17, 2:8].all()
    assert not edited[..., 24:30, 24:30].any()


def test_with_words_a_distant_mistake_is_held_and_a_reflection_that_adjoins_the_subject_is_not():
    z1, mistake, reflection = COLOUR.expand(1, 3, 32, 32), patch((4, 10), (22, 28)), patch((12, 30), (2, 8))
    mask = ConceptMask(PHRASES, 0.25, (32, 32), DepartureMask(z1, colours=lambda z: z))
    edited = mask(z1 + GREEN * (SUBJECT + mistake + 0.5 * reflection), maps_of(0 * SUBJECT), maps_of(SUBJECT))
    assert (edited >= SUBJECT + reflection).all()
    assert not (edited * mistake).any()


def test_inside_a_drawn_mask_the_noise_is_measured_there():
    allowed = patch((0, 20), (0, 20))
    z0_hat = Z1 + allowed * (0.2 + 0.1 * torch.randn_like(Z1)) + SUBJECT
    edited = DepartureMask(Z1, ONE_SUBJECT, allowed)(z0_hat) * allowed
    assert (edited >= SUBJECT).all()
    assert (edited <= dilate(SUBJECT, 2)).all()


def test_a_higher_tau_keeps_more_as_in_the_papers_table_6():
    changed = torch.tensor([0.05, 0.2, 0.3, 0.6]).view(1, 1, 1, 4)
    shares = torch.cat([1 - changed, changed], 1)
    marked = [changed_mask(shares, PHRASES, tau, (1, 4)).flatten().tolist() for tau in (0.1, 0.25, 0.5)]
    assert marked == [[0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1]]


def test_the_source_side_frees_the_old_subject_and_not_backdrop_that_it_mistakes():
    new, old, mistaken = patch((4, 10), (4, 10)), patch((20, 26), (4, 10)), patch((20, 26), (20, 26))
    mask = ConceptMask(PHRASES, 0.25, (32, 32), DepartureMask(Z1))
    source, target = torch.cat([1 - old - mistaken, old + mistaken], 1), torch.cat([1 - new, new], 1)
    changing = new + old + patch((22, 25), (10, 13))  # with a tip that the concepts missed
    edited = mask(Z1 + 2 * changing, source, target)
    assert (changing <= edited).all()
    assert (edited <= dilate(changing, 1)).all()


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def block_scores(kept, changed, blocks=4, subject=SUBJECT):
    """The first word of each list fits its place by a modest margin, and the others fit nowhere."""
    scores = 0.2 * noise(blocks, 1, kept + changed, 32, 32)
    scores[:, :, :1] += 2.5 * (1 - subject)
    scores[:, :, kept : kept + 1] += 2.5 * subject
    return scores


def marked(shares, kept):
    return changed_mask(shares, Phrases(("word",) * kept, ()), 0.25, (32, 32))


either_scale = pytest.mark.parametrize("standardise", [False, True])
any_lists = pytest.mark.parametrize(("kept", "changed"), [(2, 2), (1, 6), (6, 1)])


@either_scale
@pytest.mark.parametrize(("kept", "changed"), [(1, 6), (6, 1), (1, 40), (40, 1)])
def test_the_number_of_words_in_each_list_does_not_move_the_mask(standardise, kept, changed):
    scores = block_scores(kept, changed)
    shares = weighted_shares(scores, kept, standardise)
    assert torch.equal(marked(shares, kept), SUBJECT)
    assert torch.equal(shares.argmax(1, keepdim=True), kept * SUBJECT.long())
    assert torch.allclose(shares.sum(1), torch.ones(1, 32, 32))
    assert (shares[:, kept:].sum(1) - weighted_shares(block_scores(1, 1), 1, standardise)[:, 1]).abs().mean() < 0.04


def test_in_the_papers_arithmetic_a_long_change_list_marks_the_backdrop():
    assert marked(mean_of_shares(block_scores(1, 6)), 1).mean() > 0.95


def one_sided(words):
    scores = noise(15, 1, words, 32, 32, seed=1)
    scores[:, :, -1] += 30 + 10 * torch.linspace(-1, 1, 32)
    return scores


UNINFORMATIVE = {
    "blank": lambda words: torch.zeros(15, 1, words, 32, 32),
    "faint noise": lambda words: 0.01 * noise(15, 1, words, 32, 32, seed=1),
    "loud noise": lambda words: 100 * noise(15, 1, words, 32, 32, seed=1),
    "one word everywhere": one_sided,
}


@either_scale
@any_lists
@pytest.mark.parametrize("kind", UNINFORMATIVE)
def test_fifteen_uninformative_blocks_of_nineteen_do_not_move_the_mask(standardise, kept, changed, kind):
    scores = torch.cat([UNINFORMATIVE[kind](kept + changed), block_scores(kept, changed)])
    assert torch.equal(marked(weighted_shares(scores, kept, standardise), kept), SUBJECT)
    assert not torch.equal(marked(mean_of_shares(scores), kept), SUBJECT)


def test_at_a_known_scale_blocks_that_barely_lean_do_not_count_however_smooth():
    leaning = 0.01 * block_scores(2, 2, blocks=15, subject=patch((0, 32), (16, 32)))
    scores = torch.cat([leaning, block_scores(2, 2)])
    assert torch.equal(marked(weighted_shares(scores, 2, standardise=False), 2), SUBJECT)


@either_scale
def test_uninformative_blocks_do_not_invent_a_subject_that_is_absent(standardise):
    scores = block_scores(2, 2, subject=0 * SUBJECT)
    scores[:, :, 1] += 4 * patch((0, 12), (0, 32))  # the sky
    scores = torch.cat([UNINFORMATIVE["loud noise"](4), scores])
    assert not marked(weighted_shares(scores, 2, standardise), 2).any()


@either_scale
@pytest.mark.parametrize("size", [(1, 1), (1, 5), (32, 32)])
def test_a_subject_that_fills_the_picture_is_marked_whole(standardise, size):
    scores = 100 * block_scores(2, 2, subject=torch.ones(1, 1, 32, 32))[..., : size[0], : size[1]]
    assert marked(weighted_shares(scores, 2, standardise), 2).all()


def test_each_item_of_a_batch_weighs_its_own_blocks():
    scores = torch.cat([UNINFORMATIVE["loud noise"](4), block_scores(2, 2)])
    shares = weighted_shares(torch.cat([scores, 50 * scores.flip(0)], 1), 2, standardise=True)
    assert torch.equal(marked(shares, 2), SUBJECT.expand(2, -1, -1, -1))


def test_standardised_shares_do_not_depend_on_any_blocks_scale():
    scores, scales = block_scores(2, 2), torch.tensor([1e-4, 1e-2, 10, 1e5]).view(4, 1, 1, 1, 1)
    plain, scaled = (weighted_shares(each, 2, standardise=True) for each in (scores, scales * scores))
    assert torch.allclose(plain, scaled, atol=1e-4)


def test_a_detached_shadow_is_found_though_only_a_third_of_it_reads_as_shade_and_its_clear_cells_do_not():
    subject, apart = patch((4, 12), (2, 10)).bool(), patch((20, 23), (18, 30)).bool()
    clear, shaded = subject | patch((21, 23), (20, 21)).bool(), patch((20, 21), (18, 30)).bool()
    departure = Departure(clear, subject | apart, shaded)
    found = OutlineMask(subject.float(), SimpleNamespace(measure=lambda *_: [departure]))(Z1)
    assert torch.equal(found.bool(), subject | apart)


@pytest.mark.parametrize("latents", [Flux(), Wan21(), Flux2()], ids=lambda each: type(each).__name__)
@pytest.mark.parametrize(("darkening", "found"), [(0.2, True), (0.08, False)])
def test_the_same_shadow_is_found_or_passed_over_on_every_model(latents, darkening, found):
    (model := small_models.flux1().model.clone()).add_object_patch("latent_format", latents)
    darker = torch.linalg.pinv(torch.tensor(latents.latent_rgb_factors).T) @ torch.full((3,), -2 * darkening)
    z1 = torch.zeros(1, len(darker), 32, 32)
    assert DepartureMask(z1, unit=latent_unit(model))(darker.view(-1, 1, 1) * SUBJECT).any() == found


def test_what_the_edit_encloses_is_left_free():
    assert DepartureMask(Z1)(Z1 + 2 * (patch((4, 24), (4, 24)) - patch((9, 19), (9, 19))))[..., 4:24, 4:24].all()


@pytest.mark.parametrize(("tolerance", "early"), [(ANY_EDIT, True), (ONE_SUBJECT, False)])
def test_a_subject_that_fills_the_picture_keeps_its_quieter_parts(tolerance, early):
    """With a reference, not while the layout is open: a broad change is then the reference's backdrop leaking in."""
    z1, body = COLOUR.expand(1, 3, 32, 32), patch((0, 32), (0, 26))
    z0_hat = z1 + GREEN * (0.15 * body + 2 * SUBJECT)
    mask = DepartureMask(z1, tolerance, colours=lambda z: z)
    assert [bool(mask(z0_hat, t=t)[body > 0].all()) for t in (0.95, 0.8)] == [early, True]
