import pytest

from vicoedit.vico_sampler.method.phrases import parse_phrases


@pytest.mark.parametrize(
    "typed",
    [
        "teddy bear，grass",
        "teddy bear、grass。",
        "\r\n teddy   bear \r\n\r\ngrass\r\n",
        "teddy\u00a0bear;\u3000grass.",
        "\ufeffteddy bear,,grass, Teddy Bear, GRASS\u200b,",
        "ｔｅｄｄｙ\tbear\ngrass",
    ],
)
def test_a_list_as_typed_reads_as_the_clean_one(typed):
    assert parse_phrases(typed, "mug").keep == parse_phrases("mug", typed).change == ("teddy bear", "grass")


def test_blank_lists_mean_no_concepts():
    assert parse_phrases(" ,\n", "，") is None


def test_a_phrase_in_both_lists_is_named():
    with pytest.raises(ValueError, match='"Ball" is in both keep and change'):
        parse_phrases("grass, Ball", "ball")


def test_a_lone_list_gets_rivals_that_are_not_its_own_words():
    assert parse_phrases("", "background").keep == ("scenery",)
    assert parse_phrases("grass", "").change == ("object",)
    assert parse_phrases("object", "").change == ("something else",)


@pytest.mark.parametrize("text", [",".join(map(str, range(100_000))), "word " * 100], ids=["many", "long"])
def test_past_the_limits_the_input_is_named(text):
    with pytest.raises(ValueError, match="change takes at most 64 phrases"):
        parse_phrases("", text)


@pytest.mark.parametrize("typed", ["table (wood, oak), wall", "table （wood，oak）、wall"])
def test_a_comma_inside_brackets_does_not_split(typed):
    assert [phrase.replace(", ", ",") for phrase in parse_phrases(typed, "mug").keep] == ["table (wood,oak)", "wall"]
