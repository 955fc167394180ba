import pytest
import torch

from vicoedit.vico_sampler import ConceptMask, DepartureMask
from vicoedit.vico_sampler.filters import dilate
from vicoedit.vico_sampler.masks import ANY_EDIT, ONE_SUBJECT, changed_mask, concept_shares
from vicoedit.vico_sampler.phrases import parse_phrases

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


def test_a_faint_shadow_counts_only_beside_the_subject():
    shift = patch((8, 16), (8, 16), 1.5) + patch((16, 21), (8, 16), 0.35) + patch((24, 30), (24, 30), 0.35)
    edited = DepartureMask(Z1)(Z1 + shift)
    assert edited[..., 16:20, 9:15].all()
    assert not edited[..., 24:30, 24:30].any()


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


def test_standardised_shares_do_not_depend_on_the_scores_scale():
    image, concepts = torch.randn(1, 50, 8), torch.randn(1, 3, 8)
    small, large = (concept_shares(scale * image, scale * concepts, standardise=True) for scale in (1e-3, 1e3))
    assert torch.allclose(small, large, atol=1e-4)
    assert small.amax(1).mean() > 0.7
