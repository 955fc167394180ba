"""The templates that show a mask or a draft first, and edit only when asked."""

import pytest
from PIL import Image

from .screen import key_of, nodes_of

TEXTS = {"source_prompt": "a mug, white", "prompt": "a teapot", "keep": "table, wall", "change": "mug, teapot"}
ANSWERS = {
    "plain": "SOURCE: {}\nTARGET: {}\n\nKeep: {}\nCHANGE: {}",
    "bold": "**SOURCE:** {}\n**TARGET**: *{}*\n**KEEP:** `{}`\n**CHANGE: {}**",
    "bold, with the text below": "**SOURCE:**\n{}\n\n**TARGET:**  \n{}\n\n**KEEP:**\n{}\n\n**CHANGE:**\n{}\n\nEnjoy!",
    "headings": "Here is the source and the target:\n### Source\n{}\n### Target\n{}\n### Keep\n{}\n### Change\n{}",
    "list": "<think>\nSOURCE: a cup?\n</think>\n1. **Source caption:** {}\n2. TARGET: {}\n- KEEP: {}\n* CHANGE: {}",
    "table": "| Line | Text |\n|---|---|\n| SOURCE | {} |\n| TARGET | {} |\n| KEEP | {} |\n| CHANGE | {} |",
}


@pytest.fixture(scope="module")
def drafting(screen):
    screen.open("kontext_draft_captions")
    return screen.prompt()


def drafted(server, prompt, answer):
    """What VicoEdit would get if the language model gave this answer."""
    (generator,), (edit,) = nodes_of(prompt, "TextGenerate"), nodes_of(prompt, "VicoEdit").values()
    job = {key: prompt[key] for key in nodes_of(prompt, "RegexExtract", "RegexReplace")}
    job[generator] = {"class_type": "PrimitiveStringMultiline", "inputs": {"value": answer}}
    job |= {name: {"class_type": "PreviewAny", "inputs": {"source": edit[name]}} for name in TEXTS}
    return {name: output["text"][0].strip() for name, output in server.run(job).items()}


@pytest.mark.parametrize("style", ANSWERS)
def test_a_drafted_answer_is_split_into_the_four_texts(server, drafting, style):
    assert drafted(server, drafting, ANSWERS[style].format(*TEXTS.values())) == TEXTS


def test_a_drafted_list_is_taken_whole_and_a_missing_line_stays_empty(server, drafting):
    texts = drafted(server, drafting, "**SOURCE:**\n**TARGET:** a teapot\n**KEEP:**\n* table\n* wall\n**CHANGE:**")
    assert texts == {"source_prompt": "", "prompt": "a teapot", "keep": "table\nwall", "change": ""}


@pytest.mark.parametrize("name", ["kontext_draft_captions", "kontext_preview_mask"])
def test_the_first_run_stops_short_of_the_edit(server, screen, name):
    screen.open(name)
    prompt, known = screen.prompt(), server.call("GET", "/object_info").json()

    def needs(key):
        sources = (value[0] for value in prompt[key]["inputs"].values() if isinstance(value, list))
        return {prompt[key]["class_type"]}.union(*map(needs, sources))

    needed = set().union(*(needs(key) for key, node in prompt.items() if known[node["class_type"]]["output_node"]))
    assert needed & {"TextGenerate", "VicoConceptMask"}
    assert "VicoEdit" not in needed


def test_the_mask_and_the_edit_share_their_words(screen):
    screen.open("kontext_preview_mask")
    prompt = screen.prompt()
    (edit,), (concepts,), (caption,) = (
        nodes_of(prompt, node_type).values() for node_type in ("VicoEdit", "VicoConceptEncode", "CLIPTextEncode")
    )
    for name, shared in {
        "source_prompt": caption["text"],
        "keep": concepts["keep"],
        "change": concepts["change"],
    }.items():
        assert isinstance(shared, list)
        assert edit[name] == shared


def paint_all_over(screen, title):
    """At the 70% opacity of the mask editor's default brush."""
    painted = Image.new("RGBA", (192, 192), (128, 128, 128, 77))
    screen.set(title, image=screen.server.upload(painted, "painted.png"))


@pytest.mark.parametrize(("title", "level"), [("Photograph", 255), ("Remove from the mask", 0)])
def test_the_default_brush_adds_and_removes_fully(server, screen, title, level):
    screen.open_with_miniature("kontext_preview_mask", threshold=0.01 if level == 0 else 0.99, expand=0)
    paint_all_over(screen, title)
    prompt = screen.prompt()
    mask = server.image(server.run(prompt)[key_of(prompt, "Mask")])
    assert mask.convert("L").getextrema() == (level, level)


def test_a_mask_erased_to_nothing_stops_the_edit(server, screen):
    screen.open_with_miniature("kontext_preview_mask")
    paint_all_over(screen, "Remove from the mask")
    screen.unmute()
    with pytest.raises(ValueError, match=r"^VicoEdit: mask"):
        server.run(screen.prompt())
