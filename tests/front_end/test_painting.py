"""Masks as the front end makes them: from its own editor, and from a PNG's transparency."""

from tools import pictures

from .screen import CASE, as_uploaded, assert_is_the_nodes_own, key_of, nodes_of, with_round_corners

WORDS = {name: getattr(CASE, name) for name in ("prompt", "source_prompt", "keep", "change", "seed")}
OLD_SUBJECT, NEW_SUBJECT = (0.41, 0.66), (0.31, 0.46)


def test_the_mask_editors_default_brush_places_and_picks_the_subject(server, screen):
    screen.open_with_miniature("kontext_replace", **WORDS, megapixels=0)
    screen.set("Reference", image="reference.png")
    screen.dab("Photograph", OLD_SUBJECT, 62)
    screen.dab("Reference", NEW_SUBJECT, 55)
    prompt = screen.prompt()
    titles = ("Photograph", "Reference")
    masks = {title: {"class_type": "MaskPreview", "inputs": {"mask": [key_of(prompt, title), 1]}} for title in titles}
    outputs = server.run(prompt | masks)
    assert [server.image(outputs[title]).convert("L").getextrema() for title in titles] == [(0, 179)] * 2  # 70%
    (save,) = nodes_of(prompt, "SaveImage")
    place, subject = (pictures.to_tensor(server.image(outputs[title]))[..., 0] for title in titles)
    for mask, (x, y) in ((place, OLD_SUBJECT), (subject, NEW_SUBJECT)):
        assert mask[0, round(192 * y), round(192 * x)] == mask.max()
    inputs = {"mask": place, "reference": as_uploaded(CASE.reference), "reference_mask": subject}
    assert_is_the_nodes_own(server.image(outputs[save]), prompt, as_uploaded(CASE.source), **inputs)


def test_transparent_corners_reach_the_saved_picture_and_the_comparison(server, screen):
    photograph = with_round_corners(CASE.source)
    screen.open_with_miniature("kontext_replace")
    screen.set("Photograph", image=server.upload(photograph, "round.png"))
    prompt = screen.prompt()
    outputs = server.run(prompt)
    (save,) = nodes_of(prompt, "SaveImage")
    result, pair = (server.image(outputs[key]) for key in (save, key_of(prompt, "Before and after")))
    assert result.getchannel("A").tobytes() == photograph.getchannel("A").tobytes()
    assert pair.crop((result.width, 0, *pair.size)).tobytes() == result.tobytes()


def test_the_separate_nodes_show_the_model_a_cut_out_on_white(server, screen):
    screen.open_with_miniature("kontext_separate_nodes")
    screen.set("Reference", image=server.upload(with_round_corners(CASE.reference), "cut_out.png"))
    prompt = screen.prompt()
    (latent,) = nodes_of(prompt, "ReferenceLatent").values()
    seen = {"class_type": "PreviewImage", "inputs": {"images": prompt[latent["latent"][0]]["inputs"]["pixels"]}}
    job = {key: prompt[key] for key in nodes_of(prompt, "LoadImage", "VicoReference")} | {"seen": seen}
    assert min(server.image(server.run(job)["seen"]).getpixel((0, 0))) > 250
