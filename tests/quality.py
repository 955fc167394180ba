"""Scores on the miniature, as means over cases that are fixed in advance."""

from statistics import mean

from miniature.cases import score
from tools.evaluation.cases import miniature_case

SEED = 101  # the development seed, which no published figure uses


def cases(task, count=3):
    return [miniature_case(SEED, index, task) for index in range(count)]


def scores(case, edited):
    return {name: float(value) for name, value in score(case.truth, edited.movedim(-1, 1)).items()}


def means(results):
    results = list(results)
    print(*results, sep="\n")  # shown if the test fails
    return {name: mean(result[name] for result in results) for name in results[0]}


def mean_scores(edit, task):
    return means(scores(case, edit(case)) for case in cases(task))
